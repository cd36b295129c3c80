"""The `fit` and `forecast` commands."""

import json
import os
from itertools import product

import numpy as np
import pandas as pd
import pytest

import analysis
from analysis.counts import format_count
from experiments.results import write_report
from experiments.score_files import SCORE_COLUMNS
from tests.support import TRUTH, grid_of_runs, runs_at

SIZES = np.geomspace(3e7, 3e9, 7)[:, None]


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "<i>runs.csv"
    runs_at(SIZES, np.geomspace(1e18, 1e21, 4) / 6 / SIZES, noise=0.001).to_csv(path, index=False)
    return path


def test_fit_writes_every_figure_and_imports_no_jax(start, table, tmp_path):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    process = start("fit", table, "--json", "--out", tmp_path / "out", env=environment)
    stdout, imports = process.communicate()
    assert process.returncode == 0
    assert " matplotlib" in imports
    assert " jax" not in imports

    fit = json.loads(stdout)
    assert fit == json.loads((tmp_path / "out" / "fit.json").read_bytes())
    assert (fit["law"], list(fit["parameters"])) == ("chinchilla", list(TRUTH))
    assert fit["parameters"]["alpha"] == pytest.approx(TRUTH["alpha"], abs=0.02)
    assert all(low < fit["parameters"][k] < high for k, (low, high) in fit["intervals"].items())
    assert len(list((tmp_path / "out" / "figures").iterdir())) == 2 * 6

    E, A, B, alpha, beta = fit["parameters"].values()
    for run in fit["residuals"]:
        law = E + A / run["params"] ** alpha + B / run["tokens"] ** beta
        assert run["residual"] == pytest.approx(np.log(law / run["loss"]))


def test_the_three_ways_to_ask_for_a_forecast_agree(scalelab, table, tmp_path):
    def ask(*words):
        return json.loads(scalelab("forecast", table, "--json", *words).stdout)

    [best] = ask("--flops", "1e22")
    [one] = ask("--params", "7B", "--tokens", "2,000,000,000,000")
    (tmp_path / "plan.csv").write_text(f"params,tokens\n7B,2T\n{best['params']},{best['tokens']}")
    first, second = ask("--runs", "plan.csv")
    assert list(one)[:6] == ["params", "tokens", "flops", "loss", "low", "high"]
    assert first == pytest.approx(one)
    assert second == pytest.approx({name: best[name] for name in second})
    assert f"{best['loss']:.4f}" in scalelab("forecast", table, "--flops", "1e22").stdout


def test_results_go_to_standard_output_and_notes_to_standard_error(scalelab, tmp_path):
    (tmp_path / "t.csv").write_text(grid_of_runs().to_csv(index=False) + "1e9,1e11,,\n")
    result = scalelab("fit", "t.csv")
    assert "L(N, D) = 1.8 + 480 / N^0.35 + 2100 / D^0.37" in result.stdout
    assert result.stderr == "Left out as failed, or without a loss: row 22.\n"


@pytest.mark.parametrize(
    ("command", "words", "message"),
    [
        ("fit", ["--law", "moore"], "the laws are chinchilla"),
        ("fit", ["--law", "repeated"], "needs a unique_tokens column"),
        ("fit", ["--drop-highest", "25"], "needs 7 finished runs, and has 3"),
        ("fit", ["--where", "size"], "write it as"),
        ("fit", ["--column", "loss=ppl"], 'no column is called "ppl"'),
        ("fit", ["--fix", "F=1"], "Fix some, but not all, of E"),
        ("fit", ["--out", "."], "has its own report.html"),
        ("forecast", [], "Ask with --params and --tokens"),
        ("forecast", ["--params", "1B", "--flops", "1e20"], "Ask with --params and --tokens"),
        ("forecast", ["--flops", "lots"], "--flops lots: give a count"),
        ("forecast", ["--runs", "missing.csv"], "missing.csv: no such file"),
    ],
)
def test_bad_input_ends_with_status_2(scalelab, table, tmp_path, command, words, message):
    (tmp_path / "report.html").write_text("someone's own")
    result = scalelab(command, table, *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert (tmp_path / "report.html").read_text() == "someone's own"


@pytest.mark.external
def test_the_slider_shows_what_the_command_would_forecast(table, tmp_path, open_page):
    page = open_page(write_report(analysis.fit(table), tmp_path / "out"))
    assert page.locator("h1").inner_text().endswith("<i>runs.csv")
    shown = []
    for key in ("Home", "End", "ArrowLeft"):
        page.locator("#budget").press(key)
        shown.append(flops := float(page.locator("#flops").inner_text()))
        best = analysis.forecast(table, flops=10 ** round(np.log10(flops), 1)).iloc[0]
        assert page.locator("#params").inner_text() == format_count(best["params"])
        assert page.locator("#tokens").inner_text() == format_count(best["tokens"])
        assert page.locator("#loss").inner_text() == f"{best['loss']:.3f}"
        assert (
            page.locator("#loss_range").inner_text() == f"{best['low']:.3f} to {best['high']:.3f}"
        )
    assert shown[0] < shown[2] < shown[1]


@pytest.mark.external
def test_odd_names_stay_text_in_every_report(scalelab, tmp_path, open_page):
    names = ["<script>throw 1</script>", "$x^$", "=1+1"]
    runs = grid_of_runs(noise=0.002)
    variants = [runs.assign(variant=x, loss=runs["loss"] - 0.02 * n) for n, x in enumerate(names)]
    scores = [
        (family, family, 10**size, task, shots, "acc", (size + shots) / 20)
        for family, size, task, shots in product(names[:2], (6, 7, 8), names, (0, 5))
    ]
    tables = {
        "fit": runs.assign(name=(names * 7)[:20]),
        "compare": pd.concat(variants),
        "emergence": pd.DataFrame(scores, columns=SCORE_COLUMNS[:7]),
    }
    for command, table in tables.items():
        table.to_csv(path := tmp_path / "<img src=x> $é^$.csv", index=False)
        out = tmp_path / f"{command} à part"
        assert scalelab(command, path, "--out", out).exit_code == 0
        text = open_page(out / "report.html").inner_text("body")
        assert all(name in text for name in ([path.name] if command == "fit" else names))
