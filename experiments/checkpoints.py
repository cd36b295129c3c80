"""The checkpoints of a sweep, for the commands that take its folder as a model."""

import logging
from pathlib import Path
from typing import Any

from analysis.counts import format_count
from lab import files
from lab.errors import InputError

log = logging.getLogger(__name__)


def points_of(name: str) -> list[dict[Any, Any]] | None:
    """The finished rows of a sweep, with paths that hold from here. None if it is no sweep."""
    if files.is_url(name) or not Path(name, "runs.csv").is_file():
        return None
    import pandas as pd

    try:
        runs = pd.read_csv(Path(name, "runs.csv"), converters={"variant": str})
        runs = runs[["variant", "seed", "rung", "params", "tokens", "loss", "checkpoint"]]
        runs = runs.astype({"loss": float}).dropna()
    except (KeyError, ValueError):
        raise InputError(f"{name}: its runs.csv is not that of a sweep.") from None
    if runs.empty:
        raise InputError(f"{name}: this sweep has no finished point.")
    paths = [path if files.is_url(path) else str(Path(name, path)) for path in runs["checkpoint"]]
    return runs.assign(checkpoint=paths).to_dict("records")


def best_of(name: str) -> str:
    """The point of a sweep with the lowest loss. Any other name stays as it is."""
    if not (points := points_of(name)):
        return name
    best = min(points, key=lambda point: point["loss"])
    log.info("Taking rung %s at %s tokens.", best["rung"], format_count(best["tokens"]))
    return str(best["checkpoint"])
