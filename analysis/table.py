"""Reads a table of runs, ours or anyone's, and says which rows it leaves out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from analysis import cells, columns
from analysis.columns import quote
from analysis.errors import TableError
from analysis.sheet import Sheet, Source

VARIANT = re.compile(
    r"variant|setup|setting|corpus|dataset|data|recipe|method|optimi[sz]er|arch(itecture)?|family"
    r"|tokenizer|experiment|condition|schedule|model(type|family)"
)
# Columns that tell runs apart, but not their recipes. The last four say how a point of ours ran.
REPLICATE = re.compile(
    r".*(seed|id|index|date|time)|rep(licate|eat)?|trial|copy|run|kernels|layout|microbatch|remat"
)


@dataclass(frozen=True, eq=False)
class Table:
    """`runs` has params, tokens, flops and loss, under the source's row numbers.

    Where the source has them, it also has `unique_tokens`, `rung` (which runs share a trunk) and
    `budget` (FLOPs as the source counts them, while `flops` is always 6 × params × tokens).
    """

    name: str
    runs: pd.DataFrame
    notes: list[str]


def read_table(
    source: Source,
    columns: Mapping[str, str] | None = None,
    where: Sequence[str] = (),
    drop_highest: int = 0,
) -> Table:
    """The finished runs of a CSV file, a sweep's folder or a DataFrame, less those held out."""
    sheet = Sheet(source, columns or {}, with_loss=True)
    chosen = {sheet.select(condition) for condition in where}
    sheet.keep_finished()

    runs = sheet.sizes().assign(loss=sheet.numbers("loss"))
    refuse_pooling(sheet, runs, chosen)
    if sheet.text("rung").any():
        names = sheet.text("rung") + " " + sheet.text("seed")
        runs["rung"] = names + " " + runs["params"].astype(str)
    if not 0 <= drop_highest <= len(runs):
        raise TableError(f"--drop-highest {drop_highest}: {sheet.name} has {len(runs)} runs.")
    # In one order, so that no result depends on that of the rows.
    runs = runs.sort_values(["params", "tokens", "loss"])
    highest = runs["loss"].nlargest(drop_highest).index
    sheet.keep(pd.Series(~sheet.cells.index.isin(highest), sheet.cells.index), "the highest losses")
    return Table(sheet.name, runs.drop(highest), sheet.notes)


def read_planned(source: Source) -> pd.DataFrame:
    """The params and tokens of runs that have no loss yet, in their order."""
    sheet = Sheet(source, {}, with_loss=False)
    if sheet.cells.empty:
        raise TableError(f"{sheet.name}: there are no runs under the header.")
    return sheet.sizes()


def refuse_pooling(sheet: Sheet, runs: pd.DataFrame, chosen: set[int | None]) -> None:
    """A column marks variants if its name says so, or if its few values tell like runs apart."""
    like = runs.groupby([c for c in ("params", "tokens", "unique_tokens") if c in runs]).ngroup()
    known = {place for role, place in sheet.places.items() if role not in ("rung", "variant")}
    for place, header in enumerate(sheet.header):
        name, values = columns.split_name(header)[0], sheet.cells.iloc[:, place]
        count = values.nunique()
        if count < 2 or place in known | chosen or REPLICATE.fullmatch(name):
            continue
        few = count <= min(20, len(runs) / 4)
        listed = ", ".join(map(quote, values.unique()[:10]))
        if VARIANT.fullmatch(name) or (few and values.groupby(like).nunique().max() > 1):
            raise TableError(
                f"{sheet.name}: column {quote(header)} has {count} variants ({listed}), and a law "
                "describes one. Choose it with --where COLUMN=VALUE, or list several there, with "
                "commas, to pool them."
            )
        labels = values[values != ""].map(cells.number).isna().any()
        if few and labels and values.groupby(runs["params"]).first().duplicated().any():
            sheet.notes.append(f"Fitted together: {listed} of column {quote(header)}.")
