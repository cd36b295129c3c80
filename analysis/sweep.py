"""What a sweep's folder holds, and the law that it gives. Figures, report and summary read this."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.forecast import Forecaster
from analysis.laws import NoLawError


@dataclass(frozen=True, eq=False)
class Sweep:
    about: dict[str, Any]  # The spec, the text and the versions.
    runs: pd.DataFrame
    curves: pd.DataFrame
    forecasts: pd.DataFrame  # Each held-out forecast, with `measured` and the errors beside it.
    forecaster: Forecaster | None
    notes: list[str]  # Why there is no law, or what to know about it.

    @classmethod
    def read(cls, folder: Path | str) -> "Sweep":
        folder = Path(folder)
        runs = read_runs(folder)
        notes = [
            f"Rung {rung} diverged at {len(points)} of its budgets, which are left out of the fit. "
            "Lower its learning_rate."
            for rung, points in runs[runs["status"] == "diverged"].groupby("rung", sort=False)
        ]
        try:
            forecaster = Forecaster.fit(fitted(runs))
            notes += forecaster.caveats()
        except NoLawError as error:
            forecaster = None
            notes.append(f"No law. {error}")
        if (runs["passes"] > 1).any():
            notes.append(
                f"Some points repeat the text, in up to {runs['passes'].max():.2f} passes. "
                "The law takes every token as new."
            )
        forecasts = _forecasts(folder / "forecast.json", runs)
        if forecaster and len(forecasts) < (runs["role"] == "held_out").sum():
            notes.append(
                "Held-out points that were trained before there was a law get no forecast."
            )
        about = json.loads((folder / "sweep.json").read_bytes())
        return cls(about, runs, pd.read_csv(folder / "curves.csv"), forecasts, forecaster, notes)

    @property
    def ladder(self) -> pd.DataFrame:
        return fitted(self.runs)

    @property
    def held_out(self) -> pd.DataFrame:
        return self.runs[(self.runs["role"] == "held_out") & (self.runs["status"] == "ok")]


def read_runs(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "runs.csv", dtype={"flops": float}, float_precision="round_trip")


def fitted(runs: pd.DataFrame) -> pd.DataFrame:
    """The rows that a law may see."""
    return runs[(runs["role"] == "ladder") & (runs["status"] == "ok")]


def _forecasts(path: Path, runs: pd.DataFrame) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame()
    measured = runs.loc[runs["role"] == "held_out", ["rung", "tokens", "loss"]]
    table = pd.DataFrame(json.loads(path.read_bytes())).astype({"flops": float})
    table = table.merge(measured.rename(columns={"loss": "measured"}), how="left")
    return table.assign(
        error=table["loss"] / table["measured"] - 1,
        naive_error=table["naive"] / table["measured"] - 1,
        inside=table["measured"].between(table["low"], table["high"]),
    )
