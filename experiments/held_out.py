"""The forecast of each held-out point: made once, before it trains, and kept beside it."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any

import pandas as pd

from analysis.counts import format_count
from analysis.errors import TableError
from analysis.forecasting import Forecaster, naive_forecast
from analysis.sweep import study_of
from experiments.work import Plan, Point
from lab import files

log = logging.getLogger(__name__)


def forecast(plan: Plan) -> None:
    """Store a forecast beside each held-out point that has neither a forecast nor a result."""
    points = [p for p in plan.points if p.role == "held_out" and not (p.result or _forecast_of(p))]
    forecasters = cache(lambda variant: study_of(plan.out, variant).forecaster)
    for point in points:
        with suppress(TableError):  # The summary and the report give the reason.
            if forecaster := forecasters(point.unit.variant):
                _store(forecaster, point)


def _store(forecaster: Forecaster, point: Point) -> None:
    size = {"params": point.params, "tokens": point.tokens}
    planned = pd.DataFrame([size | {"unique_tokens": point.unique_tokens}])
    losses = forecaster.forecast(planned).iloc[0][["loss", "low", "high"]]
    stored = {
        **size,
        "flops": point.flops,
        **{name: losses[name] for name in ("loss", "low", "high")},
        "rung": point.unit.rung,
        "naive": naive_forecast(forecaster.runs, **size),
        "method": str(forecaster),
        "fitted_points": len(forecaster.runs),
        "fitted_flops": forecaster.runs["flops"].max(),
        "made": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    files.write_record(point.folder / "forecast.json", stored)
    message = "Forecast for %s at %s tokens: loss %.4f, within %.3f to %.3f."
    log.info(message, point.unit.rung, format_count(point.tokens), *losses)


def _forecast_of(point: Point) -> Any:
    return files.read_record(point.folder / "forecast.json")


def publish(plan: Plan) -> None:
    """Gather the forecasts of this spec's held-out points. Others stay beside their points."""
    forecasts = [
        stored | {"variant": point.unit.variant, "seed": point.unit.seed}
        for point in plan.points
        if point.role == "held_out" and (stored := _forecast_of(point))
    ]
    if forecasts:
        files.write_json(plan.out / "forecast.json", forecasts)
    else:
        (plan.out / "forecast.json").unlink(missing_ok=True)
