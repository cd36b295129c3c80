"""The published tables of runs, in the folder that SCALELAB_REFERENCE names."""

import os
from pathlib import Path

import pandas as pd

from analysis.table import read_table


def runs(name: str, *where: str, drop_highest: int = 0) -> pd.DataFrame:
    path = Path(os.environ["SCALELAB_REFERENCE"], "runs", f"{name}.csv")
    return read_table(path, where=where, drop_highest=drop_highest).runs


def backtest_tables() -> dict[str, pd.DataFrame]:
    whole = ("overtraining-redpajama", "overtraining-c4", "gemstones-cooled", "olmo-ladder")
    return {
        "chinchilla": runs("chinchilla", drop_highest=5),
        **{name: runs(name) for name in whole},
        "isoflop-refinedweb": runs("isoflop-refinedweb", "setup=tuned"),
    }
