"""Spells out the variants of a spec, and the trials of their grids, as plain specs."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

from experiments.schema import Spec
from experiments.spec import checked, set_key
from lab.errors import InputError

DEFAULT, BASELINE = "default", "baseline"
TABLES = ("data", "model", "ladder", "train")
SHARED = ("data.validation", "train.seed", "train.save_every", "train.checkpoints")
MOST_TRIALS = 100


class Trial(NamedTuple):
    """A variant, with one value of each setting of its grid."""

    variant: str
    settings: dict[str, Any]
    edges: list[str]  # The settings that are at an end of their grid, with room beyond it.
    spec: Spec


def trials_of(spec: Spec) -> list[Trial]:
    variants = spec.variants or {DEFAULT: {}}
    if len(variants) == 1 and BASELINE not in variants and any(variants.values()):
        variants = {BASELINE: {}, **variants}
    if len({name.lower() for name in variants}) < len(variants):
        raise InputError("variants: two names differ only in their letter case.")
    trials = [trial for name in variants for trial in _trials(spec, name, variants[name])]
    counts = Counter(trial.variant for trial in trials)
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise InputError(
            f"grid: every variant needs as many trials, or a verdict would measure who was tuned "
            f"more. Now {listed}."
        )
    return trials


def dotted(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        inner = (
            dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
        flat |= inner
    return flat


def _trials(spec: Spec, name: str, table: dict[str, Any]) -> Iterator[Trial]:
    place, given = f"variants.{name}" if spec.variants else "grid", dotted(table)
    changes = {key: value for key, value in given.items() if not key.startswith("grid.")}
    # What a variant sets itself is not tuned for it.
    grid = {key: values for key, values in dotted(spec.grid).items() if key not in changes}
    grid |= {key.removeprefix("grid."): given[key] for key in given if key not in changes}
    for key in (*changes, *grid):
        if key in SHARED or key.partition(".")[0] not in TABLES:
            raise InputError(
                f"{place}: {key} cannot vary. A key starts with one of {', '.join(TABLES)}, and "
                "all variants share their seeds and validation text."
            )
    for key, values in grid.items():
        if key.startswith("ladder") or not isinstance(values, list) or len(values) < 2:
            raise InputError(
                f"{place}: a grid gives two values or more, and none of the ladder ({key})."
            )
    if math.prod(map(len, grid.values())) > MOST_TRIALS:
        raise InputError(f"{place}: a grid can have {MOST_TRIALS} trials at most.")

    def changed(settings: dict[str, Any]) -> Spec:
        values = spec.model_dump(exclude={"variants", "grid"}, exclude_none=True)
        for key, value in deepcopy(changes | settings).items():
            set_key(values, key, value)
        return checked(Spec, values, place)

    points = [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]
    specs = [changed(point) for point in points]
    # As they were read, so that "16k" is a number.
    points = [{key: dotted(each.model_dump())[key] for key in grid} for each in specs]
    for point, each in zip(points, specs, strict=True):
        edges = [key for key in grid if _at_an_edge(point[key], [x[key] for x in points])]
        yield Trial(name, point, edges, each)


def _at_an_edge(value: Any, values: list[Any]) -> bool:
    """Nothing lies beyond 0, nor beyond a value that is no number."""
    return isinstance(value, int | float) and value != 0 and value in (min(values), max(values))
