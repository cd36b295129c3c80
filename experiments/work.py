"""The work of a sweep: its points, its trials, and what they need in time and disk."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from experiments.schema import Spec
from experiments.variants import Trial
from lab.data.batches import sequence_count
from lab.data.corpus import Corpus
from lab.train import costs
from lab.train.machine import Machine
from lab.train.mesh import Layout
from lab.train.unit import Result, Unit

START_SECONDS = 10  # For each unit, to compile and to score.
SPARE_STATES = 5  # A unit in training keeps up to three saves each of its trunk and its cooldown.


class Point(NamedTuple):
    """A rung trained to one budget."""

    unit: Unit
    steps: int
    role: Literal["ladder", "held_out"]

    @property
    def params(self) -> int:
        return self.unit.config.params

    @property
    def tokens(self) -> int:
        return self.unit.tokens(self.steps)

    @property
    def flops(self) -> int:
        return 6 * self.params * self.tokens

    @property
    def unique_tokens(self) -> int:
        return round(sum(map(min, self._wanted_and_held)))

    @property
    def passes(self) -> float:
        """Over the source that is repeated most."""
        return max(wanted / held for wanted, held in self._wanted_and_held)

    @property
    def result(self) -> Result | None:
        return self.unit.result(self.steps)

    @property
    def folder(self) -> Path:
        return self.unit.point_folder(self.steps)

    @property
    def _wanted_and_held(self) -> Iterator[tuple[float, int]]:
        context = self.unit.config.context
        for part in self.unit.corpus.train:
            yield part.weight * self.tokens, sequence_count(part.tokens, context) * context


class Candidate(NamedTuple):
    """The units that a variant trains if this trial is its best, and those that decide that."""

    trial: Trial
    ladder: list[Unit]
    held_out: list[Unit]
    tuning: list[Unit]

    @property
    def tuning_losses(self) -> list[float]:
        """Of each rung's longest budget, and infinite if that diverged.

        Short budgets favour high rates, which would make a variant seem to fade with scale.
        """
        results = (unit.result(unit.budgets[-1]) for unit in self.tuning)
        return [(result and result.tuning_loss) or math.inf for result in results]


@dataclass(frozen=True)
class Plan:
    spec: Spec
    out: Path
    machine: Machine
    candidates: list[Candidate]
    chosen: list[Candidate]  # One for each variant. Until `tuned`, the middle one stands in.

    @property
    def corpus(self) -> Corpus:
        return self.candidates[0].ladder[0].corpus

    @property
    def tuning(self) -> list[Unit]:
        return distinct(unit for candidate in self.candidates for unit in candidate.tuning)

    @property
    def ladder(self) -> list[Unit]:
        return [unit for candidate in self.chosen for unit in candidate.ladder]

    @property
    def held_out(self) -> list[Unit]:
        return [unit for candidate in self.chosen for unit in candidate.held_out]

    @property
    def units(self) -> list[Unit]:
        return distinct([*self.tuning, *self.ladder, *self.held_out])

    @property
    def points(self) -> list[Point]:
        ladder = [Point(unit, steps, "ladder") for unit in self.ladder for steps in unit.budgets]
        return ladder + [Point(u, steps, "held_out") for u in self.held_out for steps in u.budgets]

    def tuned(self) -> "Plan":
        """With each variant's best trial, by mean log loss, once all the trials have trained."""
        if not self.tuning or any(unit.pending() for unit in self.tuning):
            return self
        chosen = [
            min(group, key=lambda candidate: sum(map(math.log, candidate.tuning_losses)))
            for group in by_variant(self.candidates)
        ]
        return replace(self, chosen=chosen)

    @property
    def seconds(self) -> float:
        """An estimate of the time that is left."""

        def side_by_side(units: list[Unit]) -> float:
            left = [(u.placement.layout.size, u.steps_left(), u) for u in units if u.pending()]
            times = [(size, START_SECONDS + unit.seconds(steps)) for size, steps, unit in left]
            busy = sum(size * seconds for size, seconds in times) / self.machine.devices
            return max([busy, *(seconds for _, seconds in times)])

        tuning, ladder = self.tuning, distinct([*self.tuning, *self.ladder])
        return sum(map(side_by_side, (tuning, ladder[len(tuning) :], self.held_out)))

    @property
    def disk_bytes(self) -> tuple[int, int]:
        """Of arrays: what the finished sweep keeps, and the most that it has on the way."""
        states = sorted(costs.state_bytes(unit.config, Layout()) for unit in self.units)
        together = self.machine.devices // min(u.placement.layout.size for u in self.units)
        kept = kept_bytes(self.units)
        return kept, kept + SPARE_STATES * sum(states[-together:])


def by_variant(candidates: list[Candidate]) -> list[list[Candidate]]:
    return [list(group) for _, group in groupby(candidates, lambda x: x.trial.variant)]


def distinct(units: Iterable[Unit]) -> list[Unit]:
    return list({(unit.folder, unit.budgets): unit for unit in units}.values())


def kept_bytes(units: list[Unit]) -> int:
    def checkpoint(unit: Unit) -> int:
        return 4 * unit.config.total_params + len(unit.corpus.tokenizer.content)

    return sum(
        costs.state_bytes(x.config, Layout()) + checkpoint(x) * len(x.budgets) for x in units
    )
