import numpy as np
import pandas as pd
import pytest

import analysis
from analysis.allocation import best_size, isoflop, isoflop_curves
from tests.support import TRUTH, runs_at, true_loss

_, A, B, ALPHA, BETA = TRUTH.values()
SIZES = np.geomspace(1e7, 1e10, 16)[:, None]


def test_the_best_size_is_that_of_the_closed_form():
    flops = np.geomspace(1e12, 1e26, 8)
    exact = (ALPHA * A / (BETA * B) * (flops / 6) ** BETA) ** (1 / (ALPHA + BETA))
    found = best_size(lambda sizes: true_loss(**sizes), flops)
    np.testing.assert_allclose(found, exact, rtol=1e-4)


def test_the_three_methods_agree_on_a_known_law():
    study = analysis.fit(runs_at(SIZES, np.geomspace(1e18, 1e21, 7) / 6 / SIZES))
    exponents = {name: found.exponent for name, found in study.allocations.items()}
    truth = dict.fromkeys(["envelope", "isoflop", "parametric"], BETA / (ALPHA + BETA))
    assert exponents == pytest.approx(truth, abs=0.015)


@pytest.mark.parametrize("losses", [[4, 3.2, 3.19, 3.18, 3.179], [3, 3.4, 3.5, 3.4, 3.1]])
def test_a_curve_with_no_inner_minimum_gives_none(losses):
    runs = pd.concat([runs_at(SIZES[:5], c / SIZES[:5]).assign(loss=losses) for c in (1, 10, 100)])
    curves = isoflop_curves(runs)
    assert [curve.best for curve in curves] == [None] * 3
    assert isoflop(curves) is None


def test_scattered_runs_give_no_isoflop_exponent():
    params, tokens = np.exp(np.random.default_rng(0).uniform([16, 20], [21, 25], (2000, 2))).T
    assert isoflop(isoflop_curves(runs_at(params, tokens))) is None
