"""How to split compute between size and tokens, by the three methods of Hoffmann et al. 2022."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.interpolate import Akima1DInterpolator

from analysis import design
from analysis.fitting import Fit, Sizes
from analysis.solver import Floats

MIN_SIZES = 3  # Different best sizes, to draw a line through.
SAME_BUDGET = 0.08  # The width of an IsoFLOP curve, in ln FLOPs.
MIN_CURVE = 3
GOLDEN = (5**0.5 - 1) / 2


class Allocation(NamedTuple):
    """The best size grows as FLOPs to the power `exponent`, and tokens take the rest."""

    method: str
    points: pd.DataFrame  # The best params and tokens at some flops.
    exponent: float
    interval: tuple[float, float] | None = None  # 95%


class IsoFlop(NamedTuple):
    flops: float
    runs: pd.DataFrame
    curve: pd.DataFrame  # Interpolated: params and loss.
    best: pd.Series | None  # None where the lowest loss is at an edge.


def best_size(loss: Callable[[Sizes], Floats], flops: ArrayLike) -> Floats:
    """The size with the lowest loss at each budget, by golden-section search in ln params."""
    product = np.asarray(flops, float) / 6

    def at(log_size: Floats) -> Floats:
        return loss({"params": np.exp(log_size), "tokens": product / np.exp(log_size)})

    low, high = np.zeros_like(product), np.log(product)
    for _ in range(32):
        left, right = high - GOLDEN * (high - low), low + GOLDEN * (high - low)
        falling = at(left) > at(right)
        low, high = np.where(falling, left, low), np.where(falling, high, right)
    return np.exp((low + high) / 2)


def parametric(fit: Fit) -> Allocation:
    flops = np.geomspace(fit.runs["flops"].min(), fit.runs["flops"].max(), 12)
    allocation = _allocation(f"the {fit.law.name} law", flops, best_size(fit.loss, flops))
    exponents = np.polyfit(np.log(flops), np.log(best_size(fit.resamples.loss, flops)).T, 1)[0]
    low, high = np.quantile(exponents, [0.025, 0.975]).tolist()
    return allocation._replace(interval=(low, high))


def envelope(runs: pd.DataFrame) -> Allocation | None:
    """The size whose curve is lowest at each budget, where a smaller and a larger one reach it."""
    flops = np.geomspace(runs["flops"].min(), runs["flops"].max(), 300)
    sizes, curves = [], []
    for _, rung in runs.groupby(design.levels(runs["params"])):
        curve = np.log(rung.groupby("flops")["loss"].min())
        sizes.append(rung["params"].median())
        curves.append(np.interp(np.log(flops), np.log(curve.index), curve, np.inf, np.inf))
    best, reached = np.argmin(curves, 0), np.isfinite(curves)
    inner = (best > reached.argmax(0)) & (best < len(sizes) - 1 - reached[::-1].argmax(0))
    if len(set(best[inner])) < MIN_SIZES:
        return None
    return _allocation("the envelope of curves", flops[inner], np.array(sizes)[best[inner]])


def isoflop(curves: list[IsoFlop]) -> Allocation | None:
    minima = [(curve.flops, curve.best["params"]) for curve in curves if curve.best is not None]
    return _allocation("IsoFLOP minima", *np.array(minima).T) if len(minima) >= MIN_SIZES else None


def isoflop_curves(runs: pd.DataFrame) -> list[IsoFlop]:
    """Loss against size at each budget that several sizes share, by rising budget."""
    curves = []
    for group in _budgets(runs):
        sizes = group.groupby(design.levels(group["params"]))[["params", "loss"]].median()
        if len(sizes) >= MIN_CURVE:
            x, y = np.log(sizes.to_numpy(float)).T
            grid = np.linspace(x[0], x[-1], 500)
            losses = np.exp(Akima1DInterpolator(x, y)(grid))
            curve = pd.DataFrame({"params": np.exp(grid), "loss": losses})
            best = curve.iloc[losses.argmin()] if y.min() < min(y[0], y[-1]) else None
            curves.append(IsoFlop(float(group["flops"].median()), group, curve, best))
    return sorted(curves, key=lambda curve: curve.flops)


def _budgets(runs: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Runs of nearly equal FLOPs, as the table counts them, the largest group first."""
    column = "budget" if "budget" in runs else "flops"
    runs = runs.sort_values(column)
    logs = np.log(runs[column].to_numpy(float))
    counts = logs.searchsorted(logs + SAME_BUDGET) - np.arange(len(logs))
    least = max(MIN_CURVE, counts.max() / 4)
    while counts.max() >= least:
        first = counts.argmax()
        near = abs(logs - logs[first] - SAME_BUDGET / 2) < 3 * SAME_BUDGET
        if 3 * counts[first] > near.sum():  # Otherwise they met by chance.
            yield runs.iloc[first : first + counts[first]]
        counts[near] = 0


def _allocation(method: str, flops: Floats, params: Floats) -> Allocation:
    points = pd.DataFrame({"flops": flops, "params": params, "tokens": flops / (6 * params)})
    return Allocation(method, points, float(np.polyfit(np.log(flops), np.log(params), 1)[0]))
