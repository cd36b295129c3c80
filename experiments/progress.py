"""Progress on standard error: a bar in a terminal, and now and then a line in a log file."""

import logging
import threading
import time
from collections.abc import Sequence
from typing import Self

from rich import progress

from analysis.counts import format_count, format_duration
from experiments.console import stderr
from lab.train.trunk import Observer
from lab.train.unit import Result, Unit

QUIET_SECONDS = 30  # The longest wait between lines where there is no bar.

log = logging.getLogger(__name__)


class Progress(Observer):
    def __init__(self, units: Sequence[Unit], what: str = "points") -> None:
        self._left = sum(_work(unit, unit.steps_left()) for unit in units)
        self._points = sum(len(unit.budgets) for unit in units)
        self._finished = self._points - sum(len(unit.pending()) for unit in units)
        self._done, self._what = 0.0, what
        self._varies = [len({getattr(unit, x) for unit in units}) > 1 for x in ("variant", "seed")]
        self._started = self._spoke = time.monotonic()
        self._lock = threading.Lock()
        columns = progress.BarColumn(), progress.TextColumn("{task.description}")
        self._bar = progress.Progress(
            *columns,
            console=stderr,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not (stderr.is_terminal and self._left),
        )
        self._task = self._bar.add_task("compiling", total=self._left)

    def __enter__(self) -> Self:
        if self._finished < self._points:
            log.info(
                "Training %d of %d %s.", self._points - self._finished, self._points, self._what
            )
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advanced(self, unit: Unit, steps: int) -> None:
        with self._lock:
            self._done += _work(unit, steps)
            self._bar.update(self._task, completed=self._done, description=self._status())
            if self._bar.disable and time.monotonic() - self._spoke > QUIET_SECONDS:
                self._say(f"{unit.rung} is training")

    def finished(self, unit: Unit, steps: int, result: Result) -> None:
        outcome = result.status if result.loss is None else f"loss {result.loss:.4f}"
        with self._lock:
            self._finished += 1
            variant, seed = self._varies
            name = f"{unit.variant} " * variant + unit.rung + f", seed {unit.seed}," * seed
            self._say(f"{name:>7} at {format_count(unit.tokens(steps)):>5} tokens: {outcome}")

    def _say(self, news: str) -> None:
        self._spoke = time.monotonic()
        log.info("%s", f"{news}  ({self._status()})" if self._bar.disable else news)

    def _status(self) -> str:
        points = f"{self._finished} of {self._points} {self._what}"
        if not self._done or self._finished == self._points:
            return points
        pace = (time.monotonic() - self._started) / self._done
        return f"{points}, about {format_duration(pace * max(0, self._left - self._done))} left"


def _work(unit: Unit, steps: int) -> float:
    return unit.seconds(steps) * unit.placement.layout.size
