"""Whole sweeps, in this process."""

import json
import math
import shutil

import optax
import pandas as pd
import pytest

from analysis import report
from analysis.table import read_table
from experiments.checkpoints import points_of
from experiments.plan import make_plan
from experiments.spec import load_spec
from experiments.sweep import run_sweep
from lab.infer import load_model
from lab.train import logs
from tests.support import prose

LADDER = [
    "ladder.rungs=[{width=4,depth=1}, {width=8,depth=1}, {width=16,depth=1}]",
    "ladder.held_out=[{width=32,depth=1}]",
    "ladder.tokens=[5200, 10300, 20500]",
]


def sweep(spec, out, *settings, data=None):
    """Returns the table, and the records of what was trained."""
    records = []
    plan = make_plan(load_spec(spec, data, settings), out)
    return run_sweep(plan, records.append).runs, records


@pytest.fixture(scope="module")
def finished(spec, tmp_path_factory):
    out, seen = tmp_path_factory.mktemp("finished"), []

    def note_the_forecast(record):
        path = out / "forecast.json"
        seen.append((record["rung"], path.read_bytes() if path.exists() else None))

    run_sweep(make_plan(load_spec(spec, None, LADDER), out), note_the_forecast)
    return out, seen


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "moved")


def test_the_table_holds_what_was_really_used(out, corpus):
    runs = pd.read_csv(out / "runs.csv")
    assert list(runs.columns[:4]) == ["params", "tokens", "flops", "loss"]
    assert list(runs["role"]) == ["ladder"] * 9 + ["held_out"] * 3
    assert list(runs["tokens"]) == [40 * 128, 80 * 128, 160 * 128] * 4
    assert (runs["flops"] == 6 * runs["params"] * runs["tokens"]).all()
    assert runs["loss"][-3:].is_monotonic_decreasing

    last = runs.iloc[-1]
    weights = load_model(out / last["checkpoint"]).params
    assert last["params"] == optax.tree.size(weights) - weights["embedding"].size
    text = corpus.tokenizer.decode(corpus.validation[0].tokens)
    bits = last["loss"] * corpus.validation[0].targets / math.log(2)
    assert last["bits_per_byte"] == pytest.approx(bits / len(text.encode()))


def test_the_forecast_is_written_before_the_held_out_rung_trains(finished):
    out, seen = finished
    written = (out / "forecast.json").read_bytes()
    assert {forecast for rung, forecast in seen if rung == "32x1"} == {written}
    forecasts = pd.DataFrame(json.loads(written))
    assert list(forecasts.columns[:6]) == ["params", "tokens", "flops", "loss", "low", "high"]
    assert list(forecasts["tokens"]) == [5120, 10240, 20480]
    assert forecasts["loss"].between(forecasts["low"], forecasts["high"], "neither").all()


def test_a_finished_sweep_draws_its_report_again_only_if_a_file_changed(spec, out, monkeypatch):
    drawn, figure = [], out / "figures/params.png"
    contents = {"figures/params.png": figure.read_bytes()}
    monkeypatch.setattr(report, "of_sweep", lambda sweep: drawn.append(sweep) or contents)
    assert len(sweep(spec, out, *LADDER)[0]) == 12 and not drawn
    figure.unlink()
    sweep(spec, out, *LADDER)
    assert len(drawn) == 1 and figure.exists()


def test_the_commands_read_a_sweep_and_agree_with_it(scalelab, out):
    assert json.loads(scalelab("fit", out, "--json").stdout)["runs"] == 9
    assert "has its own" in scalelab("fit", out, "--out", out).stderr
    again = json.loads(scalelab("forecast", out, "--runs", out / "runs.csv", "--json").stdout)
    stored = json.loads((out / "forecast.json").read_bytes())
    for name in ("params", "tokens", "flops", "loss", "low", "high"):
        assert [run[name] for run in again[-3:]] == pytest.approx([run[name] for run in stored])


@pytest.mark.external
def test_a_new_rung_trains_alone_and_leaves_the_forecast_as_it_was(spec, out):
    before, forecast = pd.read_csv(out / "runs.csv"), (out / "forecast.json").read_bytes()
    more = LADDER[0].replace("]", ", {width=12,depth=1}]")
    runs, records = sweep(spec, out, *LADDER, more)
    assert {record["rung"] for record in records} == {"12x1"}
    assert list(runs.query("rung != '12x1'")["device_seconds"]) == list(before["device_seconds"])
    assert (out / "forecast.json").read_bytes() == forecast


@pytest.mark.external
def test_other_settings_or_text_train_afresh_and_delete_nothing(spec, out, tmp_path):
    first, records = sweep(spec, out)
    assert (len(first), records) == (2, [])
    assert not (out / "forecast.json").exists()

    (other := tmp_path / "text.txt").write_text(prose(200_000, 1))
    for runs, _ in (sweep(spec, out, "train.seed=1"), sweep(spec, out, data=str(other))):
        assert len(runs) == 2
        assert not set(runs["loss"]) & set(first["loss"])
    kept = {len(points := points_of(str(path))): points for path in out.glob("earlier/*")}
    assert load_model(kept[12][-1]["checkpoint"]).config.width == 32
    again, records = sweep(spec, out)
    assert (list(again["loss"]), records) == (list(first["loss"]), [])


def test_a_diverged_rung_is_marked_and_kept_out_of_the_fit(scalelab, spec, out):
    law = json.loads((out / "fit.json").read_bytes())["parameters"]
    wild = LADDER[0].replace("[", "[{width=12,depth=1,learning_rate=30}, ")
    result = scalelab("sweep", spec, "--out", out, *(f"--set={s}" for s in [*LADDER, wild]))
    assert result.exit_code == 0
    assert "Rung 12x1 diverged" in result.stdout
    runs = pd.read_csv(out / "runs.csv")
    assert list(runs["status"]) == ["diverged"] * 3 + ["ok"] * 12
    assert list(runs["loss"].isna()) == [True] * 3 + [False] * 12
    assert json.loads((out / "fit.json").read_bytes())["parameters"] == law


def test_a_sweep_in_which_everything_diverges_still_reports(scalelab, spec, tmp_path):
    result = scalelab("sweep", spec, "--set", "train.learning_rate=30")
    assert result.exit_code == 0
    assert "diverged" in (tmp_path / "runs" / "tiny" / "report.html").read_text()


def test_a_sweep_too_small_for_a_law_says_so_and_records_repeated_text(scalelab, spec, tmp_path):
    (tmp_path / "<b>[red]short.txt").write_text(prose(9000))
    result = scalelab("sweep", spec, "--data", "<b>[red]short.txt", "--out", "out")
    assert result.exit_code == 0
    assert "No law." in result.stdout
    assert result.stderr.index("repeat it") < result.stderr.index("Training 2 of 2")
    assert "<b>[red]short.txt" in result.stderr
    assert "<b>" not in (tmp_path / "out" / "report.html").read_text()
    last = pd.read_csv(tmp_path / "out" / "runs.csv").iloc[-1]
    assert last["passes"] == pytest.approx(last["tokens"] / last["unique_tokens"])
    assert last["passes"] > 1


def test_a_callback_that_fails_costs_no_training(scalelab, spec, tmp_path):
    (tmp_path / "track.py").write_text("def log(record):\n    raise ConnectionError('down')")
    result = scalelab("sweep", spec, "--callback", "track.py:log")
    assert result.exit_code == 0
    assert result.stderr.count("ConnectionError('down')") == 1


@pytest.mark.external
def test_the_report_opens_offline_in_a_browser(finished, open_page):
    out, _ = finished
    page = open_page(out / "report.html")
    assert "<" not in page.locator("body").inner_text()
    assert page.locator("#points tr").count() == 1 + 12
    forecast = json.loads((out / "forecast.json").read_bytes())[-1]
    assert f"{forecast['loss']:.4f}" in page.locator("#forecasts tr").last.inner_text()
    assert page.locator("img").count() == len(list((out / "figures").glob("*.pdf")))

    (out / "spec.toml").write_text(page.locator("#spec").inner_text())
    assert all(point.result for point in make_plan(load_spec(out / "spec.toml"), out).points)


@pytest.mark.external
def test_tensorboard_reads_the_log(finished):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    [folder] = finished[0].glob("units/8x1-*/logs/trunk")
    events, records = EventAccumulator(str(folder)).Reload(), logs.read(folder)
    for name in ("loss", "learning_rate", "grad_norm", "tokens_per_second"):
        scalars = {event.step: event.value for event in events.Scalars(name)}
        assert scalars == pytest.approx({record["step"]: record[name] for record in records})
        assert len(scalars) == 8


def test_a_mixture_has_a_loss_for_each_source_and_checkpoints_can_go_elsewhere(spec, tmp_path):
    (tmp_path / "digits.txt").write_text(" ".join(map(str, range(100_000, 130_000))))
    mixture = [
        f'{{source="{spec.with_name("text.txt")}", weight=3}}',
        f'{{source="{tmp_path}/digits.txt", name="count"}}',
    ]
    settings = [f"data.mixture=[{', '.join(mixture)}]", f"train.checkpoints={tmp_path}/arrays"]
    runs, _ = sweep(spec, tmp_path / "out", *settings)
    assert list(runs["loss"]) == pytest.approx(
        list(0.75 * runs["loss_text"] + 0.25 * runs["loss_count"])
    )
    assert (runs["loss_text"] != runs["loss_count"]).all()
    assert len(read_table(tmp_path / "out").runs) == 2
    assert runs["checkpoint"].iloc[-1].startswith(f"{tmp_path}/arrays/")
    assert load_model(runs["checkpoint"].iloc[-1]).config.width == 8
    assert not list(tmp_path.glob("out/**/checksums.json"))


def test_a_run_records_its_kernels_and_speed_and_keeps_to_its_disk(spec, out):
    runs, plan = pd.read_csv(out / "runs.csv"), make_plan(load_spec(spec, None, LADDER), out)
    assert set(runs["kernels"]) == {"cpu attention, cpu loss"}
    speeds = runs["tokens"] / runs["device_seconds"]
    assert list(runs["tokens_per_second"]) == pytest.approx(list(speeds), rel=0.05)
    rates = runs["flops_with_attention"] / runs["device_seconds"]
    assert list(runs["mfu"]) == pytest.approx(list(rates / plan.machine.peak_flops), rel=0.05)

    folders = [path.parent for path in out.glob("units/**/checksums.json")]
    assert len(folders) == len(plan.units) + len(plan.points)
    sizes = [path.stat().st_size for f in folders for path in f.rglob("*") if path.is_file()]
    assert 0.5 * plan.disk_bytes[0] < sum(sizes) <= plan.disk_bytes[0]
