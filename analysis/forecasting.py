"""Forecasts of larger runs, with intervals from how such forecasts have really done.

A bootstrap would show only the noise, and most of a forecast's error is the law's own. So the width
comes from two backtests: one on the table's own largest runs, and one on published tables, which
`benchmarks.forecast` runs to choose `METHOD`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from analysis import design, noise
from analysis.allocation import best_size
from analysis.errors import NoLawError, TableError
from analysis.fitting import Fit, Sizes, fit_law
from analysis.laws import COUPLED, LAWS, REPEATED, TIED, Law
from analysis.solver import Floats

LEVEL = 0.9
MEDIAN_TO_LEVEL = 1.645 / 0.6745  # For the size of a normal error.
RESAMPLES = 250
# The table's own backtests fit the runs up to these fractions of its most compute and largest size.
CALIBRATION = {"flops": 3, "params": 1.25}
NEIGHBOURS = 5
FAILED = 0.2  # A run this far from an unweighted fit, in ln loss, has failed.
FRESH_PASSES = 4  # Up to here, repeated text is nearly as good as new (Muennighoff et al. 2023).
OFF_LINE = 0.25


class Method(NamedTuple):
    laws: Sequence[Law]  # The forecast is their geometric mean.
    weighting: float  # A run weighs as its FLOPs to this power.
    spread: float  # The half-width in ln loss, at no distance, that published tables need.


METHOD = Method((TIED, COUPLED), weighting=0.75, spread=0.0107)


@dataclass(frozen=True, eq=False)
class Forecaster:
    method: Method
    fits: list[Fit]
    runs: pd.DataFrame
    failed: pd.DataFrame  # Left out, since the weights could give one of them the whole fit.

    @classmethod
    def fit(cls, runs: pd.DataFrame, method: Method = METHOD) -> "Forecaster":
        laws = method.laws
        if design.in_step(runs):
            laws = [LAWS["compute-floor"]]
        elif design.passes(runs) > FRESH_PASSES:
            laws = [REPEATED]
        residuals = _fit_all(laws, runs, 0)[-1].residuals(runs)
        failed = abs(residuals) > max(FAILED, noise.outlier_limit(residuals))
        kept = runs[~failed]
        return cls(method, _fit_all(laws, kept, method.weighting), kept, runs[failed])

    def __str__(self) -> str:
        names = " and ".join(fit.law.name for fit in self.fits)
        laws = f"the mean of the {names} laws" if len(self.fits) > 1 else f"the {names} law"
        return f"{laws}, with runs weighted by FLOPs^{self.method.weighting:g}"

    @property
    def on_a_line(self) -> bool:
        """Whether the runs tell only of one way to split compute."""
        return len(self.fits[0].law.inputs) == 1

    def loss(self, sizes: Sizes) -> Floats:
        return np.exp(np.mean([np.log(fit.loss(sizes)) for fit in self.fits], 0))

    def residuals(self, runs: pd.DataFrame) -> Floats:
        return np.log(self.loss(runs) / runs["loss"].to_numpy(float))

    def distance(self, planned: pd.DataFrame) -> Floats:
        """|Δ ln params| + |Δ ln tokens| to the nearest run: 2.3 for ten times its compute."""
        return KDTree(_logs(self.runs)).query(_logs(planned), p=1)[0]

    def widening(self, planned: pd.DataFrame) -> Floats:
        """An error in an exponent grows in step with the distance."""
        return 1 + self.distance(planned)

    def forecast(self, planned: pd.DataFrame) -> pd.DataFrame:
        """The loss of each row's `params` and `tokens`, with a 90% interval."""
        table = planned[["params", "tokens"]].astype(float)
        table["flops"] = 6 * table["params"] * table["tokens"]
        if self.on_a_line and (line := design.line(self.runs)):
            n, d = _logs(planned).T
            if abs(d - line(n)).max() > OFF_LINE:
                raise NoLawError(
                    "Tokens move in step with parameters in this table, so it forecasts only runs "
                    "that keep that step. Ask with --flops, or train some size on several budgets."
                )
        count = min(NEIGHBOURS, len(self.runs))
        nearest = KDTree(_logs(self.runs)).query(_logs(planned), count, p=1)[1]
        misfit = np.sqrt(np.mean(self.residuals(self.runs)[nearest] ** 2, 1))
        calibrated = np.hypot(self.spread * self.widening(planned), misfit)
        factor = np.exp(np.maximum(calibrated, self._noise(planned)))
        loss = self.loss(planned)
        return table.assign(loss=loss, low=loss / factor, high=loss * factor)

    def spend(self, flops: ArrayLike) -> pd.DataFrame:
        """The best size and tokens for each budget, and their loss, all with 90% intervals."""
        flops = np.atleast_1d(np.asarray(flops, float))
        if not (np.isfinite(flops) & (flops >= 6)).all():
            raise TableError("A budget must be a positive number of FLOPs, such as 1e21.")
        if self.on_a_line and (line := design.line(self.runs)):
            params = np.exp((np.log(flops / 6) - line(0)) / (1 + line.deriv()(0)))
            low = high = np.full(len(flops), np.nan)
        else:
            params = best_size(self.loss, flops)
            # Pooled over the laws, with and without weights, to hold their disagreement too.
            fits = [fit.resample(RESAMPLES) for fit in (*self.fits, *self._unweighted)]
            sizes = np.concatenate([best_size(fit.loss, flops) for fit in fits])
            low, high = np.quantile(sizes, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], 0)
            low, high = np.minimum(low, params), np.maximum(high, params)
        best = self.forecast(pd.DataFrame({"params": params, "tokens": flops / (6 * params)}))
        tokens = {"tokens_low": flops / (6 * high), "tokens_high": flops / (6 * low)}
        return best.assign(flops=flops, params_low=low, params_high=high, **tokens)

    def backtest(self, column: str, reach: float) -> tuple["Forecaster", pd.DataFrame] | None:
        """A forecaster of the runs with up to 1 / `reach` of a column's most, and the others."""
        small = self.runs[column] <= self.runs[column].max() / reach
        with suppress(NoLawError):
            earlier = Forecaster.fit(self.runs[small], self.method)
            if earlier.on_a_line == self.on_a_line:
                return earlier, self.runs[~small]
        return None

    @cached_property
    def own_spread(self) -> float | None:
        """What the table's own backtests needed, if it has the runs for any."""
        tests = filter(None, (self.backtest(*cut) for cut in CALIBRATION.items()))
        errors = [abs(earlier.residuals(runs)) / earlier.widening(runs) for earlier, runs in tests]
        return float(np.quantile(np.concatenate(errors), LEVEL)) if errors else None

    @property
    def spread(self) -> float:
        """What published tables needed, moved halfway (in logs) up to what this one did.

        A table's own backtests have few runs, so a small error may be luck. They also fit less than
        the forecast does, so a large one overstates.
        """
        return float(np.sqrt(self.method.spread * max(self.method.spread, self.own_spread or 0)))

    def _noise(self, planned: pd.DataFrame) -> Floats:
        """The half-width that noise alone would give: that of a new run, and that of the fit."""
        # A fit passes through a run for each constant, and a weighted fit takes the largest.
        plain = self._unweighted[-1]
        residuals = np.sort(abs(plain.residuals(self.runs)))[len(plain.x) :]
        scatter = MEDIAN_TO_LEVEL * np.median(residuals)
        problem = self.fits[0].problem
        leverage = len(problem.free) * np.mean(problem.weights**2) / len(problem.weights)
        return scatter * np.sqrt(1 + leverage * self.widening(planned) ** 2)

    @cached_property
    def _unweighted(self) -> list[Fit]:
        return [fit_law(fit.law, self.runs) for fit in self.fits]


def naive_forecast(runs: pd.DataFrame, params: float, tokens: float) -> float:
    """Extend a straight line on log-log axes, through the runs of the same budget.

    Where fewer than two sizes have that budget, the line is a plane through all the runs.
    """
    same = runs[runs["tokens"] == tokens]
    rows = same if same["params"].nunique() > 1 else runs
    logs = np.log(rows[["params", "tokens", "loss"]].to_numpy(float))
    centre = logs.mean(0)
    slopes = np.linalg.lstsq(logs[:, :2] - centre[:2], logs[:, 2] - centre[2], rcond=1e-3)[0]
    return float(np.exp(centre[2] + (np.log([params, tokens]) - centre[:2]) @ slopes))


def _fit_all(laws: Sequence[Law], runs: pd.DataFrame, weighting: float) -> list[Fit]:
    """The first law must fit. The others join it if there are the runs for them."""
    fits = [fit_law(laws[0], runs, weighting)]
    for law in laws[1:]:
        with suppress(NoLawError):
            fits.append(fit_law(law, runs, weighting))
    return fits


def _logs(runs: pd.DataFrame) -> Floats:
    return np.log(runs[["params", "tokens"]].to_numpy(float))
