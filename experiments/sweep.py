"""A sweep from its plan to its report: train the ladder, forecast, then train what is held out."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace

from filelock import FileLock

from analysis.sweep import Sweep
from experiments import earlier, held_out, results, tables
from experiments.plan import refuse_a_full_disk, refuse_too_little_text
from experiments.progress import Progress
from experiments.tensorboard import Events
from experiments.work import Plan, distinct
from lab.train import hosts, scheduler
from lab.train.logs import Record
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
        earlier.keep(plan)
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
            held_out.forecast(plan)
            held_out.publish(plan)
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
        self.events.write(unit, record)
        with self.callback_lock:
            try:
                if self.callback:
                    self.callback(record)
            except Exception as error:  # A tracker that is down must not cost a night's training.
                if not self.callback_failed:
                    log.warning("The callback raised %r. Training goes on.", error)
                self.callback_failed = True

    def finished(self, unit: Unit, steps: int, result: Result) -> None:
        self.events.close(unit)
        with self.lock:
            tables.write_runs(self.plan)
        self.progress.finished(unit, steps, result)


def _remove_outdated(plan: Plan) -> None:
    """Take away what was derived from other points, so that it is not taken for this sweep's."""
    held_out.publish(plan)
    for name in ("curves.csv", "showcase.json", "tuning.csv", "marks.csv"):
        (plan.out / name).unlink(missing_ok=True)
    results.remove(plan.out)


def _write_results(plan: Plan) -> Sweep:
    tables.write_runs(plan)
    tables.write_about(plan)
    if results.are_current(plan.out):
        return Sweep.read(plan.out)

    from experiments import showcase  # A finished sweep is spared its import.

    _remove_outdated(plan)
    tables.write_curves(plan)
    tables.write_tuning(plan)
    tables.write_marks(plan)
    showcase.write(plan)
    sweep = results.write_sweep(plan.out)
    results.mark_current(plan.out)
    return sweep
