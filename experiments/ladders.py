"""Resolves the rungs of a spec into shapes, recipes and budgets, before any text is read."""

from dataclasses import replace
from typing import NamedTuple

from experiments import rules
from experiments.schema import Rung, Spec
from lab import own
from lab.errors import InputError
from lab.model.config import ModelConfig, default_heads
from lab.model.families import FAMILIES, Family
from lab.model.own_parts import counted
from lab.train.recipe import Recipe

MIN_STEPS = 20


class Draft(NamedTuple):
    config: ModelConfig
    recipe: Recipe
    tokens: tuple[int, ...]

    @property
    def budgets(self) -> tuple[int, ...]:
        """In whole steps, rising."""
        step = self.recipe.batch_size * self.config.context
        return tuple(sorted({tokens // step for tokens in self.tokens}))


def resolve(spec: Spec, vocab_size: int) -> tuple[list[Draft], list[Draft]]:
    """The ladder, and what is held out."""
    rungs = [*spec.ladder.rungs, *(Rung(params=size) for size in spec.ladder.params or [])]
    if spec.ladder.flops and all(rung.has_budgets for rung in rungs):
        family = FAMILIES[spec.model.family]
        curves = (_isoflop_rungs(flops, vocab_size, family) for flops in spec.ladder.flops)
        rungs = [*(rung for curve in curves for rung in curve), *rungs]
    ladder = _merge("ladder.rungs", [_draft(spec, rung, vocab_size) for rung in rungs])
    held_out = _merge(
        "ladder.held_out", [_draft(spec, r, vocab_size) for r in spec.ladder.held_out]
    )
    if spec.ladder.flops:
        ladder.sort(key=lambda draft: draft.config.params)

    fitted = {(draft.config, draft.recipe, steps) for draft in ladder for steps in draft.budgets}
    for draft in held_out:
        if any((draft.config, draft.recipe, steps) in fitted for steps in draft.budgets):
            raise InputError(
                f"ladder.held_out: rung {draft.config.name} is in the ladder with the same budget, "
                "so it is not held out. Give it another shape, or tokens of its own."
            )
    return ladder, held_out


def refuse_few_steps(draft: Draft) -> None:
    tokens, step = min(draft.tokens), draft.recipe.batch_size * draft.config.context
    if tokens < MIN_STEPS * step:
        raise InputError(
            f"ladder: {tokens:,} tokens are {tokens // step} steps of {step:,} for rung "
            f"{draft.config.name}, and a point needs {MIN_STEPS} steps. Give a budget of at least "
            f"{MIN_STEPS * step:,} tokens, or a smaller train.batch_size."
        )


def _isoflop_rungs(flops: float, vocab_size: int, family: Family) -> list[Rung]:
    shapes = {
        rules.shape_for(size, vocab_size, None, family) for size in rules.isoflop_sizes(flops)
    }
    if len(shapes) < rules.ISOFLOP_SIZES:
        raise InputError(
            f"ladder.flops: {flops:g} is too small for {rules.ISOFLOP_SIZES} sizes around its "
            f"best, at a vocabulary of {vocab_size:,}. Give more, or a smaller data.vocab_size."
        )
    return [Rung(width=width, depth=depth, flops=[flops]) for width, depth in sorted(shapes)]


def _family(spec: Spec) -> Family:
    model = spec.model
    family = replace(FAMILIES[model.family], own_block=model.block and _referred(model.block))
    return replace(family, activation=_referred(model.activation or family.activation))


def _referred(name: str) -> str:
    return own.refer(name) if own.is_own(name) else name


def _draft(spec: Spec, rung: Rung, vocab_size: int) -> Draft:
    family, context = _family(spec), spec.data.context
    if rung.width:
        width = rung.width
        depth = rules.usual_depth(width) if rung.depth is None else rung.depth
    else:
        width, depth = rules.shape_for(rung.params or 0, vocab_size, rung.depth, family)
    heads = rung.heads or default_heads(width, family)
    kv_heads = rung.kv_heads or rules.usual_kv_heads(heads, family)
    window = spec.model.window or rules.usual_window(context, family) or context
    attention = heads, kv_heads, window if window < context else None
    config = ModelConfig(vocab_size, context, width, depth, *attention, rung.hidden, family)
    if width % (2 * heads):
        raise InputError(
            f"ladder: in rung {config.name}, {heads} heads cannot each take an even share."
        )
    if heads % config.key_heads:
        raise InputError(
            f"ladder: in rung {config.name}, {rung.kv_heads} kv_heads cannot share {heads} heads."
        )
    train = spec.train
    recipe = Recipe(
        rung.batch_size or train.batch_size or rules.batch_size_for(config.params, context),
        rung.learning_rate or train.learning_rate,
        train.weight_decay,
        train.warmup_steps,
        train.cooldown,
        train.schedule,
        _referred(train.optimizer),
    )
    config = counted(config)
    budgets = rung if rung.has_budgets else spec.ladder
    return Draft(config, recipe, tuple(budgets.tokens_for(config.params)))


def _merge(key: str, drafts: list[Draft]) -> list[Draft]:
    """A rung can be listed again to give it more budgets, and for nothing else."""
    merged: dict[str, Draft] = {}
    for draft in drafts:
        first = merged.setdefault(draft.config.name, draft._replace(tokens=()))
        if first[:2] != draft[:2] or set(first.tokens) & set(draft.tokens):
            raise InputError(f"{key}: rung {draft.config.name} is there twice. List it once.")
        merged[draft.config.name] = draft._replace(tokens=first.tokens + draft.tokens)
    return list(merged.values())
