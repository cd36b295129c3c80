"""Fits a law to runs, by the summed Huber loss of ln(predicted / measured)."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from analysis import design, noise, solver
from analysis.errors import TableError
from analysis.laws import Law
from analysis.solver import Floats

Sizes = pd.DataFrame | Mapping[str, ArrayLike]  # Has params and tokens, or what else a law takes.


class Problem:
    """A law and its runs, as the solver sees them. The unknowns are logs of the constants."""

    def __init__(
        self, law: Law, runs: pd.DataFrame, weighting: float, fixed: Mapping[str, float]
    ) -> None:
        self.law, self.runs, self.fixed = law, runs, fixed
        self.free = {name: kind for name, kind in law.constants.items() if name not in fixed}
        design.check(law, runs, len(self.free))
        self.inputs = _inputs(law, runs)
        self.centres = dict(zip(law.inputs, np.exp(np.log(self.inputs).mean(1)), strict=True))
        self.targets = np.log(runs["loss"].to_numpy(float))
        self.weights = runs["flops"].to_numpy(float) ** weighting
        self.weights /= self.weights.mean()

        kinds = self.free.values()
        units = self.targets.min() * np.array([kind.in_losses for kind in kinds])
        self.bounds = tuple(np.log([(kind.low, kind.high) for kind in kinds]).T + units)
        self.starts = np.log(list(itertools.product(*(kind.starts for kind in kinds)))) + units

    def constants(self, x: Floats) -> dict[str, Any]:
        """Each with a last axis of one, which meets that of the runs."""
        values: dict[str, Any] = {n: np.exp(x[..., i, None]) for i, n in enumerate(self.free)}
        values |= self.fixed
        for name, kind in self.free.items():
            if kind.term:
                values[name] = values[name] * self.centres[kind.term[0]] ** values[kind.term[1]]
        return {name: values[name] for name in self.law.constants}

    def predict(self, x: Floats) -> Floats:
        return np.log(self.law.function(*self.inputs, **self.constants(x)))


@dataclass(frozen=True, eq=False)
class Fit:
    problem: Problem
    x: Floats  # The solver's unknowns: one row of them, or a row for each resample.

    @property
    def law(self) -> Law:
        return self.problem.law

    @property
    def runs(self) -> pd.DataFrame:
        return self.problem.runs

    @property
    def parameters(self) -> dict[str, float]:
        return {name: np.asarray(x).item() for name, x in self.problem.constants(self.x).items()}

    @property
    def objective(self) -> float:
        return float(self.problem.weights @ solver.huber(self.residuals(self.runs)))

    def loss(self, sizes: Sizes) -> Floats:
        """The prediction behind every figure, residual and forecast."""
        return self.law.function(*_inputs(self.law, sizes), **self.problem.constants(self.x))

    def residuals(self, runs: pd.DataFrame) -> Floats:
        """ln(predicted / measured) of each run."""
        return np.log(self.loss(runs) / runs["loss"].to_numpy(float))

    @cached_property
    def resamples(self) -> "Fit":
        return self.resample(2000)

    def resample(self, count: int) -> "Fit":
        """Fits to other tables that these runs might have been: fewer, if there are many runs."""
        count = int(count * np.clip(1000 / len(self.runs), 0.1, 1))
        problem = self.problem
        predicted = problem.predict(self.x)
        slopes = solver.jacobian(problem.predict, self.x, predicted)
        targets, counts = noise.resample(self.runs, predicted, slopes, count)
        weights = counts * problem.weights
        x, _ = solver.solve(problem.predict, self.x[None], targets, weights, problem.bounds, 1e-6)
        return replace(self, x=x)

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% interval of each constant."""
        samples, intervals = self.problem.constants(self.resamples.x), {}
        for name, value in self.parameters.items():
            low, high = np.quantile(samples[name], [0.025, 0.975]).tolist()
            intervals[name] = min(low, value), max(high, value)
        return intervals

    def __str__(self) -> str:
        values = {name: f"{value:.4g}" for name, value in self.parameters.items()}
        formula = re.sub(r"\w+", lambda word: values.get(word[0], word[0]), self.law.formula)
        return f"L({', '.join(self.law.inputs)}) = {formula}"


def fit_law(
    law: Law, runs: pd.DataFrame, weighting: float = 0, fixed: Mapping[str, float] | None = None
) -> Fit:
    """The best fit from every start, with each run weighted by its FLOPs to the power `weighting`.

    A law in one input describes the best that it can buy, so it is fitted to that frontier.
    """
    fixed = fixed or {}
    if not set(fixed) < set(law.constants) or not all(0 <= x < np.inf for x in fixed.values()):
        raise TableError(f"Fix some, but not all, of {', '.join(law.constants)}, at 0 or more.")
    if len(law.inputs) == 1:
        runs = design.frontier(runs, law.columns[0])
    problem = Problem(law, runs, weighting, fixed)
    x, objectives = solver.solve(
        problem.predict, problem.starts, problem.targets, problem.weights, problem.bounds
    )
    if np.isinf(objectives.min()):
        raise TableError(f"The {law.name} law gives no finite loss with these constants.")
    return Fit(problem, x[objectives.argmin()])


def _inputs(law: Law, sizes: Sizes) -> list[Floats]:
    def column(name: str) -> Floats:
        if name in sizes:
            return np.asarray(sizes[name], float)
        return 6 * column("params") * column("tokens") if name == "flops" else column("tokens")

    return [column(name) for name in law.columns]
