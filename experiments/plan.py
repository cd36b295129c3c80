"""Turns a spec into units of work, and refuses what cannot work before anything trains."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from analysis.counts import format_bytes, format_count
from experiments import ladders, text
from experiments.folders import check_for_sweep
from experiments.rules import ISOFLOP_SIZES
from experiments.schema import Spec
from lab import files
from lab.data.batches import sequence_count
from lab.data.corpus import Corpus, prepare
from lab.data.sources import BUILT_IN
from lab.errors import InputError
from lab.train import costs, hosts
from lab.train.machine import Machine, detect
from lab.train.mesh import Layout
from lab.train.placement import Placement, place
from lab.train.unit import Result, Unit

FEW_STEPS = 100
MOST_BUILT_IN_PASSES = 50
VOCAB_MULTIPLE = 64  # A given vocabulary, such as 50,257, is padded for the matmul's sake.
START_SECONDS = 10  # For each unit, to compile and to score.
SPARE_STATES = 5  # A unit in training keeps up to three saves each of its trunk and its cooldown.

log = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class Plan:
    spec: Spec
    out: Path
    machine: Machine
    corpus: Corpus
    ladder: list[Unit]
    held_out: list[Unit]

    @property
    def units(self) -> list[Unit]:
        return [*self.ladder, *self.held_out]

    @property
    def points(self) -> list[Point]:
        ladder = [Point(unit, steps, "ladder") for unit in self.ladder for steps in unit.budgets]
        return ladder + [Point(u, steps, "held_out") for u in self.held_out for steps in u.budgets]

    @property
    def seconds(self) -> float:
        """An estimate of the time that is left."""

        def side_by_side(units: list[Unit]) -> float:
            left = [(u.placement.layout.size, u.steps_left(), u) for u in units if u.pending()]
            times = [(size, START_SECONDS + unit.seconds(steps)) for size, steps, unit in left]
            busy = sum(size * seconds for size, seconds in times) / self.machine.devices
            return max([busy, *(seconds for _, seconds in times)])

        return side_by_side(self.ladder) + side_by_side(self.held_out)

    @property
    def disk_bytes(self) -> tuple[int, int]:
        """Of arrays: what the finished sweep keeps, and the most that it has on the way."""
        states = sorted(costs.state_bytes(unit.config, Layout()) for unit in self.units)
        kept = sum(states) + sum(4 * point.unit.config.total_params for point in self.points)
        together = self.machine.devices // min(u.placement.layout.size for u in self.units)
        return kept, kept + SPARE_STATES * sum(states[-together:])


def make_plan(spec: Spec, out: Path | str, machine: Machine | None = None) -> Plan:
    """Check a spec and tokenize its text, for this machine or another. `out` is not written."""
    out, machine = Path(out), machine or detect()
    if hosts.leads():
        check_for_sweep(out)
    request = text.request_for(spec.data, out)
    multiple = VOCAB_MULTIPLE if request.tokenizer else 1
    ladder, held_out = ladders.resolve(spec, request.vocab_size + -request.vocab_size % multiple)
    for draft in ladder + held_out:
        _place(draft, spec, machine)
    for draft in ladder + held_out:
        ladders.refuse_few_steps(draft)

    corpus = prepare(request)
    for part in corpus.train:
        if sequence_count(part.tokens, spec.data.context) < 1:
            raise InputError(
                f"{part.name}: its {part.targets} training tokens do not fill one sequence of "
                f"{spec.data.context}. Give more text, or a smaller data.context."
            )
    if corpus.tokenizer.vocab_size < request.vocab_size:
        ladder, held_out = ladders.resolve(spec, corpus.tokenizer.vocab_size)
        for draft in ladder + held_out:
            ladders.refuse_few_steps(draft)

    def unit(draft: ladders.Draft) -> Unit:
        return unit_of(draft, spec, corpus, machine, out, spec.train.seed)

    plan = Plan(spec, out, machine, corpus, [*map(unit, ladder)], [*map(unit, held_out)])
    for warning in _warnings(plan) if hosts.leads() else ():
        log.warning(warning)
    return plan


def unit_of(
    draft: ladders.Draft, spec: Spec, corpus: Corpus, machine: Machine, out: Path, seed: int
) -> Unit:
    settings = draft.config, draft.recipe, seed, spec.train.precision or machine.precision
    where = machine, _place(draft, spec, machine), out / "units", spec.train.checkpoints
    return Unit(*settings, corpus, draft.budgets, *where)


def refuse_a_full_disk(plan: Plan) -> None:
    unfinished = replace(plan, ladder=[u for u in plan.units if not u.folder.exists()], held_out=[])
    folder = plan.units[0].storage.parent
    if unfinished.units and (need := unfinished.disk_bytes[0]) > (free := files.free_bytes(folder)):
        raise InputError(
            f"{folder}: the disk is too full. The checkpoints need {format_bytes(need)} of space, "
            f"and it has {format_bytes(free)}. Make room, or set train.checkpoints."
        )


def refuse_too_little_text(plan: Plan) -> None:
    """A spec for a large machine has no text of its own, and must not run on the built-in one."""
    passes = max(point.passes for point in plan.points)
    if plan.spec.data.source == BUILT_IN and passes > MOST_BUILT_IN_PASSES:
        raise InputError(
            f"This sweep would repeat the built-in text {passes:,.0f} times. Give text with --data."
        )


def _place(draft: ladders.Draft, spec: Spec, machine: Machine) -> Placement:
    layout = Layout(**spec.mesh.model_dump()) if spec.mesh else None
    name, batch_size = draft.config.name, draft.recipe.batch_size
    if layout and (
        layout.size != machine.devices if machine.hosts > 1 else layout.size > machine.devices
    ):
        raise InputError(f"mesh: it has {layout.size} devices, and the machine is {machine}.")
    if layout and batch_size % layout.batch_ways:
        raise InputError(
            f"mesh: a batch_size of {batch_size} cannot be split over data × fsdp = "
            f"{layout.batch_ways} devices. Make it a multiple of that."
        )
    precision = spec.train.precision or machine.precision
    placement = place(draft.config, batch_size, precision, machine, layout)
    if placement is None:
        raise InputError(
            f"Rung {name}: its batch_size of {batch_size} cannot be split over {machine}. Set "
            f"train.batch_size to a multiple of {machine.devices}, or use one host."
        )
    if placement.memory > machine.memory:
        raise InputError(
            f"Rung {name} does not fit in memory: it needs {format_bytes(placement.memory)} on "
            f"each of {placement.layout.size} devices, which have {format_bytes(machine.memory)}. "
            "Use more devices or a smaller rung. To plan for others, add, say, --machine 8xh100."
        )
    return placement


def _warnings(plan: Plan) -> Iterator[str]:
    points = plan.points
    if short := [point.steps for point in points if point.steps < FEW_STEPS]:
        yield (
            f"Warning: {len(short)} of {len(points)} points have under {FEW_STEPS} steps (as few "
            f"as {min(short)}). Their losses will reflect the warm-up more than the scale."
        )
    if repeated := [point for point in points if point.passes > 1]:
        most = max(repeated, key=lambda point: point.passes)
        part = max(plan.corpus.train, key=lambda part: part.weight / part.targets)
        yield (
            f"Warning: {part.name} has {format_count(part.targets)} training tokens, so "
            f"{len(repeated)} of {len(points)} points repeat it, in up to {most.passes:,.2f} "
            "passes. The law takes every token as new."
        )
    if plan.spec.ladder.flops and len(plan.ladder) < ISOFLOP_SIZES:
        yield (
            f"Warning: an IsoFLOP curve of {len(plan.ladder)} sizes may well have no minimum. Name "
            f"{ISOFLOP_SIZES} or more, or name none and they are chosen."
        )
