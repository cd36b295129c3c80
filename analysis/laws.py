"""Scaling laws, and how they are fitted to a table with `params`, `tokens`, `flops` and `loss`."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import huber

Floats = NDArray[np.float64]

HUBER_DELTA = 1e-3
MIN_RUNS = 7
MIN_LEVELS = 3
MAX_EXPONENT = 3.0


class NoLawError(ValueError):
    """The runs cannot identify a law. The message says why."""


@dataclass(frozen=True)
class Chinchilla:
    """L(N, D) = E + A / N^α + B / D^β (Hoffmann et al. 2022)."""

    E: float
    A: float
    B: float
    alpha: float
    beta: float

    def loss(self, params: ArrayLike, tokens: ArrayLike) -> Floats:
        n, d = np.asarray(params, float), np.asarray(tokens, float)
        return self.E + self.A / n**self.alpha + self.B / d**self.beta

    def residuals(self, runs: pd.DataFrame) -> Floats:
        """ln(predicted / measured) of each run."""
        return np.log(self.loss(runs["params"], runs["tokens"]) / runs["loss"].to_numpy(float))

    def objective(self, runs: pd.DataFrame, weights: ArrayLike = 1.0) -> float:
        return float((np.asarray(weights) * huber(HUBER_DELTA, self.residuals(runs))).sum())

    def __str__(self) -> str:
        return (
            f"L(N, D) = {self.E:.3g} + {self.A:.4g} / N^{self.alpha:.3f}"
            f" + {self.B:.4g} / D^{self.beta:.3f}"
        )


@dataclass(frozen=True)
class PowerLaw:
    """L(x) = scale / x^exponent: a straight line on log-log axes (Kaplan et al. 2020)."""

    scale: float
    exponent: float

    def loss(self, x: ArrayLike) -> Floats:
        return self.scale / np.asarray(x, float) ** self.exponent


def fit_chinchilla(
    runs: pd.DataFrame, weights: ArrayLike = 1.0, max_floor: float = np.inf
) -> Chinchilla:
    """Minimize the weighted Huber loss of the log residuals, from many starts, with E in bounds."""
    _check_identifiable(runs)
    logs = np.log(runs[["params", "tokens", "loss"]].to_numpy(float))
    centre = logs.mean(0)
    n, d, loss = (logs - centre).T
    # Summed, and in units of δ: a small objective makes L-BFGS stop before it converges.
    scaled = np.asarray(weights, float) / np.mean(np.asarray(weights)) / HUBER_DELTA

    def objective(x: Floats) -> tuple[float, Floats]:
        e, a, b, alpha, beta = x
        floor, size, data = np.exp(e), np.exp(a - alpha * n), np.exp(b - beta * d)
        total = floor + size + data
        residuals = np.log(total) - loss
        slope = scaled * residuals.clip(-HUBER_DELTA, HUBER_DELTA) / total
        by_size, by_data = slope * size, slope * data
        gradient = [floor * slope.sum(), by_size.sum(), by_data.sum(), -by_size @ n, -by_data @ d]
        return (scaled * huber(HUBER_DELTA, residuals)).sum(), np.array(gradient)

    top = min(np.log(max_floor) - centre[2], loss.max())
    bounds = [(top - 20, top), (-30, 5), (-30, 5), (0, MAX_EXPONENT), (0, MAX_EXPONENT)]
    starts = [
        [min(np.log(floor), top), *np.log([(1 - floor) / 2] * 2), alpha, beta]
        for floor, alpha, beta in itertools.product([0.2, 0.7], [0.2, 0.6], [0.2, 0.6])
    ]
    options = {"ftol": 1e-14, "gtol": 1e-9, "maxiter": 2000}
    fits = [minimize(objective, x, jac=True, bounds=bounds, options=options) for x in starts]
    e, a, b, alpha, beta = min(fits, key=lambda fit: fit.fun).x.tolist()
    scales = np.exp(np.array([e, a + alpha * centre[0], b + beta * centre[1]]) + centre[2])
    return Chinchilla(scales[0].item(), scales[1].item(), scales[2].item(), alpha, beta)


def fit_power_law(x: ArrayLike, loss: ArrayLike) -> PowerLaw:
    slope, intercept = np.polyfit(np.log(np.asarray(x, float)), np.log(np.asarray(loss, float)), 1)
    return PowerLaw(float(np.exp(intercept)), -float(slope))


def frontier(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that no cheaper run beats, by rising compute."""
    ordered = runs.sort_values(["flops", "loss"])
    return ordered[ordered["loss"] == ordered["loss"].cummin()].drop_duplicates("flops")


def _check_identifiable(runs: pd.DataFrame) -> None:
    sizes, budgets = runs["params"].nunique(), runs["tokens"].nunique()
    if len(runs) < MIN_RUNS or min(sizes, budgets) < MIN_LEVELS:
        raise NoLawError(
            f"A law needs {MIN_RUNS} points, over {MIN_LEVELS} sizes and {MIN_LEVELS} token "
            f"budgets. These have {len(runs)}, {sizes} and {budgets}."
        )
    if abs(np.corrcoef(np.log(runs[["params", "tokens"]].to_numpy(float)).T)[0, 1]) > 0.999:
        raise NoLawError(
            "Tokens move in step with parameters, so their effects cannot be told apart. "
            "Train some size on several budgets."
        )
