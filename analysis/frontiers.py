"""What a variant must spend to reach a loss, and how well that is known.

Each seed's frontier gets a curve, loss = E + A / costᵅ. The spread of the seeds' curves gives the
noise. With one seed, the scatter of its points about its curve has to stand in for that.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import exprel

from analysis import design
from analysis.intervals import Noise
from analysis.solver import Floats
from analysis.variant_table import POINT

LEAST_POINTS = 3
LEAST_KEPT = 6  # Of a grid. With fewer, one point more or less can turn a verdict.
MOST_WASTE = 1.1  # Times the compute at which its neighbours reach the loss of a run.
EXPONENTS = np.linspace(-0.3, 1.5, 361)  # Under 0, the curve bends the other way.


class Curve(NamedTuple):
    points: pd.DataFrame  # The frontier that it is fitted to.
    centre: float  # Of ln cost.
    level: float  # The loss there, and its slope.
    slope: float
    exponent: float

    @classmethod
    def fit(cls, points: pd.DataFrame) -> "Curve":
        costs, losses = np.log(points["cost"].to_numpy(float)), points["loss"].to_numpy(float)
        exponents = EXPONENTS if len(points) > LEAST_POINTS else np.array([0.1])
        shapes = _shape(costs - costs.mean(), exponents[:, None])
        terms = np.stack([np.ones_like(shapes), shapes], -1) / losses[:, None]
        solutions = np.linalg.pinv(terms).sum(-1)
        best = np.square((terms @ solutions[..., None])[..., 0] - 1).sum(1).argmin()
        level, slope = solutions[best]
        return cls(points, costs.mean(), level, slope, exponents[best])

    @property
    def free(self) -> int:
        return 2 + (len(self.points) > LEAST_POINTS)

    @property
    def misfit(self) -> Floats:
        return self.loss(self.points["cost"].to_numpy(float)) / self.points["loss"].to_numpy() - 1

    def loss(self, costs: Floats) -> Floats:
        return self.level + self.slope * _shape(np.log(costs) - self.centre, self.exponent)

    def log_cost(self, losses: Floats) -> Floats:
        shape = (losses - self.level) / self.slope
        exponent = self.exponent or 1e-9
        return self.centre - np.log1p(-exponent * shape) / exponent

    def sensitivity(self, losses: Floats) -> Floats:
        """How ln cost at each loss moves with a relative error in each of its points."""

        def slopes(logs: Floats) -> Floats:
            shape, nudged = (_shape(logs - self.centre, self.exponent + x) for x in (0, 1e-6))
            return np.stack([np.ones_like(logs), shape, (nudged - shape) / 1e-6][: self.free], -1)

        logs, points = self.log_cost(losses), self.points
        fitted = (
            slopes(np.log(points["cost"].to_numpy(float))) / points["loss"].to_numpy(float)[:, None]
        )
        fall = self.slope * np.exp(-self.exponent * (logs - self.centre))
        return slopes(logs) @ np.linalg.pinv(fitted) / fall[:, None]


@dataclass(frozen=True, eq=False)
class Frontier:
    curves: list[Curve]  # One for each seed.

    @classmethod
    def of(cls, runs: pd.DataFrame) -> "Frontier | None":
        """None if the runs are too few."""
        points = [_efficient(seed) for seed in _seeds(runs)]
        points = [each for each in points if design.levels(each["cost"]).max() + 1 >= LEAST_POINTS]
        return cls([*map(Curve.fit, points)]) if points else None

    @property
    def losses(self) -> tuple[float, float]:
        """The range that every seed's curve covers."""
        ends = np.array([x.loss(x.points["cost"].to_numpy(float)[[-1, 0]]) for x in self.curves])
        return ends[:, 0].max(), ends[:, 1].min()

    def log_cost(self, losses: Floats) -> Floats:
        return np.mean([curve.log_cost(losses) for curve in self.curves], 0)

    def noises(self, losses: Floats, weights: Floats, shift: float) -> list[Noise]:
        """Of a weighted sum of `log_cost`, beside a frontier that is `shift` away in ln cost."""
        count, first = len(self.curves), self.curves[0]
        freedom = len(first.points) - first.free
        gain = np.square(weights @ first.sensitivity(losses)).sum() / freedom
        if count == 1:
            return [Noise("the scatter of points", gain * np.square(first.misfit).sum(), freedom)]
        spread = np.var([weights @ curve.log_cost(losses) for curve in self.curves], ddof=1)
        # Misfit that every seed has is no noise. It cancels between two frontiers of one design,
        # unless the shift sets other points side by side.
        spacing = np.ptp(np.log(first.points["cost"].to_numpy(float))) / (len(first.points) - 1)
        bias = gain * self._common_misfit * min(1, abs(shift) / spacing) ** 2
        return [Noise("seeds", float(spread) / count, count - 1), Noise("seeds", bias, freedom)]

    @cached_property
    def _common_misfit(self) -> float:
        """Its sum of squares over the points."""
        misfits = pd.concat([x.points[POINT].assign(misfit=x.misfit) for x in self.curves])
        by_point = misfits.groupby(POINT)["misfit"]
        return max(0.0, (by_point.mean() ** 2 - by_point.var() / by_point.size()).sum())


def _shape(logs: Floats, exponent: Floats | float) -> Floats:
    """(1 − cost^−α) / α, which at α = 0 is ln cost."""
    return logs * exprel(-exponent * logs)


def _efficient(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that no cheaper one beats, less those of a grid that split their compute badly."""
    points = design.frontier(runs, "cost")
    if len(points) <= LEAST_KEPT or min(runs[key].nunique() for key in POINT) in (
        1,
        len(runs),
    ):
        return points
    costs, losses = np.log(points[["cost", "loss"]].to_numpy(float)).T
    hull = [0]
    while (last := hull[-1]) < len(points) - 1:  # The lower convex one.
        slopes = (losses[last + 1 :] - losses[last]) / (costs[last + 1 :] - costs[last])
        hull.append(last + 1 + int(slopes.argmin()))
    waste = costs - np.interp(-losses, -losses[hull], costs[hull])
    return points[waste <= max(np.log(MOST_WASTE), np.sort(waste)[LEAST_KEPT - 1])]


def _seeds(runs: pd.DataFrame) -> list[pd.DataFrame]:
    """The runs of each seed, if each has most of the points. Otherwise their means, as one."""
    runs = runs.sort_values("seed", kind="stable")
    by_point = runs.groupby(POINT, as_index=False)
    for labels in (runs["seed"], by_point.cumcount()):
        seeds = [seed for _, seed in runs.groupby(labels)]
        whole = all(len(seed) >= 0.75 * by_point.ngroups for seed in seeds)
        if whole and not any(seed.duplicated(POINT).any() for seed in seeds):
            return seeds
    return [by_point[["cost", "loss"]].mean()]
