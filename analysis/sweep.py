"""What a sweep's folder holds, and the law that it gives. Figures, report and summary read this."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from analysis import design
from analysis.errors import TableError
from analysis.forecasting import Forecaster
from analysis.study import Study, compare
from analysis.table import read_table


@dataclass(frozen=True, eq=False)
class Sweep:
    about: dict[str, Any]  # The spec, the text and the versions.
    runs: pd.DataFrame
    curves: pd.DataFrame
    forecasts: pd.DataFrame  # Each held-out forecast, with `measured` and the errors beside it.
    showcase: list[dict[str, Any]]  # Of each rung: a continuation, and loss by position.
    study: Study | None
    notes: list[str]  # Why there is no law, or what to know about it.

    @classmethod
    def read(cls, folder: Path | str) -> "Sweep":
        folder = Path(folder)
        runs = pd.read_csv(folder / "runs.csv", dtype={"flops": float})
        notes = [
            f"Rung {rung} diverged at {len(points)} of its budgets, which are left out of the fit. "
            "Lower its learning_rate."
            for rung, points in runs[runs["status"] == "diverged"].groupby("rung", sort=False)
        ]
        try:
            study = study_of(folder)
            notes += study.caveats
        except TableError as error:
            study = None
            notes.append(f"No law. {error}")
        forecasts = _forecasts(folder / "forecast.json", runs)
        if study and len(forecasts) < (runs["role"] == "held_out").sum():
            notes.append("Some held-out points trained when the ladder could not forecast them.")
        about = json.loads((folder / "sweep.json").read_bytes())
        notes += about["notes"]
        showcase = json.loads((folder / "showcase.json").read_bytes())["rungs"]
        curves = pd.read_csv(folder / "curves.csv")
        return cls(about, runs, curves, forecasts, showcase, study, notes)

    @property
    def forecaster(self) -> Forecaster | None:
        return self.study.forecaster if self.study else None

    @property
    def ladder(self) -> pd.DataFrame:
        return self.runs[(self.runs["role"] == "ladder") & (self.runs["status"] == "ok")]

    @property
    def held_out(self) -> pd.DataFrame:
        return self.runs[(self.runs["role"] == "held_out") & (self.runs["status"] == "ok")]


def study_of(folder: Path) -> Study:
    """The Chinchilla law of a sweep's ladder, or a law in compute where that is all it can show."""
    table = read_table(folder)
    return Study.of(table, "compute-floor" if design.in_step(table.runs) else "chinchilla")


def _forecasts(path: Path, runs: pd.DataFrame) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame()
    measured = runs.loc[runs["role"] == "held_out", ["rung", "tokens", "loss"]]
    table = pd.DataFrame(json.loads(path.read_bytes())).astype({"flops": float})
    table = compare(table.merge(measured.rename(columns={"loss": "measured"}), how="left"))
    return table.assign(naive_error=table["naive"] / table["measured"] - 1)
