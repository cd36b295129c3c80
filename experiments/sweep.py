"""A sweep from its plan to its report: train the ladder, forecast, then train what is held out."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime

import pandas as pd
from filelock import FileLock

from analysis import figures, report
from analysis.forecast import METHOD, Forecaster, naive_forecast
from analysis.laws import NoLawError
from analysis.sweep import Sweep, fitted, read_runs
from experiments import tables
from experiments.plan import Plan, Point
from experiments.progress import Progress
from lab import files
from lab.train import scheduler
from lab.train.logs import Record
from lab.train.trunk import Observer
from lab.train.unit import Result, Unit, check_code_is_current

log = logging.getLogger(__name__)


def run_sweep(plan: Plan, callback: Callable[[Record], object] | None = None) -> Sweep:
    """Train the points that are not finished, and write the table, the law and the report.

    `callback` gets every new record of the training logs, one at a time.
    """
    check_code_is_current()
    tables.check_folder(plan.out)
    (plan.out / "units").mkdir(parents=True, exist_ok=True)
    lock = FileLock(plan.out / ".lock")  # For the files at the top, which processes share.
    with lock:
        if not all(point.result for point in plan.points):
            _remove_outdated(plan)
        tables.write_about(plan)
        tables.write_runs(plan)

    with Progress([*plan.ladder, *plan.held_out]) as progress:
        observer = _Observer(plan, lock, progress, callback)
        scheduler.train(plan.ladder, observer, plan.spec.train.save_every)
        with lock:
            tables.write_runs(plan)
            _make_forecasts(plan)
            _publish_forecasts(plan)
        scheduler.train(plan.held_out, observer, plan.spec.train.save_every)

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

    def advanced(self, unit: Unit, steps: int) -> None:
        self.progress.advance(unit, steps)

    def logged(self, record: Record) -> None:
        with self.callback_lock:
            try:
                if self.callback:
                    self.callback(record)
            except Exception as error:  # A tracker that is down must not cost a night's training.
                if not self.callback_failed:
                    log.warning("The callback raised %r. Training goes on.", error)
                self.callback_failed = True

    def finished(self, unit: Unit, steps: int, result: Result) -> None:
        with self.lock:
            tables.write_runs(self.plan)
        self.progress.finish(unit, steps, result)


def _make_forecasts(plan: Plan) -> None:
    """Store a forecast beside each held-out point that has neither a forecast nor a result."""
    points = [p for p in plan.points if p.role == "held_out" and not (p.result or _forecast_of(p))]
    if not points:
        return
    ladder = fitted(read_runs(plan.out))
    with suppress(NoLawError):  # The summary and the report give the reason.
        forecaster = Forecaster.fit(ladder)
        for point in points:
            size = {"params": point.params, "tokens": point.tokens}
            interval = forecaster.forecast(pd.DataFrame([size])).iloc[0]
            forecast = {
                **size,
                "flops": point.flops,
                **{key: interval[key] for key in ("loss", "low", "high")},
                "rung": point.unit.rung,
                "naive": naive_forecast(ladder, **size),
                "method": METHOD,
                "fitted_points": len(ladder),
                "fitted_flops": ladder["flops"].max(),
                "made": datetime.now(UTC).isoformat(timespec="seconds"),
            }
            stored = {"format": tables.FORMAT, "forecast": forecast}
            files.write_json(point.folder / "forecast.json", stored)
        message = "Forecast for %s at its longest budget: loss %.4f, within %.3f to %.3f."
        log.info(message, point.unit.rung, *interval[["loss", "low", "high"]])


def _forecast_of(point: Point) -> dict[str, object] | None:
    stored = files.read_json(point.folder / "forecast.json")
    return stored["forecast"] if stored else None


def _publish_forecasts(plan: Plan) -> None:
    """Gather the forecasts of this spec's held-out points. Others stay beside their points."""
    forecasts = [_forecast_of(point) for point in plan.points if point.role == "held_out"]
    if any(forecasts):
        files.write_json(plan.out / "forecast.json", list(filter(None, forecasts)))
    else:
        (plan.out / "forecast.json").unlink(missing_ok=True)


def _remove_outdated(plan: Plan) -> None:
    """Take away what was derived from other points, so that it is not taken for this sweep's."""
    _publish_forecasts(plan)
    for name in ("curves.csv", "law.json", "report.html"):
        (plan.out / name).unlink(missing_ok=True)
    for name in figures.NAMES:
        for kind in ("png", "pdf"):
            (plan.out / "figures" / f"{name}.{kind}").unlink(missing_ok=True)


def _write_results(plan: Plan) -> Sweep:
    _remove_outdated(plan)
    tables.write_runs(plan)
    tables.write_curves(plan)
    tables.write_about(plan)
    sweep = Sweep.read(plan.out)
    if sweep.forecaster:
        law = {"law": "chinchilla", "method": METHOD, "parameters": asdict(sweep.forecaster.law)}
        files.write_json(plan.out / "law.json", law)
    pictures = list(figures.draw(sweep))
    for picture in pictures:
        files.write_whole(plan.out / "figures" / f"{picture.name}.png", picture.png)
        files.write_whole(plan.out / "figures" / f"{picture.name}.pdf", picture.pdf)
    files.write_whole(plan.out / "report.html", report.render(sweep, pictures))
    return sweep
