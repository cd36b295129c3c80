"""All that a table says: a law with its intervals, the other laws, the best split, a backtest."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from analysis import allocation, design, noise
from analysis.errors import NoLawError, TableError
from analysis.fitting import Fit, fit_law
from analysis.forecasting import FRESH_PASSES, Forecaster
from analysis.laws import FLOOR, LAWS
from analysis.sheet import name_rows
from analysis.table import Table

FORMAT = 1
BACKTEST_REACHES = (10, 3, 1.5)  # The first that leaves enough runs is shown.
LOOSE = 2  # A constant is not identified if its interval reaches half or twice its value.
FAR = 1000  # Times the most compute. The intervals were tested up to a tenth of this.


@dataclass(frozen=True, eq=False)
class Study:
    table: Table
    fit: Fit

    @classmethod
    def of(
        cls, table: Table, law: str = "chinchilla", fixed: Mapping[str, float] | None = None
    ) -> "Study":
        if law.lower() not in LAWS:
            raise TableError(f"--law {law}: the laws are {', '.join(LAWS)}.")
        return cls(table, fit_law(LAWS[law.lower()], table.runs, fixed=fixed))

    @property
    def parameters(self) -> dict[str, float]:
        return self.fit.parameters

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return self.fit.intervals

    @property
    def objective(self) -> float:
        return self.fit.objective

    @property
    def residuals(self) -> pd.DataFrame:
        """The fitted runs, each with what the law predicts and ln(predicted / measured)."""
        runs = self.fit.runs[["params", "tokens", "flops", "loss"]]
        fit = self.fit
        return runs.assign(predicted=fit.loss(fit.runs), residual=fit.residuals(fit.runs))

    @cached_property
    def fits(self) -> dict[str, Fit]:
        """Every law that the table allows."""
        fits = {}
        for name, law in LAWS.items():
            with suppress(NoLawError):
                fits[name] = self.fit if law is self.fit.law else fit_law(law, self.table.runs)
        return fits

    @cached_property
    def isoflop_curves(self) -> list[allocation.IsoFlop]:
        return allocation.isoflop_curves(self.table.runs)

    @cached_property
    def allocations(self) -> dict[str, allocation.Allocation]:
        """The compute-optimal split, by each method that the table allows."""
        law = self.fit if len(self.fit.law.inputs) > 1 else self.fits.get("chinchilla")
        methods = {
            "envelope": allocation.envelope(self.table.runs),
            "isoflop": allocation.isoflop(self.isoflop_curves),
            "parametric": allocation.parametric(law) if law else None,
        }
        return {name: found for name, found in methods.items() if found}

    @cached_property
    def forecaster(self) -> Forecaster | None:
        with suppress(NoLawError):
            return Forecaster.fit(self.table.runs)
        return None

    @cached_property
    def budgets(self) -> pd.DataFrame:
        """The forecaster's best run for budgets from the table's least to `FAR` times its most."""
        if not self.forecaster:
            return pd.DataFrame()
        low, high = np.log10(self.table.runs["flops"].agg(["min", "max"]).to_numpy(float))
        tenths = np.arange(np.ceil(10 * low), np.floor(10 * (high + np.log10(FAR))) + 1)
        return self.forecaster.spend(10 ** (tenths / 10))

    @cached_property
    def backtest(self) -> pd.DataFrame:
        """The largest runs, as a forecaster that saw only the smaller ones would have had them."""
        for reach in BACKTEST_REACHES:
            with suppress(NoLawError):
                if self.forecaster and (test := self.forecaster.backtest("flops", reach)):
                    earlier, largest = test
                    table = compare(earlier.forecast(largest).assign(measured=largest["loss"]))
                    return table.assign(fitted_flops=earlier.runs["flops"].max())
        return pd.DataFrame()

    @cached_property
    def caveats(self) -> list[str]:
        """What the table leaves open, in plain words."""
        caveats = [*_loose_constants(self.fit), *_outliers(self.fit)]
        if edges := sum(curve.best is None for curve in self.isoflop_curves):
            caveats.append(
                f"{edges} of {len(self.isoflop_curves)} IsoFLOP curves are lowest at an edge, and "
                "give no minimum."
            )
        if (passes := design.passes(self.table.runs)) > 1 and "U" not in self.fit.law.inputs:
            caveats.append(
                f"Some runs repeat their text, in up to {passes:.3g} passes. The "
                f"{self.fit.law.name} law takes every token as new, and --law repeated does not."
            )
        return caveats + (forecast_caveats(self.forecaster) if self.forecaster else [])

    def to_dict(self) -> dict[str, Any]:
        """What `fit --json` prints."""
        return {
            "law": self.fit.law.name,
            "objective": self.objective,
            "parameters": self.parameters,
            "intervals": self.intervals,
            "formula": self.fit.law.formula,
            "runs": len(self.fit.runs),
            "notes": self.table.notes + self.caveats,
            "laws": {
                name: {"objective": f.objective, "parameters": f.parameters, "runs": len(f.runs)}
                for name, f in self.fits.items()
            },
            "optimal": {
                name: {"a": found.exponent, "b": 1 - found.exponent, "interval": found.interval}
                for name, found in self.allocations.items()
            },
            "forecast_method": str(self.forecaster) if self.forecaster else None,
            "backtest": records(self.backtest.reset_index(names="row")),
            "residuals": records(self.residuals.reset_index(names="row")),
            "format": FORMAT,
        }


def compare(forecasts: pd.DataFrame) -> pd.DataFrame:
    """Forecasts with a `measured` column, and now with how they did."""
    return forecasts.assign(
        error=forecasts["loss"] / forecasts["measured"] - 1,
        inside=forecasts["measured"].between(forecasts["low"], forecasts["high"]),
    )


def records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """Rows as JSON holds them, with None for NaN."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def forecast_caveats(forecaster: Forecaster, planned: pd.DataFrame | None = None) -> list[str]:
    caveats = []
    if len(forecaster.failed):
        rows = name_rows(forecaster.failed.index)
        caveats.append(f"Forecasts leave out {rows}, as too far from the other runs to be sound.")
    if forecaster.on_a_line:
        caveats.append(
            "Tokens move in step with parameters, so the best split is unknown. Forecasts keep "
            "the table's own."
        )
    if design.passes(forecaster.runs) > FRESH_PASSES:
        caveats.append("A planned run is taken to see no text twice, unless it has unique_tokens.")
    if forecaster.own_spread is None:
        caveats.append(
            "There are too few runs to calibrate forecasts on, so their intervals rest on how "
            "forecasts did on published tables."
        )
    if planned is not None and (distance := forecaster.distance(planned).max()) > np.log(FAR):
        caveats.append(
            f"This reaches {np.exp(distance):,.0f} times past the nearest run, which is further "
            "than the intervals were tested."
        )
    return caveats


def _loose_constants(fit: Fit) -> Iterator[str]:
    for name, kind in fit.problem.free.items():
        (low, high), value = fit.intervals[name], fit.parameters[name]
        at_bound = not kind.in_losses and not 1.01 * kind.low < value < kind.high / 1.01
        if kind is FLOOR and (low < value / LOOSE or value < 0.01 * fit.runs["loss"].min()):
            yield (
                f"The table does not identify the floor E, which could be {low:.2f} to {high:.2f}. "
                "The exponents move with it, so trust nearby forecasts more than the constants."
            )
        elif at_bound:
            yield f"The table does not identify {name}: the fit ran to its bound of {value:.3g}."
        elif not kind.in_losses and (low < value / LOOSE or high > value * LOOSE):
            yield (
                f"The table does not identify {name}: values from {low:.3g} to {high:.3g} fit "
                "almost equally well."
            )


def _outliers(fit: Fit) -> Iterator[str]:
    sizes = abs(fit.residuals(fit.runs))
    far = fit.runs.iloc[np.argsort(-sizes)[: (sizes > noise.outlier_limit(sizes)).sum()]]
    if len(far):
        yield (
            f"Outlying, and kept in the fit: {name_rows(far.index)}. The furthest has a loss of "
            f"{far['loss'].iloc[0]:.4g}, where the law has "
            f"{fit.loss(far)[0]:.4g}."
        )
