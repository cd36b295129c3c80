"""Forecasts of larger runs, with intervals from how the law does on the table's own largest.

A bootstrap would show only the noise, and most of a forecast's error is the law's own.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.laws import Chinchilla, Floats, NoLawError, fit_chinchilla

METHOD = "the Chinchilla law, with points weighted by √compute"
LEVEL = 0.9
BACKTESTS = 3  # Leave out the largest size, then the largest two, and so on.
MIN_SPREAD = 0.01  # A short ladder can pass its few backtests by luck.


@dataclass(frozen=True, eq=False)
class Forecaster:
    runs: pd.DataFrame
    law: Chinchilla
    spread: float  # The interval's half-width in ln loss, at the edge of the runs.
    backtested: bool

    @classmethod
    def fit(cls, runs: pd.DataFrame) -> "Forecaster":
        law = fit_chinchilla(runs, _weights(runs))
        errors = []
        for size in np.unique(runs["params"])[-BACKTESTS:]:
            smaller, larger = runs[runs["params"] < size], runs[runs["params"] >= size]
            with suppress(NoLawError):
                earlier = fit_chinchilla(smaller, _weights(smaller))
                errors.append(earlier.residuals(larger) / _widening(smaller, larger))
        samples = [law.residuals(runs), *([np.concatenate(errors)] if errors else [])]
        spreads = [float(np.quantile(abs(sample), LEVEL, method="higher")) for sample in samples]
        return cls(runs, law, max(MIN_SPREAD, *spreads), bool(errors))

    def forecast(self, planned: pd.DataFrame) -> pd.DataFrame:
        """The loss of each row's `params` and `tokens`, with a 90% interval."""
        loss = self.law.loss(planned["params"], planned["tokens"])
        factor = np.exp(self.spread * _widening(self.runs, planned))
        return planned.assign(loss=loss, low=loss / factor, high=loss * factor)

    def caveats(self) -> list[str]:
        """What the runs leave open, in plain words."""
        notes, weights = [], _weights(self.runs)
        lowered = fit_chinchilla(self.runs, weights, max_floor=self.law.E / 2)
        if lowered.objective(self.runs, weights) < 1.25 * self.law.objective(self.runs, weights):
            notes.append(
                "The floor E is barely identified: half of it fits nearly as well, and the "
                "exponents move with it. Trust nearby forecasts more than the constants."
            )
        if not self.backtested:
            notes.append("There are too few sizes for a backtest, so the interval is unchecked.")
        return notes


def naive_forecast(runs: pd.DataFrame, params: float, tokens: float) -> float:
    """Extend a straight line on log-log axes, through the runs of the same budget.

    Where fewer than two sizes have that budget, the line is a plane through all the runs.
    """
    same = runs[runs["tokens"] == tokens]
    rows = same if same["params"].nunique() > 1 else runs
    logs = np.log(rows[["params", "tokens", "loss"]].to_numpy(float) / [params, tokens, 1])
    design = np.column_stack([np.ones(len(logs)), logs[:, :2]])
    return float(np.exp(np.linalg.lstsq(design, logs[:, 2])[0][0]))


def _weights(runs: pd.DataFrame) -> Floats:
    """The largest runs say most about still larger ones."""
    return np.sqrt(runs["flops"].to_numpy(float))


def _widening(fitted: pd.DataFrame, planned: pd.DataFrame) -> Floats:
    """Error grows like a random walk, with the log distance from the fitted sizes and budgets."""
    known, asked = (np.log(t[["params", "tokens"]].to_numpy(float)) for t in (fitted, planned))
    return np.sqrt(1 + abs(asked - asked.clip(known.min(0), known.max(0))).sum(1))
