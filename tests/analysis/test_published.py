"""Against published runs, and the fits that their authors or replicators found."""

import math

import pytest

import analysis
from analysis.forecasting import METHOD
from benchmarks import forecast as backtests

pytestmark = pytest.mark.external


@pytest.mark.parametrize(
    ("name", "options", "objective"),
    [
        ("chinchilla", {"drop_highest": 5}, 0.001018274),
        ("as-published/chinchilla", {"drop_highest": 5}, 0.001018274),
        ("chinchilla", {}, 0.001826011),
        ("overtraining-redpajama", {}, 0.0004265108),
        ("overtraining-c4", {}, 0.0005299541),
        ("gemstones-cooled", {}, 0.001964086),
        ("gemstones-hot", {}, 0.006592534),
        ("olmo-ladder", {"where": ["role=ladder"]}, 3.209386e-5),
        ("olmo-ladder", {"where": ["role=ladder"], "columns": {"loss": "loss_mean5"}}, 3.299857e-5),
    ],
)
def test_the_chinchilla_law_reaches_each_objective(reference, name, options, objective):
    study = analysis.fit(reference / "runs" / f"{name}.csv", **options)
    assert study.objective == pytest.approx(objective, rel=1e-5)


def test_intervals_are_those_of_besiroglu_et_al(reference):
    intervals = analysis.fit(reference / "runs" / "chinchilla.csv", drop_highest=5).intervals
    assert intervals["alpha"] == pytest.approx((0.317, 0.373), abs=0.005)
    assert intervals["beta"] == pytest.approx((0.331, 0.415), abs=0.005)


def test_the_repeated_law_fits_and_says_that_its_decay_is_not_identified(reference):
    logs = {"A": 6.255414, "B": 7.3049974, "E": 0.6254804}
    papers = {name: math.exp(x) for name, x in logs.items()} | dict.fromkeys(
        ["alpha", "beta"], 0.3526596
    )
    held, free = (
        analysis.fit(reference / "runs" / "repeated-data.csv", "repeated", fix=fix)
        for fix in (papers, None)
    )
    assert held.objective == pytest.approx(0.01580466, rel=1e-5)
    assert held.intervals["R_D"][0] < 15 < 95 < held.intervals["R_D"][1]
    assert free.objective < held.objective
    for study in (held, free):
        assert "does not identify R_D" in " ".join(study.caveats)


def test_isoflop_exponents_are_those_of_porian_et_al(reference):
    table = reference / "runs" / "isoflop-refinedweb.csv"
    published = {
        "kaplan": 0.835,
        "head-counted": 0.706,
        "short-warmup": 0.602,
        "cosine-decay": 0.571,
        "tuned": 0.497,
    }
    for setup, exponent in published.items():
        found = analysis.fit(table, where=[f"setup={setup}"]).allocations["isoflop"]
        assert found.exponent == pytest.approx(exponent, abs=0.015)
    with pytest.raises(analysis.TableError, match='"setup" has 5 variants'):
        analysis.fit(table)


def test_the_default_method_is_the_one_that_the_tables_choose():
    assert backtests.choose(backtests.tables()) == METHOD


@pytest.mark.parametrize(("reach", "half_width"), [(10, 0.03), (100, 0.06)])
def test_forecasts_hold_on_tables_that_chose_nothing(reach, half_width):
    runs = backtests.leave_one_out().query(f"reach == {reach}")
    plain, error = runs.groupby("table")[["plain", "error"]].mean().mean()
    assert error <= (0.02 if reach == 10 else 0.8 * plain)
    assert runs["inside"].mean() >= 0.85
    assert runs["half_width"].median() <= half_width
