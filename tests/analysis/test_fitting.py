import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares

import analysis
from analysis.fitting import fit_law
from analysis.laws import CHINCHILLA, LAWS
from tests.support import TRUTH, grid_of_runs, runs_at

SIZES = np.geomspace(1e7, 1e10, 10)


@settings(max_examples=25)
@given(st.floats(0.5, 3), st.floats(0.15, 0.8), st.floats(0.15, 0.8), st.floats(1e-3, 1e3))
def test_exact_runs_give_back_their_law_at_any_scale(floor, alpha, beta, scale):
    runs = grid_of_runs() * [scale, scale, scale**2, 1]
    a, b = (1e8 * scale) ** alpha, (1e9 * scale) ** beta
    runs["loss"] = floor + a / runs["params"] ** alpha + b / runs["tokens"] ** beta
    truth = {"E": floor, "A": a, "B": b, "alpha": alpha, "beta": beta}
    assert fit_law(CHINCHILLA, runs).parameters == pytest.approx(truth, rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_the_objective_is_no_worse_than_that_of_scipy(seed):
    runs = grid_of_runs(noise=0.01, seed=seed)
    n, d, loss = np.log(runs[["params", "tokens", "loss"]].to_numpy()).T

    def residuals(x):
        return np.log(np.exp(x[0]) + np.exp(x[1] - x[3] * n) + np.exp(x[2] - x[4] * d)) - loss

    start = [0.6, 6.2, 7.6, 0.35, 0.37]
    theirs = least_squares(residuals, start, loss="huber", f_scale=1e-3, max_nfev=2000).cost
    assert 0.99 * theirs < fit_law(CHINCHILLA, runs).objective < theirs * (1 + 1e-6)


def test_the_optimum_depends_on_neither_the_order_of_rows_nor_their_number():
    runs = grid_of_runs(noise=0.01)
    once, shuffled = analysis.fit(runs), analysis.fit(runs.sample(frac=1, random_state=0))
    assert (shuffled.parameters, shuffled.intervals) == (once.parameters, once.intervals)
    tenfold = analysis.fit(pd.concat([runs] * 10))
    assert tenfold.parameters == pytest.approx(once.parameters, rel=1e-4)
    assert tenfold.objective == pytest.approx(10 * once.objective)


@pytest.mark.parametrize(
    ("law", "formula", "truth"),
    [
        ("tied", "2 + 300 / N**0.3 + 900 / D**0.3", {"E": 2, "alpha": 0.3}),
        ("coupled", "1.5 + (2e4 / N**0.5 + 3e5 / D**0.6) ** 0.4", {"beta": 0.6, "gamma": 0.4}),
        ("params", "14 / N**0.08 + 1e3 * (1 / D - 1 / 3e10)", {"A": 14, "alpha": 0.08}),
        ("compute-floor", "1.7 + 900 / (6 * N * D) ** 0.16", {"E": 1.7, "alpha": 0.16}),
    ],
)
def test_each_form_is_found_in_its_own_runs(law, formula, truth):
    runs = grid_of_runs().eval(f"N = params\nD = tokens\nloss = {formula}")
    found = fit_law(LAWS[law], runs).parameters
    assert {name: found[name] for name in truth} == pytest.approx(truth, rel=1e-3)


def test_a_fixed_constant_stays_and_the_others_move():
    study = analysis.fit(grid_of_runs(), fix={"E": 0})
    assert study.parameters["E"] == 0
    assert study.parameters["alpha"] < TRUTH["alpha"] - 0.05


@pytest.mark.parametrize(
    ("runs", "reason"),
    [
        (grid_of_runs().iloc[[0, 5, 11]], "needs 7 finished runs, and has 3"),
        (runs_at(1e8, 20 * SIZES), "needs 3 model sizes, and has 1"),
        (runs_at(SIZES, 20 * SIZES), "in step with parameters"),
        (runs_at(SIZES, 1e19 / SIZES), "in step with parameters"),
    ],
)
def test_a_table_that_cannot_identify_a_law_gets_a_reason(runs, reason):
    with pytest.raises(analysis.NoLawError, match=reason):
        analysis.fit(runs)
    with pytest.raises(analysis.NoLawError):
        analysis.forecast(runs, params=1e9, tokens=1e13)


def test_a_law_in_compute_still_fits_a_fixed_ratio():
    study = analysis.fit(runs_at(SIZES, 20 * SIZES), "compute-floor")
    assert study.parameters["alpha"] == pytest.approx(0.18, abs=0.005)
    assert study.allocations == {}


def test_an_outlier_is_named_and_moves_nothing():
    runs = grid_of_runs(noise=0.001)
    runs.loc[19, "loss"] = 11
    study = analysis.fit(runs)
    assert "Outlying, and kept in the fit: row 19." in " ".join(study.caveats)
    assert "Forecasts leave out row 19" in " ".join(study.caveats)
    assert study.parameters["alpha"] == pytest.approx(TRUTH["alpha"], abs=0.03)


def test_a_floor_is_called_unidentified_only_on_a_short_ladder():
    short = runs_at([[1e6], [1.3e6], [1.6e6], [2e6], [2.5e6]], [1e7, 1.5e7, 2e7], noise=0.005)
    assert "does not identify the floor E" in " ".join(analysis.fit(short).caveats)
    assert analysis.fit(grid_of_runs(noise=0.0005)).caveats == []


@pytest.mark.parametrize(("shared", "own"), [(0.005, 0.001), (0, 0.003)])
def test_intervals_cover_at_their_rate_on_five_rungs(shared, own):
    chance, covered = np.random.default_rng(0), []
    for seed in range(100):
        runs = grid_of_runs(own, seed + 1).assign(rung=np.repeat(range(5), 4))
        runs["loss"] *= np.exp(chance.normal(0, shared, 5))[runs["rung"]]
        fit = fit_law(CHINCHILLA, runs)
        samples = fit.problem.constants(fit.resample(200).x)  # Fewer than usual, to be quick.
        ends = {name: np.quantile(samples[name], [0.025, 0.975]) for name in TRUTH}
        covered.append([low <= TRUTH[name] <= high for name, (low, high) in ends.items()])
    assert np.mean(covered, 0).min() >= 0.88
    # Five rungs cannot rule shared noise out, so without any the intervals are on the safe side.
    assert 0.91 <= np.mean(covered) <= (0.98 if shared else 1)
