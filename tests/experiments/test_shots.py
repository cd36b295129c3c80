import json
from pathlib import Path

import pandas as pd
import pytest

from experiments import fewshot
from lab.infer import export
from tests.support import random_model

NAME = "=1+$x^$<script>"


@pytest.fixture
def models(corpus, tmp_path):
    for name, depth in [("small", 1), ("large", 2)]:
        export(random_model(corpus.tokenizer, "llama", depth=depth), tmp_path / name)
    rows = [{"query": f"Q{n}", "choices": ["=a", "bb"], "gold": n % 2} for n in range(9)]
    (tmp_path / f"{NAME}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "small", "large", "--task", f"{NAME}.jsonl", "--shots", "0,1", "--out", "out"


def test_an_interrupted_comparison_goes_on_and_text_stays_text(scalelab, models, monkeypatch):
    asked, judge = [], fewshot.judge

    def stopping(model, task, examples):
        if len(asked) == 8 and not stopped:
            raise KeyboardInterrupt
        asked.extend(examples)
        return judge(model, task, examples)

    stopped = None
    monkeypatch.setattr(fewshot, "judge", stopping)
    monkeypatch.setattr(fewshot, "BLOCK", 4)
    stopped = scalelab("fewshot", *models)
    assert stopped.exit_code == 130
    done = scalelab("fewshot", *models)
    assert "cannot tell" in done.stdout
    assert asked == [*range(9)] * 4

    scores, items = pd.read_csv("out/scores.csv"), pd.read_csv("out/items.csv")
    assert list(scores)[:7] == ["family", "model", "params", "task", "shots", "metric", "value"]
    assert set(scores["metric"]) == {"acc", "acc_norm", "logprob", "brier", "ppl"}
    means = items.groupby(["model", "shots"], sort=False)["acc"].mean()
    assert list(scores.query("metric == 'acc'")["value"]) == pytest.approx(list(means))
    assert set(items["task"]) == {f"'{NAME}"} and set(items["target"]) == {"'=a", "bb"}
    assert Path("out/report.html").read_text().count("<script>") == 1


def test_bad_input_is_refused_before_any_work(scalelab, models, tmp_path):
    for more, message in [
        (["--shots", "9"], "8 examples at most"),
        (["--shots", "few"], "--shots"),
        (["--task", "nothing"], "Built-in tasks"),
        (["./missing"], "no such folder"),
    ]:
        result = scalelab("fewshot", *models, *more)
        assert result.exit_code == 2 and message in result.stderr
    assert not (tmp_path / "out").exists()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/scores.csv").write_text("mine")
    assert "would be lost" in scalelab("fewshot", *models).stderr


@pytest.mark.external
def test_a_ladder_on_episodes_learns_recall_and_its_control_does_not(scalelab, open_page, tmp_path):
    rungs = "ladder.rungs=[{width=2,depth=1},{width=16,depth=2}]"
    settings = [rungs, 'ladder.tokens=["100k","400k"]', "seeds=2", "episodes.test=1000"]
    result = scalelab("emergence", *(f"--set={x}" for x in settings), "--out", "out")
    assert "paired items and seeds" in result.stdout
    scores = pd.read_csv("out/scores.csv").query("metric == 'acc' and model == '16x2'")
    table = scores.pivot_table("value", ["task", "seed"], "shots")
    gains = table[15] - table[0]
    assert gains["recall"].min() > 0.6 and gains["recall_control"].abs().max() < 0.03
    assert pd.read_csv("out/training.csv")["tokens"].max() < scores["tokens"].min()

    page = open_page(tmp_path / "out/report.html")
    large = [float(page.inner_text(f"[data-shows={key}]")) for key in ("loss", "score")]
    page.locator("[data-stops]").fill("0")
    small = [float(page.inner_text(f"[data-shows={key}]")) for key in ("loss", "score")]
    assert large[0] < small[0] and large[1] > small[1]


@pytest.mark.external
@pytest.mark.parametrize("name", ["gpt3", "pythia"])
def test_a_published_table_gets_a_report(scalelab, reference, open_page, tmp_path, name):
    assert scalelab("emergence", reference / f"scores/{name}.csv", "--out", "out").exit_code == 0
    assert "95% interval" in open_page(tmp_path / "out/report.html").inner_text(".verdict")
