"""What the sizes and budgets of some runs can identify, whatever their losses are."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from analysis.errors import NoLawError
from analysis.laws import Law

SPARE_RUNS = 2  # Beyond one for each constant, so that there is a misfit to measure.
MIN_LEVELS = 3
SAME_LEVEL = 0.01  # In logs.
MIN_SCATTER = 0.1  # Of ln tokens about a line in ln params.


def check(law: Law, runs: pd.DataFrame, unknowns: int) -> None:
    """Raise `NoLawError`, with the reason, unless the runs can identify the law."""
    if len(runs) < unknowns + SPARE_RUNS:
        which = "runs that no smaller one beats" if len(law.inputs) == 1 else "finished runs"
        raise NoLawError(
            f"The {law.name} law needs {unknowns + SPARE_RUNS} {which}, and has {len(runs)}."
        )
    if "U" in law.inputs and passes(runs) == 1:
        raise NoLawError(
            f"The {law.name} law needs a unique_tokens column, and runs with more tokens than that."
        )
    for column, words in (("params", "model sizes"), ("tokens", "token budgets")):
        if column in law.columns and (count := levels(runs[column]).max() + 1) < MIN_LEVELS:
            raise NoLawError(f"The {law.name} law needs {MIN_LEVELS} {words}, and has {count}.")
    if len(law.inputs) > 1 and line(runs):
        instead = ", or fit --law compute-floor" if in_step(runs) else ""
        raise NoLawError(
            "Tokens move in step with parameters, so their effects cannot be told apart. Train "
            f"some size on several budgets{instead}."
        )


def levels(values: ArrayLike) -> NDArray[np.intp]:
    """Number the distinct values from 0 up, taking those that nearly agree as one."""
    logs = np.log(np.asarray(values, float))
    ordered, firsts = np.sort(logs), [logs.min()]
    while (place := ordered.searchsorted(firsts[-1] + SAME_LEVEL)) < len(ordered):
        firsts.append(ordered[place])
    return np.searchsorted(firsts, logs, "right") - 1


def line(runs: pd.DataFrame) -> np.polynomial.Polynomial | None:
    """ln tokens as a function of ln params, if all the runs lie on one straight line."""
    if len(runs) < MIN_LEVELS or levels(runs["params"]).max() + 1 < MIN_LEVELS:
        return None
    n, d = np.log(runs[["params", "tokens"]].to_numpy(float)).T
    fitted = np.polynomial.Polynomial.fit(n, d, 1)
    return fitted if np.std(d - fitted(n)) < MIN_SCATTER else None


def in_step(runs: pd.DataFrame) -> bool:
    """Whether tokens rise along one line with parameters, which still shows a law in compute."""
    fitted = line(runs)
    return fitted is not None and bool(fitted.deriv()(0) > 0.1)


def passes(runs: pd.DataFrame) -> float:
    """The most times that a run goes through its text."""
    return float((runs["tokens"] / runs.get("unique_tokens", runs["tokens"])).max())


def frontier(runs: pd.DataFrame, column: str) -> pd.DataFrame:
    """The runs that no run with as little of `column` beats, in rising order."""
    ordered = runs.sort_values([column, "loss"])
    return ordered[ordered["loss"] == ordered["loss"].cummin()].drop_duplicates(column)
