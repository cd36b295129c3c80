"""Trains a unit: one trunk at a constant rate, and from it a cooldown for each budget.

Every stretch starts from the last saved state that it can use, so a first run, a resumed run and
a run with a new budget all take the same path.
"""

import math
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from lab import files
from lab.data.batches import Batch, training_batch, validation_batches
from lab.errors import StoppedError
from lab.model.trained import Model
from lab.train import hosts, machine
from lab.train.checkpoint import FORMAT, Position, Saves, Writer, save_model
from lab.train.compiling import compile_step
from lab.train.logs import TRUNK, Log, Record, cooldown_branch
from lab.train.step import State
from lab.train.unit import Result, Unit

# A run has diverged when its smoothed loss is this many times that of a uniform guess.
DIVERGED = 1.5
SMOOTHING = 0.9


class Observer:
    """Hears from the threads that train, on the leading host."""

    def advanced(self, unit: Unit, steps: int) -> None:
        """Some steps were trained."""

    def logged(self, unit: Unit, record: Record) -> None:
        """A record was added to a log."""

    def finished(self, unit: Unit, steps: int, result: Result) -> None:
        """A point's result was stored."""


class _DivergedError(Exception):
    def __init__(self, position: Position) -> None:
        self.position = position


class Run:
    """One unit on its devices, in step on every host. The leader holds the unit's lock."""

    def __init__(
        self,
        unit: Unit,
        devices: Sequence[Any],
        observer: Observer,
        stop: threading.Event,
        save_every: float,
    ) -> None:
        self.unit, self.observer, self.stop, self.save_every = unit, observer, stop, save_every
        self.trainer, self.kernels, self.placement = compile_step(unit, devices)
        self.writer = Writer()
        self.diverged_loss = DIVERGED * math.log(unit.config.vocab_size)

    def train(self) -> None:
        """Train every point that has no result yet."""
        unit = self.unit
        if hosts.leads():
            files.write_json(unit.folder / "unit.json", {"format": FORMAT, **unit.settings})
        for steps in hosts.from_leader(unit.pending):
            try:
                losses, position = self._point(steps)
            except _DivergedError as error:
                losses, position = [], error.position
            finally:
                self.writer.wait()
            if hosts.leads():
                unit.finish(steps, result := self._result(steps, losses, position))
                self.observer.finished(unit, steps, result)

    def _point(self, steps: int) -> tuple[list[float], Position]:
        unit, trainer = self.unit, self.trainer
        saves, branch = unit.cooldown(steps), cooldown_branch(unit.tokens(steps))
        state, position = saves.latest(trainer.abstract, steps) or self._fork(steps)
        state = self._advance(state, position, steps, steps, saves, branch)

        shape, losses = (unit.config.context, unit.recipe.batch_size, trainer.rows), []
        for part in unit.corpus.validation + unit.corpus.tuning:
            total = trainer.evaluate(state.params, validation_batches(part.tokens, *shape))
            losses.append(total / part.targets)
        if not all(loss < self.diverged_loss for loss in losses):
            raise _DivergedError(position)
        model = Model(unit.config, state.params, unit.corpus.tokenizer)
        save_model(self.writer, unit.checkpoint(steps), model)
        return losses, position

    def _fork(self, steps: int) -> tuple[State, Position]:
        """The trunk's state where the cooldown of a budget begins."""
        saves, fork = self.unit.trunk, self.unit.recipe.fork_step(steps)
        saved = saves.latest(self.trainer.abstract, fork)
        state, position = saved or (self.trainer.new_state(self.unit.seed), Position())
        if position.step < fork:
            state = self._advance(state, position, fork, steps, saves, TRUNK)
            saves.save(self.writer, state, position)
        return state, position

    def _advance(
        self, state: State, position: Position, end: int, budget: int, saves: Saves, branch: str
    ) -> State:
        """Train up to step `end` of a budget, and move `position` along."""
        unit = self.unit
        log = Log(unit.log_folder(branch)) if hosts.leads() else None
        steps, batches = self._load(position.step, end)
        while batches:
            factors = [unit.recipe.rate_factor(step, budget) for step in steps]
            started = time.monotonic()
            state, metrics = self.trainer.train(state, batches, factors)
            steps, batches = self._load(steps.stop, end)  # While the devices work.
            losses, grad_norms = np.asarray(metrics, float)[: len(factors)].T
            seconds = time.monotonic() - started

            self._move(position, losses, seconds)
            record = Record(
                rung=unit.rung,
                seed=unit.seed,
                branch=branch,
                step=position.step,
                tokens=unit.tokens(position.step),
                loss=float(losses.mean()),
                learning_rate=factors[-1] * unit.recipe.learning_rate,
                grad_norm=float(grad_norms.mean()),
                tokens_per_second=unit.tokens(len(factors)) / seconds,
            )
            if log and log.write(record):
                self.observer.logged(unit, record)
            self.observer.advanced(unit, len(factors))

            due = hosts.leads() and self.writer.idle_seconds() >= self.save_every
            stop, due = hosts.any_of(self.stop.is_set(), due)
            if stop or (due and batches):
                saves.save(self.writer, state, position)
            if stop:
                raise StoppedError
        return state

    def _load(self, start: int, end: int) -> tuple[range, Batch | None]:
        """The steps of the next dispatch, and their batches."""
        unit, stride, rows = self.unit, self.trainer.steps, self.trainer.rows
        shape = unit.config.context, unit.recipe.batch_size
        steps = range(start, min(end, (start // stride + 1) * stride))
        batches = [training_batch(unit.corpus.train, *shape, unit.seed, n, rows) for n in steps]
        return steps, self.trainer.load(batches) if batches else None

    def _move(self, position: Position, losses: np.ndarray, seconds: float) -> None:
        position.seconds += seconds
        position.device_seconds += seconds * self.placement.layout.size
        for loss in losses.tolist():
            position.step += 1
            position.smoothed_loss += (1 - SMOOTHING) * (loss - position.smoothed_loss)
            if not position.smoothed_loss < self.diverged_loss:  # True of NaN too.
                raise _DivergedError(position)

    def _result(self, steps: int, losses: list[float], position: Position) -> Result:
        unit, placement, tokens = self.unit, self.placement, self.unit.tokens(position.step)
        weights = [part.weight for part in unit.corpus.validation]
        losses, tuning = losses[: len(weights)], losses[len(weights) :]
        checkpoint = unit.checkpoint(steps)
        checkpoint = checkpoint if unit.checkpoints else checkpoint.relative_to(unit.storage)
        flops = tokens * unit.config.flops_per_token
        return Result(
            status="ok" if losses else "diverged",
            losses=losses,
            loss=float(np.dot(weights, losses)) if losses else None,
            checkpoint=str(checkpoint) if losses else None,
            device_seconds=position.device_seconds,
            tokens_per_second=tokens / position.seconds,
            mfu=flops / position.device_seconds / unit.machine.peak_flops,
            placement={
                "kernels": str(self.kernels),
                "layout": str(placement.layout),
                "micro_batch": placement.micro_batch,
                "remat": placement.remat,
            },
            environment=machine.describe(),
            tuning_loss=float(np.dot([x.weight for x in unit.corpus.tuning], tuning))
            if tuning
            else None,
        )
