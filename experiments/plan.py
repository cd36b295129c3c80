"""Turns a spec into units of work, and refuses what cannot work before anything trains."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from analysis.counts import format_bytes, format_count
from experiments import ladders, text
from experiments.folders import check_for_sweep
from experiments.rules import ISOFLOP_SIZES
from experiments.schema import Data, Spec
from experiments.variants import Trial, trials_of
from experiments.work import Candidate, Plan, by_variant, kept_bytes
from lab import files
from lab.data.batches import sequence_count
from lab.data.build import Request
from lab.data.corpus import Corpus, prepare
from lab.data.sources import BUILT_IN
from lab.errors import InputError
from lab.train import hosts
from lab.train.compiling import check_own_code
from lab.train.machine import Machine, detect
from lab.train.mesh import Layout
from lab.train.placement import Placement, place
from lab.train.unit import Unit

FEW_STEPS = 100
MOST_BUILT_IN_PASSES = 50
VOCAB_MULTIPLE = 64  # A given vocabulary, such as 50,257, is padded for the matmul's sake.

log = logging.getLogger(__name__)


def make_plan(spec: Spec, out: Path | str, machine: Machine | None = None) -> Plan:
    """Check a spec and tokenize its text, for this machine or another. `out` is not written."""
    out, machine = Path(out), machine or detect()
    if hosts.leads():
        check_for_sweep(out)
    trials = trials_of(spec)
    tables = {repr(trial.spec.data): trial.spec.data for trial in trials}
    requests = {key: text.request_for(spec, data, out) for key, data in tables.items()}
    for trial in trials:
        request = requests[repr(trial.spec.data)]
        ladder, held_out = ladders.resolve(trial.spec, _padded(request, request.vocab_size))
        for draft in ladder + held_out:
            _place(draft, trial.spec, machine)
        for draft in ladder + held_out:
            ladders.refuse_few_steps(draft)
        check_own_code(*min(ladder, key=lambda draft: draft.config.params)[:2])
    corpora = {key: _corpus(request, tables[key]) for key, request in requests.items()}

    def candidate(trial: Trial) -> Candidate:
        request, corpus = requests[repr(trial.spec.data)], corpora[repr(trial.spec.data)]
        ladder, held_out = ladders.resolve(
            trial.spec, _padded(request, corpus.tokenizer.vocab_size)
        )
        for draft in ladder + held_out:
            ladders.refuse_few_steps(draft)

        def units(drafts: list[ladders.Draft], seeds: int) -> list[Unit]:
            first = [unit_of(x, trial.spec, corpus, machine, out, trial.variant) for x in drafts]
            return [replace(unit, seed=unit.seed + n) for n in range(seeds) for unit in first]

        smallest = sorted(ladder, key=lambda draft: draft.config.params)[: spec.tuning.rungs]
        tuning = units(smallest, seeds=bool(trial.settings))
        return Candidate(trial, units(ladder, spec.seeds), units(held_out, spec.seeds), tuning)

    candidates = [*map(candidate, trials)]
    middles = [group[len(group) // 2] for group in by_variant(candidates)]
    plan = Plan(spec, out, machine, candidates, middles)
    for warning in _warnings(plan) if hosts.leads() else ():
        log.warning(warning)
    return plan.tuned() if hosts.leads() else plan


def _padded(request: Request, vocab_size: int) -> int:
    return vocab_size + -vocab_size % (VOCAB_MULTIPLE if request.tokenizer else 1)


def _corpus(request: Request, data: Data) -> Corpus:
    corpus = prepare(request)
    for part in corpus.train:
        if sequence_count(part.tokens, data.context) < 1:
            raise InputError(
                f"{part.name}: its {part.targets} training tokens do not fill one sequence of "
                f"{data.context}. Give more text, or a smaller data.context."
            )
    return corpus


def unit_of(
    draft: ladders.Draft, spec: Spec, corpus: Corpus, machine: Machine, out: Path, variant: str
) -> Unit:
    train = spec.train
    settings = draft.config, draft.recipe, train.seed, train.precision or machine.precision
    where = machine, _place(draft, spec, machine), out / "units", train.checkpoints
    return Unit(*settings, corpus, draft.budgets, *where, variant)


def refuse_a_full_disk(plan: Plan) -> None:
    need = kept_bytes([unit for unit in plan.units if not unit.folder.exists()])
    if need > (free := files.free_bytes(folder := plan.units[0].storage.parent)):
        raise InputError(
            f"{folder}: the disk is too full. The checkpoints need {format_bytes(need)} of space, "
            f"and it has {format_bytes(free)}. Make room, or set train.checkpoints."
        )


def refuse_too_little_text(plan: Plan) -> None:
    """A spec for a large machine has no text of its own, and must not run on the built-in one."""
    data = {each.trial.variant: each.trial.spec.data for each in plan.chosen}
    uncut = {name for name in data if data[name].max_tokens == plan.spec.data.max_tokens}
    points = [
        p
        for p in plan.points
        if p.unit.variant in uncut and data[p.unit.variant].source == BUILT_IN
    ]
    if (passes := max((point.passes for point in points), default=0)) > MOST_BUILT_IN_PASSES:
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
        part = max(most.unit.corpus.train, key=lambda part: part.weight / part.targets)
        yield (
            f"Warning: {part.name} has {format_count(part.targets)} training tokens, so "
            f"{len(repeated)} of {len(points)} points repeat it, in up to {most.passes:,.2f} "
            "passes. The usual laws take every token as new."
        )
    sizes = len({unit.rung for unit in plan.ladder})
    if plan.spec.ladder.flops and sizes < ISOFLOP_SIZES:
        yield (
            f"Warning: an IsoFLOP curve of {sizes} sizes may well have no minimum. Name "
            f"{ISOFLOP_SIZES} or more, or name none and they are chosen."
        )
