"""Turns a table of runs into laws, forecasts, figures and a report. Needs no JAX."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from analysis.errors import NoLawError, TableError
from analysis.forecasting import Forecaster
from analysis.gains import compare_shots
from analysis.sheet import Source
from analysis.study import Study, forecast_caveats
from analysis.table import Table, read_planned, read_table
from analysis.verdicts import compare

__all__ = ["NoLawError", "Study", "TableError", "compare", "compare_shots", "fit", "forecast"]

log = logging.getLogger(__name__)


def fit(
    table: Source,
    law: str = "chinchilla",
    *,
    fix: Mapping[str, float] | None = None,
    columns: Mapping[str, str] | None = None,
    where: Sequence[str] = (),
    drop_highest: int = 0,
) -> Study:
    """Fit a law to a DataFrame, a CSV file or a sweep's folder.

    `columns` names the column of a role, as in `{"loss": "val_loss"}`. `where` selects rows, as in
    `["setup=tuned", "params>10M"]`. `fix` holds some of the law's constants.
    """
    return Study.of(_noted(read_table(table, columns, where, drop_highest)), law, fix)


def forecast(
    table: Source,
    *,
    params: ArrayLike | None = None,
    tokens: ArrayLike | None = None,
    flops: ArrayLike | None = None,
    runs: Source | None = None,
    columns: Mapping[str, str] | None = None,
    where: Sequence[str] = (),
    drop_highest: int = 0,
) -> pd.DataFrame:
    """Losses with 90% intervals: of `params` and `tokens`, of planned `runs`, or for `flops`.

    For `flops`, each row has the best size and tokens, with intervals of their own.
    """
    given = [x is not None for x in (params, tokens, flops, runs)]
    if given not in ([1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]):
        raise TableError("Ask with --params and --tokens, or with --flops, or with --runs.")
    if params is not None and tokens is not None:
        params, tokens = np.broadcast_arrays(np.atleast_1d(params), tokens)
        runs = pd.DataFrame({"params": params, "tokens": tokens})
    asked = np.asarray(flops) if runs is None else read_planned(runs)
    forecaster = Forecaster.fit(_noted(read_table(table, columns, where, drop_highest)).runs)
    answer = (
        forecaster.spend(asked) if isinstance(asked, np.ndarray) else forecaster.forecast(asked)
    )
    for caveat in forecast_caveats(forecaster, answer):
        log.warning(caveat)
    return answer.assign(method=str(forecaster))


def _noted(table: Table) -> Table:
    for note in table.notes:
        log.warning(note)
    return table
