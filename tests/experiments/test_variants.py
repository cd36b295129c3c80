import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from experiments.plan import make_plan
from experiments.spec import load_spec
from lab import own
from lab.errors import InputError
from lab.model.own_parts import check_cached
from tests.support import prose

MINE = """
import flax.linen as nn
import jax.numpy as jnp
import optax
from lab.model.transformer import Block

def swish(x):
    return x * nn.sigmoid(x)

def lion(learning_rate):
    return optax.lion(learning_rate)

class Wider(Block):
    @nn.compact
    def __call__(self, x, chunk):
        x = Block(self.config, self.kernels, self.layer)(x, chunk)
        return x + nn.Dense(self.config.width)(x)

class Peeks(Block):
    def __call__(self, x, chunk):
        return x + x.mean(1, keepdims=True)

class Sums(Block):
    def __call__(self, x, chunk):
        return jnp.cumsum(x, 1)

def broken(x):
    return x.nothing
"""


@pytest.fixture
def plan(spec, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)

    def plan(text):
        text = spec.read_text().replace("text.txt", str(spec.with_name("text.txt"))) + text
        (tmp_path / "spec.toml").write_text(text)
        return make_plan(load_spec(tmp_path / "spec.toml"), tmp_path / "out")

    return plan


def text_of(corpus, parts):
    return "".join(corpus.tokenizer.decode(part.tokens) for part in parts)


def test_variants_share_validation_text_and_tune_on_other_text(plan, text_file, tmp_path):
    (tmp_path / "more.txt").write_text(text_file.read_text() + prose(50_000, 1))
    made = plan("""
        grid.train.weight_decay = [0, 0.1]
        variants.same = {}
        variants.more.data.source = "more.txt"
        variants.words.data.vocab_size = 400
    """)
    same, more, words = (unit.corpus for unit in made.ladder)
    assert more.tokenizer.content == same.tokenizer.content != words.tokenizer.content
    validation, tuning = text_of(same, same.validation), text_of(same, same.tuning)
    lines = [{x for x in text.splitlines() if len(x) > 64} for text in (validation, tuning)]
    assert min(map(len, lines)) > 20 and not lines[0] & lines[1]
    for corpus in (same, more, words):
        assert (text_of(corpus, corpus.validation), text_of(corpus, corpus.tuning)) == (
            validation,
            tuning,
        )
        assert not (lines[0] | lines[1]) & set(text_of(corpus, corpus.train).splitlines())


def test_a_changed_file_trains_afresh_and_its_weights_are_counted(plan, tmp_path):
    text = 'variants.mine = { model.block = "mine.py:Wider", train.optimizer = "mine.py:lion" }'
    baseline, mine = plan(text).ladder
    assert mine.config.params == baseline.config.params + 8 * 8
    assert mine.config.total_params == baseline.config.total_params + 8 * 8 + 8
    (tmp_path / "mine.py").write_text(MINE.replace("optax.lion", "optax.adam"))
    again = plan(text).ladder
    assert again[0].folder == baseline.folder and again[1].folder != mine.folder


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('variants.a.model.block = "mine.py:Peeks"', "depends on later tokens"),
        ('variants.a.model.activation = "mine.py:broken"', "line 28: AttributeError"),
        ('variants.a.model.activation = "mine.py:absent"', "no function or class called absent"),
        ('variants.a.model.activation = "swish"', "variants.a: model.activation: .*FILE.py:NAME"),
        (
            'variants.a.train = { optimizer = "mine.py:lion", weight_decay = 1 }',
            "take weight_decay",
        ),
        ("variants.a.train.learning_rat = 1", "variants.a: unknown key .* Did you mean"),
        ("variants.a.train.seed = 1", "train.seed cannot vary"),
        ("variants.a.grid.train.learning_rate = [1, 2, 3]", "baseline has 1, a has 3"),
        ("grid.train.learning_rate = 1", "two values or more"),
    ],
)
def test_a_bad_variant_is_refused_in_the_plan(plan, text, message):
    with pytest.raises(InputError, match=message):
        plan(text)


@pytest.mark.external
def test_a_sweep_tunes_compares_and_runs_no_code_for_a_checkpoint(plan, scalelab, monkeypatch):
    plan("""
        seeds = 2
        grid.train.learning_rate = [0.0003, 0.03, 30]
        [variants.same]
        [variants.low]
        model.block = "mine.py:Wider"
        grid.train.learning_rate = [0.0001, 0.0003, 0.001]
    """)
    options = "--set", "ladder.tokens=[5200, 10300, 20500]", "--out", "out"
    assert "No verdict on low" in scalelab("sweep", "spec.toml", *options).stdout
    runs, trials = pd.read_csv("out/runs.csv"), pd.read_csv("out/tuning.csv")
    assert runs.groupby("variant")["learning_rate"].agg(set).to_dict() == {
        "same": {0.03},
        "low": {0.001},
    }
    assert len(runs) == 2 * 2 * 3 and len(trials) == 2 * 3 * 3
    assert not set(runs["loss"]) & set(trials["loss"].dropna())
    [found] = json.loads(scalelab("compare", "out", "--json", "--out", "report").stdout)
    assert found["verdict"] is None and "edge of its grid" in Path("report/report.html").read_text()

    monkeypatch.setattr(own, "_files", {})
    checkpoint = Path("out", runs["checkpoint"].iloc[-1])
    assert "--code" in scalelab("sample", checkpoint, "a").stderr
    assert scalelab("sample", checkpoint, "a", "--code", "mine.py").exit_code == 0


def test_a_block_that_mixes_tokens_itself_is_not_sampled_wrongly(plan):
    [_, unit] = plan('variants.a.model.block = "mine.py:Sums"').ladder
    with pytest.raises(InputError, match="outside the cache"):
        check_cached(unit.config)


@pytest.mark.external
def test_the_manual_s_page_goes_from_an_activation_to_a_verdict(scalelab, text_file, open_page):
    page = (Path(__file__).parents[2] / "docs/variants.md").read_text().partition("\n## ")[0]
    for code, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", page, re.DOTALL):
        Path(name).write_text(code)
    sweep, compare = (shlex.split(x) for x in re.findall(r"^    scalelab (.*)", page, re.MULTILINE))
    small = [
        *("ladder.rungs=[{width=8,depth=1}]", "ladder.tokens=[5200, 10300, 20500, 41000]"),
        *("data.context=16", "data.vocab_size=304", "train.batch_size=8", "seeds=2"),
        "grid.train.learning_rate=[0.001, 0.04, 1.0]",
    ]
    swept = scalelab(*sweep, "--data", text_file, *(f"--set={x}" for x in small))
    words = scalelab(*compare).stdout.strip()
    assert re.match("swish (wins|loses|cannot be told apart).* times the compute", words)
    assert words in swept.stdout
    assert open_page(Path(compare[1], "report.html").absolute()).inner_text(".verdict") == words
