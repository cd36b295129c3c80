"""Runs every command and every block of code and TOML that the manual shows, at small sizes.

The files and published models that a page names are tiny stand-ins in the working folder.
"""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from experiments import spec as specs
from experiments.cli import app
from experiments.schema import Spec
from lab import infer
from tests.support import grid_of_runs, prose, random_model

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```|^    (scalelab .*?(?<!\\))$", re.DOTALL | re.MULTILINE)
MODELS = ["gpt2", "gpt2-medium", "gpt2-large", "distilgpt2", "HuggingFaceTB/SmolLM2-135M"]
SMALL = ["ladder.rungs=[{width=8,depth=1}]", "ladder.held_out=[]", "train.batch_size=8", "seeds=1"]
SMALL_TEXT = [*SMALL, "data.context=16", "data.vocab_size=304", "ladder.tokens=[2600, 5200, 7700]"]
SMALL_EPISODES = [*SMALL, "ladder.tokens=[10300]", "episodes.train=500", "episodes.test=20"]


def is_synopsis(command):
    return re.search(r"\b(SPEC|TABLE|MODEL|SWEEP)\b", command)


def blocks(page):
    """The language and the text of each."""
    found = BLOCK.findall(page.read_text("utf-8"))
    return [(kind or "shell", code or command.replace("\\\n", "")) for kind, code, command in found]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("manual")
    for name in ("corpus", "my-corpus"):
        (folder / name).mkdir()
        (folder / name / "text.txt").write_text(prose(100_000))
    for seed, name in enumerate(MODELS):
        (folder / name).parent.mkdir(exist_ok=True)
        family = "llama" if "/" in name else "gpt2"
        model = random_model(
            corpus.tokenizer, family, context=256, width=16 + 8 * (seed % 3), depth=1
        )
        infer.export(model, folder / name)
    grid_of_runs(noise=0.002).assign(setup="tuned").to_csv(folder / "runs.csv", index=False)
    scores = [
        f"{10**n},{x},{k},acc,{n * (k + 1) / 50}" for n in (6, 8) for x in "abc" for k in (0, 5)
    ]
    for name in ("scores.csv", "gpt3.csv"):
        (folder / name).write_text("\n".join(["params,task,shots,metric,value", *scores]))
    reviews = (f"review {n},{['positive', 'negative'][n % 2]}\n" for n in range(8))
    (folder / "reviews.csv").write_text("".join(["text,label\n", *reviews]))
    questions = (f'{{"query": "Why {n}?", "choices": ["so", "no"], "gold": 0}}\n' for n in range(8))
    (folder / "arc_easy.jsonl").write_text("".join(questions))
    (folder / "docs").symlink_to(ROOT / "docs")
    return folder


@pytest.fixture
def small(monkeypatch, scalelab, folder):
    """Every spec shrinks as it is loaded, and fine-tuning beside a prompt takes one epoch."""
    load = specs._load

    def shrunk(kind, home, name, data, settings):
        whole = load(kind, home, name, data, settings)
        if kind is Spec:
            variants = [f"variants.{x}.ladder={{}}" for x in whole.variants]
            more, data = [*SMALL_TEXT, "grid={}", *variants], "corpus/"
        else:
            more = ["fewshot.limit=2", "fewshot.shots=[0, 2]"] if whole.fewshot else SMALL_EPISODES
        return load(kind, home, name, data, [*settings, *more])

    monkeypatch.chdir(folder)
    monkeypatch.setattr(specs, "_load", shrunk)
    monkeypatch.setattr("experiments.fewshot.TUNED_EPOCHS", 1)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.mark.external
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_what_a_page_shows_runs(page, scalelab, small, monkeypatch):
    for kind, code in blocks(page):
        if named := re.match(r"# (\S+\.\w+)\n", code):
            Path(named[1]).write_text(code)
        if kind == "toml":
            specs.checked(Spec, tomllib.loads(code), page.name)
        elif kind == "python":
            if "lm_eval" in code:  # Its tasks come from the network.
                monkeypatch.setattr(
                    "lm_eval.simple_evaluate", lambda model, tasks: model, raising=False
                )
            exec(code, {})
        elif not is_synopsis(code):
            words = shlex.split(code, comments=True)[1:]
            result = scalelab(*words, *["--limit=2"] * (words[0] == "fewshot"))
            assert result.exit_code == 0, code + result.stderr


def test_the_manual_names_the_options_that_there_are_and_no_other():
    commands = get_command(app).commands
    options = {name: {x for p in each.params for x in p.opts} for name, each in commands.items()}
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    for name, known in options.items():
        assert f"scalelab {name}" in manual
        assert not [option for option in known if option.startswith("--") and option not in manual]
    for code in (code for page in PAGES for kind, code in blocks(page) if kind == "shell"):
        assert set(re.findall(r"--[\w-]+", code)) <= options[code.split()[1]], code


def test_every_link_leads_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [x.lower().replace(" ", "-") for x in headings], (
                    page.name,
                    anchor,
                )
