import numpy as np
import pandas as pd
import pytest

import analysis
from analysis.forecasting import Forecaster, naive_forecast
from tests.support import grid_of_runs, runs_at, true_loss


def half_widths(forecasts):
    return np.log(forecasts["high"] / forecasts["loss"])


def test_intervals_hold_the_truth_and_widen_with_distance_and_noise():
    params = np.geomspace(1e9, 1e11, 5)
    calm, noisy = (
        analysis.forecast(grid_of_runs(noise), params=params, tokens=30 * params)
        for noise in (0.001, 0.04)
    )
    truth = true_loss(params, 30 * params)
    np.testing.assert_allclose(calm["loss"], truth, rtol=0.01)
    assert ((calm["low"] < truth) & (truth < calm["high"])).all()
    assert half_widths(calm).is_monotonic_increasing
    assert (half_widths(noisy) > 1.5 * half_widths(calm)).all()


def test_intervals_hold_new_runs_of_a_noisy_table():
    inside = []
    for seed in range(25):
        new = runs_at([1e9, 3e9, 1e10], [3e10, 1e11, 3e11], noise=0.02, seed=100 + seed)
        forecast = Forecaster.fit(grid_of_runs(0.02, seed)).forecast(new)
        inside += list(new["loss"].between(forecast["low"], forecast["high"]))
    assert np.mean(inside) >= 0.8


def test_a_budget_buys_the_run_with_the_lowest_forecast():
    runs = grid_of_runs(noise=0.002)
    best = analysis.forecast(runs, flops=1e22).iloc[0]
    assert 6 * best["params"] * best["tokens"] == pytest.approx(1e22)
    assert best["params_low"] < 9.5e9 < best["params_high"]  # By the closed form, for the true law.
    assert best["tokens_low"] < best["tokens"] < best["tokens_high"]
    shifts = np.array([0.9, 1, 1.1])
    near = analysis.forecast(runs, params=best["params"] * shifts, tokens=best["tokens"] / shifts)
    assert near["loss"].idxmin() == 1
    assert near["loss"].min() == pytest.approx(best["loss"])


def test_held_out_and_failed_runs_change_no_forecast():
    runs = grid_of_runs(noise=0.002).assign(role="ladder")
    extra = runs_at([2e9, 4e9], 1e11).assign(loss=[11, 2.2], role=["ladder", "held_out"])
    with_them, without = (
        analysis.forecast(table, params=1e10, tokens=1e12)
        for table in (pd.concat([runs, extra]), runs)
    )
    pd.testing.assert_frame_equal(with_them, without)


def test_a_ladder_at_a_fixed_ratio_forecasts_along_that_ratio():
    sizes = np.geomspace(1e7, 1e9, 8)
    [best] = analysis.forecast(runs_at(sizes, 20 * sizes), flops=1.2e22).to_dict("records")
    assert (best["params"], best["tokens"]) == pytest.approx((1e10, 2e11))
    assert best["loss"] == pytest.approx(true_loss(1e10, 2e11), rel=1e-3)
    assert np.isnan(best["params_low"])


def test_repeated_text_is_forecast_as_worth_less_than_new():
    runs = pd.concat([grid_of_runs().assign(unique_tokens=unique) for unique in (3e8, 3e10)])
    passes = (runs["tokens"] / runs["unique_tokens"]).clip(lower=1)
    worth = runs["tokens"] / passes * (1 + 10 * (1 - np.exp((1 - passes) / 10)))
    runs["loss"] = true_loss(runs["params"], worth)
    assert analysis.fit(runs, "repeated").parameters["R_D"] == pytest.approx(10, rel=0.02)
    planned = pd.DataFrame({"params": 1e9, "tokens": 1e11, "unique_tokens": [None, 1e9]})
    expected = true_loss(1e9, np.array([1e11, 1.1e10]))
    np.testing.assert_allclose(analysis.forecast(runs, runs=planned)["loss"], expected, rtol=2e-3)


def test_the_backtest_sees_none_of_the_runs_that_it_forecasts():
    runs = grid_of_runs(noise=0.002)
    test = analysis.fit(runs).backtest
    assert set(test.index) == set(runs.index[runs["flops"] > runs["flops"].max() / 10])
    alone = analysis.forecast(runs.drop(test.index), runs=runs.loc[test.index])
    pd.testing.assert_frame_equal(test[["loss", "low", "high"]], alone[["loss", "low", "high"]])


def test_a_naive_forecast_extends_a_power_law_exactly():
    runs = grid_of_runs().eval("loss = 50 / params**0.1 / tokens**0.05")
    for tokens in (1e9, 1e12):
        assert naive_forecast(runs, 1e11, tokens) == pytest.approx(50 / 1e11**0.1 / tokens**0.05)
