"""Turns a spec into units of work, and refuses what cannot work before anything trains."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import jax

from analysis.counts import format_count
from experiments.folders import check_for_sweep
from experiments.spec import Rung, Spec
from lab.data import sources
from lab.data.batches import sequence_count
from lab.data.corpus import Corpus, prepare
from lab.errors import InputError
from lab.model.config import ModelConfig, default_heads
from lab.train import machine
from lab.train.mesh import Layout
from lab.train.recipe import Recipe
from lab.train.unit import Result, Unit

MIN_STEPS = 20
FEW_STEPS = 100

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
        return min(self.tokens, self._tokens_in_a_pass)

    @property
    def passes(self) -> float:
        return self.tokens / self._tokens_in_a_pass

    @property
    def result(self) -> Result | None:
        return self.unit.result(self.steps)

    @property
    def folder(self) -> Path:
        return self.unit.point_folder(self.steps)

    @property
    def _tokens_in_a_pass(self) -> int:
        context = self.unit.config.context
        return sequence_count(self.unit.corpus.train, context) * context


@dataclass(frozen=True)
class Plan:
    spec: Spec
    out: Path
    corpus: Corpus
    ladder: list[Unit]
    held_out: list[Unit]

    @property
    def points(self) -> list[Point]:
        ladder = [Point(unit, steps, "ladder") for unit in self.ladder for steps in unit.budgets]
        return ladder + [Point(u, steps, "held_out") for u in self.held_out for steps in u.budgets]


class _Draft(NamedTuple):
    """What is known of a unit before the text is read."""

    config: ModelConfig
    recipe: Recipe
    budgets: tuple[int, ...]


def make_plan(spec: Spec, out: Path | str) -> Plan:
    """Check a spec and tokenize its text. Nothing is written to `out`."""
    out, data = Path(out), spec.data
    check_for_sweep(out)
    layout = Layout(**spec.mesh.model_dump()) if spec.mesh else None
    if layout and layout.size > jax.device_count():
        raise InputError(f"mesh: it needs {layout.size} devices, and JAX has {jax.device_count()}.")
    ladder = [_draft(spec, rung, layout) for rung in spec.ladder.rungs]
    held_out = [_draft(spec, rung, layout) for rung in spec.ladder.held_out]
    _refuse_repeats(ladder, held_out)

    source = sources.find(data.source, data.text_field, exclude=out)
    given = None if data.validation is None else sources.find(data.validation, data.text_field, out)
    corpus = prepare(source, data.vocab_size, given)
    if sequence_count(corpus.train, data.context) < 1:
        raise InputError(
            f"{data.source}: its {len(corpus.train)} training tokens do not fill one sequence of "
            f"{data.context}. Give more text, or a smaller data.context."
        )

    def unit(draft: _Draft) -> Unit:
        config = replace(draft.config, vocab_size=corpus.tokenizer.vocab_size)
        placement = machine.place(config, draft.recipe.batch_size, layout)
        precision = spec.train.precision or machine.fastest_precision()
        seed, root = spec.train.seed, out / "units"
        return Unit(config, draft.recipe, seed, precision, corpus, draft.budgets, placement, root)

    plan = Plan(spec, out, corpus, [*map(unit, ladder)], [*map(unit, held_out)])
    for warning in _warnings(plan.points):
        log.warning(warning)
    return plan


def _draft(spec: Spec, rung: Rung, layout: Layout | None) -> _Draft:
    data, train, name = spec.data, spec.train, f"{rung.width}x{rung.depth}"
    heads = rung.heads or default_heads(rung.width)
    config = ModelConfig(data.vocab_size, data.context, rung.width, rung.depth, heads)
    recipe = Recipe(
        rung.batch_size or train.batch_size,
        rung.learning_rate or train.learning_rate,
        train.weight_decay,
        train.warmup_steps,
        train.cooldown,
    )
    if layout and recipe.batch_size % (layout.data * layout.fsdp):
        raise InputError(
            f"mesh: a batch_size of {recipe.batch_size} cannot be split over data × fsdp = "
            f"{layout.data * layout.fsdp} devices. Make it a multiple of that."
        )
    step_tokens = recipe.batch_size * data.context
    budgets = rung.tokens or spec.ladder.tokens
    if min(budgets) < MIN_STEPS * step_tokens:
        raise InputError(
            f"ladder.tokens: {min(budgets):,} tokens are {min(budgets) // step_tokens} steps of "
            f"{step_tokens:,} for rung {name}, and a point needs {MIN_STEPS} steps. Give at least "
            f"{MIN_STEPS * step_tokens:,} tokens, or a smaller train.batch_size."
        )
    return _Draft(config, recipe, tuple(sorted({tokens // step_tokens for tokens in budgets})))


def _refuse_repeats(ladder: list[_Draft], held_out: list[_Draft]) -> None:
    for key, drafts in (("ladder.rungs", ladder), ("ladder.held_out", held_out)):
        for name, count in Counter(draft.config.name for draft in drafts).items():
            if count > 1:
                raise InputError(f"{key}: rung {name} is there {count} times. List it once.")
    fitted = {(draft.config, draft.recipe, steps) for draft in ladder for steps in draft.budgets}
    for draft in held_out:
        if any((draft.config, draft.recipe, steps) in fitted for steps in draft.budgets):
            raise InputError(
                f"ladder.held_out: rung {draft.config.name} is in the ladder with the same budget, "
                "so it is not held out. Give it another shape, or tokens of its own."
            )


def _warnings(points: list[Point]) -> Iterator[str]:
    if short := [point.steps for point in points if point.steps < FEW_STEPS]:
        yield (
            f"Warning: {len(short)} of {len(points)} points have under {FEW_STEPS} steps (as few "
            f"as {min(short)}). Their losses will reflect the warm-up more than the scale."
        )
    if repeated := [point for point in points if point.passes > 1]:
        most = max(repeated, key=lambda point: point.passes)
        yield (
            f"Warning: the text has {format_count(most.unique_tokens)} training tokens, so "
            f"{len(repeated)} of {len(points)} points repeat it, in up to {most.passes:.2f} "
            "passes. The law takes every token as new."
        )
