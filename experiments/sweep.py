"""A sweep from its plan to its report: train the ladder, forecast, then train what is held out."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

import pandas as pd
from filelock import FileLock

from analysis.counts import format_count
from analysis.errors import TableError
from analysis.forecasting import Forecaster, naive_forecast
from analysis.sweep import Sweep, study_of
from experiments import folders, results, tables
from experiments.plan import refuse_a_full_disk, refuse_too_little_text
from experiments.progress import Progress
from experiments.tensorboard import Events
from experiments.work import Plan, Point, distinct
from lab import files
from lab.train import hosts, scheduler
from lab.train.logs import TRUNK, Record
from lab.train.trunk import Observer
from lab.train.unit import Result, Unit, check_code_is_current

log = logging.getLogger(__name__)


def run_sweep(plan: Plan, callback: Callable[[Record], object] | None = None) -> Sweep | None:
    """Train the points that are not finished, and write the table, the law and the report.

    `callback` gets every new record of the training logs, one at a time. Of several hosts, only the
    first calls it, and only the first returns the sweep.
    """
    check_code_is_current()
    refuse_too_little_text(plan)
    sweep = _lead(plan, callback) if hosts.leads() else None
    if not hosts.leads():
        units = [unit for each in plan.candidates for unit in each.ladder + each.held_out]
        for _stage in ("tuning", "ladder", "held out"):  # The leader names each unit to train.
            scheduler.train(units, save_every=plan.spec.train.save_every)
    hosts.meet()
    return sweep


def _lead(plan: Plan, callback: Callable[[Record], object] | None) -> Sweep:
    refuse_a_full_disk(plan)
    (plan.out / "units").mkdir(parents=True, exist_ok=True)
    lock = FileLock(plan.out / ".lock")  # For the files at the top, which processes share.
    tuning = any(unit.pending() for unit in plan.tuning)
    settled = replace(plan, chosen=[]) if tuning else plan  # The table shows no mere trial.
    with lock:
        if tuning or not all(point.result for point in plan.points):
            _remove_outdated(settled)
        tables.write_about(settled)
        tables.write_runs(settled)
    with Progress(plan.tuning, "trial points") as progress:
        observer = _Observer(settled, lock, progress, callback)
        scheduler.train(plan.tuning, observer, plan.spec.train.save_every)

    plan = plan.tuned()
    with Progress(distinct(plan.ladder + plan.held_out)) as progress:
        observer = _Observer(plan, lock, progress, callback)
        scheduler.train(distinct(plan.ladder), observer, plan.spec.train.save_every)
        with lock:
            tables.write_runs(plan)
            _make_forecasts(plan)
            _publish_forecasts(plan)
        scheduler.train(distinct(plan.held_out), observer, plan.spec.train.save_every)

    with lock:
        return _write_results(plan)


class _Observer(Observer):
    def __init__(
        self,
        plan: Plan,
        lock: FileLock,
        progress: Progress,
        callback: Callable[[Record], object] | None,
    ) -> None:
        self.plan, self.lock, self.progress, self.callback = plan, lock, progress, callback
        self.callback_lock, self.callback_failed = threading.Lock(), False
        self.events = Events()

    def advanced(self, unit: Unit, steps: int) -> None:
        self.progress.advanced(unit, steps)

    def logged(self, unit: Unit, record: Record) -> None:
        self.events.write(unit.log_folder(record["branch"]), record)
        with self.callback_lock:
            try:
                if self.callback:
                    self.callback(record)
            except Exception as error:  # A tracker that is down must not cost a night's training.
                if not self.callback_failed:
                    log.warning("The callback raised %r. Training goes on.", error)
                self.callback_failed = True

    def finished(self, unit: Unit, steps: int, result: Result) -> None:
        self.events.close(unit.log_folder(TRUNK).parent)
        with self.lock:
            tables.write_runs(self.plan)
        self.progress.finished(unit, steps, result)


def _make_forecasts(plan: Plan) -> None:
    """Store a forecast beside each held-out point that has neither a forecast nor a result."""
    points = [p for p in plan.points if p.role == "held_out" and not (p.result or _forecast_of(p))]
    forecasters = cache(lambda variant: study_of(plan.out, variant).forecaster)
    for point in points:
        with suppress(TableError):  # The summary and the report give the reason.
            if forecaster := forecasters(point.unit.variant):
                _store_forecast(forecaster, point)


def _store_forecast(forecaster: Forecaster, point: Point) -> None:
    size = {"params": point.params, "tokens": point.tokens}
    planned = pd.DataFrame([size | {"unique_tokens": point.unique_tokens}])
    losses = forecaster.forecast(planned).iloc[0][["loss", "low", "high"]]
    forecast = {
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
    files.write_json(
        point.folder / "forecast.json", {"format": folders.FORMAT, "forecast": forecast}
    )
    message = "Forecast for %s at %s tokens: loss %.4f, within %.3f to %.3f."
    log.info(message, point.unit.rung, format_count(point.tokens), *losses)


def _forecast_of(point: Point) -> dict[str, object] | None:
    stored = files.read_json(point.folder / "forecast.json")
    return stored["forecast"] if stored else None


def _publish_forecasts(plan: Plan) -> None:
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


def _remove_outdated(plan: Plan) -> None:
    """Take away what was derived from other points, so that it is not taken for this sweep's."""
    _publish_forecasts(plan)
    for name in ("curves.csv", "showcase.json", "tuning.csv", "marks.csv"):
        (plan.out / name).unlink(missing_ok=True)
    results.remove(plan.out)


def _write_results(plan: Plan) -> Sweep:
    tables.write_runs(plan)
    tables.write_about(plan)
    if results.are_current(plan.out):
        return Sweep.read(plan.out)

    from analysis import report  # These take a second to import, which a finished sweep is spared.
    from experiments import showcase

    _remove_outdated(plan)
    tables.write_curves(plan)
    tables.write_tuning(plan)
    tables.write_marks(plan)
    showcase.write(plan)
    sweep = Sweep.read(plan.out)
    results.write(plan.out, sweep.study, report.of_sweep(sweep))
    results.mark_current(plan.out)
    return sweep
