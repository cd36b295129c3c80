"""What a sweep's folder holds, and the law that it gives. Figures, report and summary read this."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from analysis import design, verdicts
from analysis.counts import format_count
from analysis.errors import TableError
from analysis.forecasting import Forecaster
from analysis.study import Study, compare
from analysis.table import read_table

FORMAT = 1  # Of a folder of results.
CURVE_COLUMNS = ("params", "tokens", "flops", "loss", "variant", "rung", "seed", "role", "branch")
EVEN = 0.005  # The most by which a well-tuned point is over its best loss.


@dataclass(frozen=True, eq=False)
class Sweep:
    about: dict[str, Any]  # The spec, the text and the versions.
    runs: pd.DataFrame
    curves: pd.DataFrame
    forecasts: pd.DataFrame  # Of each finished held-out point, with `measured` and the errors.
    showcase: list[dict[str, Any]]  # Of each rung: a continuation, and loss by position.
    tuning: pd.DataFrame  # Each trial at each point, with its `excess` over the best there.
    study: Study | None  # Of the first variant.
    contest: verdicts.Contest | None
    notes: list[str]  # Why there is no law, or what to know about it.

    @classmethod
    def read(cls, folder: Path | str) -> "Sweep":
        """A finished sweep, or what one that is under way has so far."""
        if not Path(folder, "sweep.json").is_file():
            raise TableError(f"{folder}: not the folder of a sweep. For a table, use fit --out.")
        try:
            return cls._read(Path(folder))
        except TableError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise TableError(
                f"{folder}: its tables are not as the sweep wrote them ({error!r:.100}). Run the "
                "sweep again, which writes them afresh."
            ) from error

    @classmethod
    def _read(cls, folder: Path) -> "Sweep":
        about, runs = _json(folder / "sweep.json"), _csv(folder / "runs.csv")
        if about["format"] > FORMAT:
            raise TableError(f"{folder}: written by a later scalelab. Upgrade to open it.")
        if runs.empty:
            raise TableError(f"{folder}: this sweep has no finished point.")
        baseline, several = runs["variant"].iloc[0], runs["variant"].nunique() > 1
        failed = runs[runs["status"] == "diverged"].groupby(["variant", "rung"], sort=False)
        notes = [
            f"Rung {rung}{f' of {variant}' * several} diverged at {len(points)} of its points, "
            "which are left out of the fit. Lower its learning_rate."
            for (variant, rung), points in failed
        ]
        contest = None
        if several and not about["one_law"]:
            notes.append(f"The law is that of {baseline}. Fit another with --where variant=NAME.")
            try:
                contest = verdicts.compare(folder)
            except TableError as error:
                notes.append(f"No verdict. {error}")
        try:
            study = _repeated(runs) if about["one_law"] else study_of(folder, baseline)
            notes += study.caveats
        except TableError as error:
            study = None
            notes.append(f"No law. {error}")
        forecasts = _forecasts(folder / "forecast.json", runs)
        if study and len(forecasts) < (runs["role"] == "held_out").sum():
            notes.append("Some held-out points trained when the ladder could not forecast them.")
        tuning = _tuning(folder / "tuning.csv")
        notes += [
            *_uneven(tuning),
            *(_overfitting(runs) if about["one_law"] else ()),
            *about["notes"],
        ]
        notes += [
            f"{x['name']}s from {format_count(x['tokens'])} tokens reach {x['loss']:.4f}."
            for x in _csv(folder / "marks.csv").to_dict("records")
        ]
        showcase = _json(folder / "showcase.json").get("rungs", [])
        curves = _csv(folder / "curves.csv").reindex(columns=CURVE_COLUMNS)
        curves = curves[curves["variant"] == baseline]
        return cls(about, runs, curves, forecasts, showcase, tuning, study, contest, notes)

    @property
    def forecaster(self) -> Forecaster | None:
        return self.study.forecaster if self.study else None

    @property
    def ladder(self) -> pd.DataFrame:
        return self._finished("ladder")

    @property
    def held_out(self) -> pd.DataFrame:
        return self._finished("held_out")

    def _finished(self, role: str) -> pd.DataFrame:
        runs = self.runs[self.runs["variant"] == self.runs["variant"].iloc[0]]
        return runs[(runs["role"] == role) & (runs["status"] == "ok")]


def study_of(folder: Path, variant: str) -> Study:
    """The Chinchilla law of a variant, or a law in compute where that is all it can show."""
    table = read_table(folder, where=[f"variant={variant}"])
    return Study.of(table, "compute-floor" if design.in_step(table.runs) else "chinchilla")


def _csv(path: Path) -> pd.DataFrame:
    texts = dict.fromkeys(["variant", "rung"], str)  # A variant can be called 1M, or None.
    if not path.exists():
        return pd.DataFrame()
    return pd.read_csv(path, dtype={"flops": float}, converters=texts)


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _repeated(runs: pd.DataFrame) -> Study:
    needed = runs[["params", "tokens", "loss", "unique_tokens", "seed", "role"]]
    table = needed.assign(rung=runs["rung"]).set_axis(runs.index + 2)  # The file's row numbers.
    return Study.of(read_table(table), "repeated")


def _overfitting(runs: pd.DataFrame) -> Iterator[str]:
    for (variant, rung), points in runs.groupby(["variant", "rung"], sort=False):
        losses = points.groupby("passes")["loss"].mean().dropna()
        if len(losses) and losses.iloc[-1] > losses.min():
            yield (
                f"Rung {rung} overfits {variant}: it is best at {losses.idxmin():.3g} passes, and "
                f"{losses.iloc[-1] / losses.min() - 1:.1%} worse at {losses.index[-1]:.3g}."
            )


def _tuning(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame()
    table = _csv(path).astype({"loss": float})
    best = table.groupby(["variant", "rung", "tokens"])["loss"].transform("min")
    return table.assign(excess=table["loss"] / best - 1)


def _uneven(tuning: pd.DataFrame) -> Iterator[str]:
    for _, rows in tuning[tuning["chosen"]].groupby("variant", sort=False) if len(tuning) else ():
        worst = rows.sort_values("excess").iloc[-1]
        if worst["excess"] > EVEN:
            yield (
                f"No one setting suits every point of {worst['variant']}: {worst['trial']} is "
                f"{worst['excess']:.1%} over the best for {worst['rung']} at "
                f"{format_count(worst['tokens'])} tokens. Unevenly tuned points bend a law."
            )


def _forecasts(path: Path, runs: pd.DataFrame) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame()
    measured = runs.loc[runs["role"] == "held_out", ["variant", "rung", "seed", "tokens", "loss"]]
    table = pd.DataFrame(_json(path)).astype({"flops": float})
    table = compare(table.merge(measured.rename(columns={"loss": "measured"})))
    return table.assign(naive_error=table["naive"] / table["measured"] - 1)
