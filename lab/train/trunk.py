"""Trains a unit: one trunk at a constant rate, and from it a cooldown for each budget.

Every stretch starts from the last saved state that it can use, so a first run, a resumed run and
a run with a new budget all take the same path.
"""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from lab import files
from lab.data.batches import Batch, training_batch, validation_batches
from lab.model.transformer import Transformer
from lab.train import machine
from lab.train.checkpoint import FORMAT, Model, Position, Saves, save_model
from lab.train.logs import TRUNK, Log, Record, cooldown_branch
from lab.train.step import State, Trainer
from lab.train.unit import Result, Unit

# A run has diverged when its smoothed loss is this many times that of a uniform guess.
DIVERGED = 1.5
SMOOTHING = 0.9


class Observer:
    """Hears from the threads that train."""

    def advanced(self, unit: Unit, steps: int) -> None:
        """Some steps were trained."""

    def logged(self, record: Record) -> None:
        """A record was added to a log."""

    def finished(self, unit: Unit, steps: int, result: Result) -> None:
        """A point's result was stored."""


class StoppedError(Exception):
    """The run was asked to stop, and has saved its state."""


class _DivergedError(Exception):
    def __init__(self, position: Position) -> None:
        self.position = position


class Run:
    """One unit on its devices. The caller holds the unit's lock."""

    def __init__(
        self,
        unit: Unit,
        devices: Sequence[Any],
        observer: Observer,
        stop: threading.Event,
        save_every: float,
    ) -> None:
        self.unit, self.observer, self.stop, self.save_every = unit, observer, stop, save_every
        model = Transformer(unit.config, machine.kernels(unit.precision))
        self.trainer = Trainer(
            model.new_params,
            model.losses,
            unit.recipe.optimizer(unit.config.width, model.kernels),
            unit.placement.layout.mesh(devices),
            (unit.recipe.batch_size, unit.config.context),
            unit.placement.micro_batch,
            unit.placement.dispatch_steps,
        )
        self.uniform_loss = math.log(unit.config.vocab_size)

    def train(self) -> None:
        """Train every point that has no result yet."""
        unit = self.unit
        files.write_json(unit.folder / "unit.json", {"format": FORMAT, **unit.settings})
        environment = machine.describe() | {"layout": str(unit.placement.layout)}
        for steps in unit.pending():
            try:
                loss, position = self._point(steps)
                result = Result("ok", loss, position.device_seconds, environment)
            except _DivergedError as error:
                result = Result("diverged", None, error.position.device_seconds, environment)
            unit.finish(steps, result)
            self.observer.finished(unit, steps, result)

    def _point(self, steps: int) -> tuple[float, Position]:
        unit, trainer = self.unit, self.trainer
        saves, branch = unit.cooldown(steps), cooldown_branch(unit.tokens(steps))
        state, position = saves.latest(trainer.abstract, steps) or self._fork(steps)
        state = self._advance(state, position, steps, steps, saves, branch)

        tokens = unit.corpus.validation
        batches = validation_batches(tokens, unit.config.context, unit.recipe.batch_size)
        loss = trainer.evaluate(state.params, batches) / unit.corpus.validation_tokens
        if not loss < DIVERGED * self.uniform_loss:
            raise _DivergedError(position)
        model = Model(unit.config, state.params, unit.corpus.tokenizer)
        save_model(unit.checkpoint(steps), model)
        return loss, position

    def _fork(self, steps: int) -> tuple[State, Position]:
        """The trunk's state where the cooldown of a budget begins."""
        saves, fork = self.unit.trunk, self.unit.recipe.fork_step(steps)
        saved = saves.latest(self.trainer.abstract, fork)
        state, position = saved or (self.trainer.new_state(self.unit.seed), Position())
        if position.step < fork:
            state = self._advance(state, position, fork, steps, saves, TRUNK)
            saves.save(state, position)
        return state, position

    def _advance(
        self, state: State, position: Position, end: int, budget: int, saves: Saves, branch: str
    ) -> State:
        """Train up to step `end` of a budget, and move `position` along."""
        unit = self.unit
        self.trainer.compile()
        saved_at = time.monotonic()
        batches = self._batches(position.step, end)
        with closing(Log(unit.log_folder(branch))) as log:
            while batches:
                steps = range(position.step, position.step + len(batches))
                factors = [unit.recipe.rate_factor(step, budget) for step in steps]
                started = time.monotonic()
                state, metrics = self.trainer.train(state, batches, factors)
                batches = self._batches(steps.stop, end)  # While the devices work.
                losses, grad_norms = np.asarray(metrics, float)[: len(steps)].T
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
                    tokens_per_second=unit.tokens(len(steps)) / seconds,
                )
                if log.write(record):
                    self.observer.logged(record)
                self.observer.advanced(unit, len(steps))

                if self.stop.is_set():
                    saves.save(state, position)
                    raise StoppedError
                if batches and time.monotonic() - saved_at >= self.save_every:
                    saves.save(state, position)
                    saved_at = time.monotonic()
        return state

    def _batches(self, start: int, end: int) -> list[Batch]:
        """The batches of the next dispatch."""
        unit, stride = self.unit, self.trainer.steps
        shape = unit.config.context, unit.recipe.batch_size
        steps = range(start, min(end, (start // stride + 1) * stride))
        return [training_batch(unit.corpus.train, *shape, unit.seed, step) for step in steps]

    def _move(self, position: Position, losses: np.ndarray, seconds: float) -> None:
        position.device_seconds += seconds * self.unit.placement.layout.size
        for loss in losses.tolist():
            position.step += 1
            position.smoothed_loss += (1 - SMOOTHING) * (loss - position.smoothed_loss)
            if not position.smoothed_loss < DIVERGED * self.uniform_loss:  # True of NaN too.
                raise _DivergedError(position)
