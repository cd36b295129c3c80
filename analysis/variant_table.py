"""Reads a table with a variant column into the runs of each variant."""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis import cells, columns
from analysis.columns import quote
from analysis.errors import TableError
from analysis.sheet import Sheet, Source
from analysis.table import refuse_pooling

COSTS = {"flops": "FLOPs", "seconds": "device seconds"}
TUNED = re.compile(r"(peak|max)?(lr|learningrate)|wd|weightdecay|batch(size)?|warmup(steps)?")
TOKENIZER = re.compile(r"tokenizer|vocab(ulary)?(size)?")
POINT = ["params", "tokens"]
MOST_VARIANTS = 50


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    runs: pd.DataFrame  # With params, tokens, cost, loss and seed. Empty if all failed.
    edges: list[str]  # The settings whose best value is at the edge of its grid.


def read_variants(
    source: Source, cost: str, named: Mapping[str, str], where: Sequence[str]
) -> tuple[list[Variant], str, list[str]]:
    """The variants in their order, the unit of their losses, and notes."""
    sheet = Sheet(source, named, with_loss=True)
    chosen = {sheet.select(condition) for condition in where}
    if cost not in COSTS:
        raise TableError(f"--cost {cost}: give {' or '.join(COSTS)}.")
    for role in ("variant", "seconds")[: 1 + (cost == "seconds")]:
        if role not in sheet.places:
            raise TableError(
                f"{sheet.name}: no column for {role}. Name one with --column {role}=NAME."
            )
    spellings = sheet.cells.iloc[:, sheet.places["variant"]].groupby(
        sheet.text("variant"), sort=False
    )
    names = spellings.first().to_dict()
    if "" in names:
        row = sheet.cells.index[sheet.text("variant") == ""][0]
        raise TableError(f"{sheet.name}, row {row}: the variant is empty.")
    if not 2 <= len(names) <= MOST_VARIANTS:
        raise TableError(
            f"{sheet.name}: a comparison needs 2 to {MOST_VARIANTS} variants, and this has "
            f"{len(names)}. A sweep's spec names them under [variants]."
        )
    sheet.keep_finished()
    runs = sheet.sizes().assign(loss=sheet.numbers("loss"), seed=sheet.text("seed"))
    flops = runs.get("budget", runs["flops"])
    runs["cost"] = sheet.numbers("seconds") if cost == "seconds" else flops
    in_bits = _needs_bits(sheet, runs["loss"])
    runs["loss"] = sheet.numbers("bits_per_byte") if in_bits else runs["loss"]

    variants = []
    for key, name in names.items():
        part = copy(sheet)
        part.cells = sheet.cells[sheet.text("variant") == key]
        edges = part.text("edge").str.split().explode().dropna().unique().tolist()
        edges += _keep_the_best_settings(part, runs, name)
        refuse_pooling(part, runs.loc[part.cells.index], chosen | {sheet.places["variant"]})
        variants.append(Variant(name, runs.loc[part.cells.index], edges))
    return variants, "bits per byte" if in_bits else "nats per token", sheet.notes


def _needs_bits(sheet: Sheet, losses: pd.Series) -> bool:
    """Losses per token can be compared only under one tokenizer."""
    if (sheet.text("bits_per_byte") != "").any():
        ratios = losses / sheet.numbers("bits_per_byte")
        return bool(ratios.max() > 1.0001 * ratios.min())
    in_bits = bool(columns.candidates([sheet.header[sheet.places["loss"]]], "bits_per_byte", {}))
    for place, header in enumerate(sheet.header):
        named = TOKENIZER.fullmatch(columns.split_name(header)[0])
        if named and sheet.cells.iloc[:, place].nunique() > 1 and not in_bits:
            raise TableError(
                f"{sheet.name}: column {quote(header)} differs among the runs, so their losses per "
                "token cannot be compared. Add a column of bits_per_byte."
            )
    return False


def _keep_the_best_settings(sheet: Sheet, runs: pd.DataFrame, name: str) -> list[str]:
    """Where a point was run with several settings. Returns those that are mostly at an edge."""
    points = runs.loc[sheet.cells.index]
    settings = {
        header: sheet.cells.iloc[:, place].map(cells.number)
        for place, header in enumerate(sheet.header)
        if TUNED.fullmatch(columns.split_name(header)[0])
    }
    by_point = [points[key] for key in POINT]
    grid = {key: x for key, x in settings.items() if (x.groupby(by_point).nunique() > 1).any()}
    if not grid:
        return []
    means = points["loss"].groupby([*by_point, *grid.values()], dropna=False).transform("mean")
    best = means == means.groupby(by_point).transform("min")
    edges = []
    for key, values in grid.items():
        low, high = (values.groupby(by_point).transform(end) for end in ("min", "max"))
        at_edge = ((values == low) | (values == high)) & (values != 0)
        edges += [key] * bool(np.mean(at_edge[best & (low < high)]) >= 0.5)
    sheet.notes.append(
        f"{quote(name)} has each point at its best {' and '.join(grid)}, chosen by the very losses "
        "that are compared."
    )
    sheet.cells = sheet.cells[best]
    return edges
