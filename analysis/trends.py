"""Does the gain from examples grow with size? Its slope against log size, with an interval."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.intervals import Noise, half_width
from analysis.scores import RUN

LEVEL = 0.95
LEAST_TASKS = 3


class Trend(NamedTuple):
    """Of accuracy gained, for each tenfold growth in parameters."""

    slope: float = math.nan
    low: float = math.nan
    high: float = math.nan
    basis: str = ""  # Where the interval comes from.

    @property
    def word(self) -> str:
        return "grows" if self.low > 0 else "shrinks" if self.high < 0 else "cannot tell"

    def __str__(self) -> str:
        if math.isnan(self.slope):
            return "The data cannot tell: it takes two sizes, each with and without examples."
        slope = f"{100 * self.slope:+.1f} points for each tenfold growth in parameters"
        if not self.basis:
            return f"The data cannot tell. The gain changes by {slope}, and its noise is unknown."
        interval = (
            f"95% interval {100 * self.low:+.1f} to {100 * self.high:+.1f}, from {self.basis}"
        )
        answers = {
            "grows": "Yes.",
            "shrinks": "No, it shrinks.",
            "cannot tell": "The data cannot tell.",
        }
        return f"{answers[self.word]} The gain changes by {slope} ({interval})."


def trend(gains: pd.DataFrame, items: pd.DataFrame | None) -> Trend:
    """Of the mean over some tasks. `gains` is by run and task, and `items` by item too."""
    sizes = np.log10(gains["params"].drop_duplicates())
    if len(sizes) < 2:
        return Trend()
    # The least-squares slope is a weighted sum of the runs' gains, and so of each item's.
    levers = (np.log10(gains["params"]) - sizes.mean()) / (sizes.var(ddof=0) * len(sizes))
    tasks = gains["task"].nunique()
    weights = levers / gains.groupby(["task", "params"])["gain"].transform("size") / tasks
    gains = gains.assign(weight=weights, part=weights * gains["gain"], lever=levers)
    slope, by_task = float(gains["part"].sum()), tasks * gains.groupby("task")["part"].sum()

    noises = []
    if items is not None:
        noises = _of_items(items.merge(gains[[*RUN, "task", "weight"]])) + _of_seeds(gains)
    elif tasks >= LEAST_TASKS:
        noises = [Noise("the spread across tasks", by_task.var() / tasks, tasks - 1)]
    elif gains["variance"].notna().all():
        variance = (weights**2 * gains["variance"]).sum()
        noises = [Noise("the scores' standard errors", variance, math.inf), *_of_seeds(gains)]
    if not noises or not sum(noise.variance for noise in noises) > 0:
        return Trend(slope)
    half = half_width(noises, LEVEL)
    basis = " and ".join(dict.fromkeys(noise.source for noise in noises))
    return Trend(slope, slope - half, slope + half, basis)


def _of_items(items: pd.DataFrame) -> list[Noise]:
    """Items that had the same examples count as one cluster."""
    noises = []
    for _, task in items.assign(part=items["weight"] * items["gain"]).groupby("task"):
        parts = task.groupby(["draw", "item"])["part"].sum()
        draws = (parts - parts.mean()).groupby("draw").sum()
        if len(draws) < 2:
            return [Noise("", math.nan, 1)]
        # One more flipped answer, so that a few items that all agree do not look certain.
        squares = (draws**2).sum() * len(draws) / (len(draws) - 1) + (task["weight"] ** 2).max()
        noises.append(Noise("paired items", squares / len(parts) ** 2, len(draws) - 1))
    return noises


def _of_seeds(gains: pd.DataFrame) -> list[Noise]:
    runs = gains.groupby(["params", "lever", *RUN], as_index=False)["gain"].mean()
    return [
        Noise("seeds", (size["lever"] * size["gain"]).var() / len(size), len(size) - 1)
        for _, size in runs.groupby("params")
        if len(size) > 1
    ]
