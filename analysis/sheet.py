"""A table's cells with the column of each role, and which of its rows count."""

import operator
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from analysis import cells, columns
from analysis.columns import COUNTS, quote
from analysis.errors import TableError

Source = pd.DataFrame | Path | str

NO_LOSS = re.compile(r"|[+-]?(nan|inf(inity)?)", re.IGNORECASE)
LOSSES = ("loss", "bits_per_byte")
FAILURES = ("diverged", "failed", "crashed")
SUMMARY = re.compile(r"(grand |sub)?totals?:?|(sum|average|avg|mean|median):?", re.IGNORECASE)
COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
LEAST_COUNT = 1000  # A median under this is in some unit that the table does not state.
MOST = {"params": 1e18, "tokens": 1e21}


def name_rows(rows: pd.Index) -> str:
    more = f" and {len(rows) - 20:,} more" if len(rows) > 20 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:20]))}{more}"


class Sheet:
    """A table's cells, with the column of each role."""

    def __init__(self, source: Source, named: Mapping[str, str], with_loss: bool) -> None:
        if isinstance(source, pd.DataFrame):
            self.name, self.cells = "The table", cells.from_frame(source)
        else:
            path = Path(source, "runs.csv") if Path(source).is_dir() else Path(source)
            self.name, self.cells = str(path), cells.from_file(path, partial(columns.known, named))
        self.header = list(self.cells.columns)
        self.places = columns.assign(self.header, named, with_loss, self.name)
        self.notes: list[str] = []
        self.keep(~self._summaries(), "a total or an average")
        # A loss is never in the thousands, and a comma before one or two digits is a decimal one.
        commas = [self.text(role).str.contains(r",\d\d?(?:\D|$)").any() for role in COUNTS]
        self.decimal_comma = any(commas) or bool(self.text("loss").str.contains(",").any())
        if with_loss and "loss" not in named:
            used = self.header[self.places["loss"]]
            if others := [name for name in self.header if "loss" in name.lower() and name != used]:
                self.notes.append(
                    f"The loss is {quote(used)}. For {quote(others[0])}, use --column loss=NAME."
                )

    def text(self, role: str) -> pd.Series:
        if role not in self.places:
            return pd.Series("", self.cells.index, object)
        return self.cells.iloc[:, self.places[role]].str.lower()

    def keep(self, rows: pd.Series, why_not: str) -> None:
        if not rows.all():
            self.notes.append(f"Left out as {why_not}: {name_rows(self.cells.index[~rows])}.")
            self.cells = self.cells[rows]

    def keep_finished(self) -> None:
        self.keep(self.text("role").str.replace(r"[\s_-]", "", regex=True) != "heldout", "held out")
        failed = self.text("loss").str.fullmatch(NO_LOSS) | self.text("status").isin(FAILURES)
        self.keep(~failed, "failed, or without a loss")

    def _summaries(self) -> pd.Series:
        """The last rows that a spreadsheet sums up in: their label is in no other row."""
        found = pd.Series(False, self.cells.index)
        for _, column in self.cells.items():
            for row, cell in column.tail(5).items():
                if SUMMARY.fullmatch(cell) and (column == cell).sum() == 1:
                    found[found.index == row] = True
        return found

    def select(self, condition: str) -> int | None:
        """Keep the rows that meet a condition. Returns the column, if its values were chosen."""
        if not (match := re.fullmatch(r"\s*(.+?)\s*(<=|>=|!=|==?|<|>)\s*(.*?)\s*", condition)):
            raise TableError(f"--where {quote(condition)}: write it as setup=tuned or params>10M.")
        name, relation, wanted = match.groups()
        place = next(iter(columns.matching(self.header, name)), self.places.get(name))
        if place is not None:
            text, unit = self.cells.iloc[:, place], columns.split_name(self.header[place])[1]
            values = text.map(lambda cell: cells.number(cell, unit, self.decimal_comma))
        elif name in COUNTS:
            text = (values := self.sizes()[name]).astype(str)
        else:
            raise TableError(f"--where: {self.name} has no column called {quote(name)}.")
        if relation in COMPARE:
            rows = COMPARE[relation](values, cells.number(wanted))
        else:
            choices = [wanted, *(choice.strip() for choice in wanted.split(","))]
            rows = text.str.lower().isin([choice.lower() for choice in choices])
            rows |= values.notna() & values.isin([cells.number(choice) for choice in choices])
            rows = ~rows if relation == "!=" else rows
        if not rows.any():
            raise TableError(
                f"--where {quote(condition)}: no row of {self.name} meets it. "
                f"That column has {', '.join(map(quote, text.unique()[:10]))}."
            )
        self.cells = self.cells[rows]
        return place if relation.startswith("=") else None

    def numbers(self, role: str, needed: bool = True) -> pd.Series:
        """A column's positive numbers, and NaN for an empty cell if it is not `needed`."""
        if role not in self.places:
            return pd.Series(np.nan, self.cells.index)
        text = self.cells.iloc[:, self.places[role]]
        unit = 1 if role in LOSSES else columns.split_name(str(text.name))[1]
        comma = self.decimal_comma
        # In a loss, a dot is a decimal point even where other cells have commas.
        read = text.str.replace(".", ",") if comma and role in LOSSES else text
        values = read.map(lambda cell: cells.number(cell, unit, comma)).astype(float)
        bad = ~values.between(0, np.inf, "neither") & ((text != "") | needed)
        if bad.any():
            row = bad.index[bad][0]
            advice = ", or leave the cell empty for a failed run" if role == "loss" else ""
            raise TableError(
                f"{self.name}, row {row}: {role} is {quote(text[row])}. "
                f"Give a positive number{advice or ', such as 1.3B or 1300000000'}."
            )
        return values

    def sizes(self) -> pd.DataFrame:
        """Any two of params, tokens and flops in a row give the third."""
        params, tokens, flops = (self.numbers(role, needed=False) for role in COUNTS)
        runs = pd.DataFrame(
            {
                "params": params.fillna(flops / 6 / tokens),
                "tokens": tokens.fillna(flops / 6 / params),
            }
        )
        for role, values in runs.items():
            if len(rows := runs.index[~values.between(1, MOST[str(role)])]):
                value = values[rows[0]]
                fault = "is missing" if np.isnan(value) else f"comes to {value:.3g}"
                raise TableError(f"{self.name}, row {rows[0]}: {role} {fault}. {_IN_FULL}")
            if values.median() < LEAST_COUNT:
                raise TableError(
                    f"{self.name}: {role} are around {values.median():.3g}. {_IN_FULL}"
                )
        runs["flops"] = 6 * runs["params"] * runs["tokens"]
        if "flops" in self.places:
            runs["budget"] = flops.fillna(runs["flops"])
            if abs(np.log(ratio := (runs["budget"] / runs["flops"]).median())) > 0.1:
                self.notes.append(
                    f"The table's FLOPs are {ratio:.3g} times 6 × params × tokens, which is what "
                    "FLOPs mean in these results."
                )
        if "unique_tokens" in self.places:
            runs["unique_tokens"] = np.fmin(self.numbers("unique_tokens", False), runs["tokens"])
        return runs


_IN_FULL = 'Give counts in full, as in 1.3B, or with a unit in the header, as in "params (M)".'
