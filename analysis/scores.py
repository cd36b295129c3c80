"""Reads a table of scores, ours or anyone's, and the records of its items where it has them."""

import math
from pathlib import Path

import pandas as pd

from analysis import cells
from analysis.columns import quote, split_name
from analysis.errors import TableError

NEEDED = ("params", "task", "shots", "metric", "value")
TEXTS = ("family", "model", "task", "metric", "seed")
NUMBERS = ("params", "shots", "value", "tokens", "loss", "items", "chance", "best")
SYNONYMS = {"parameters": "params", "numfewshot": "shots", "nshot": "shots", "score": "value"}
ACCURACIES = ("acc", "em", "exact_match", "acc_norm", "f1")  # The first that a table has is used.
RUN = ["family", "model", "seed"]


def read_scores(source: pd.DataFrame | Path) -> pd.DataFrame:
    """With every column of `TEXTS` and `NUMBERS`, under the source's row numbers."""
    if isinstance(source, pd.DataFrame):
        name, sheet = "The table", cells.from_frame(source)
    else:
        name, sheet = str(source), cells.from_file(source, _known)
    roles = [_role(column) for column in sheet.columns]
    if missing := [role for role in NEEDED if role not in roles]:
        raise TableError(
            f"{name}: no column for {missing[0]}. A table of scores has family, model, "
            f"{', '.join(NEEDED)}."
        )
    if twice := [role for role in (*TEXTS, *NUMBERS) if roles.count(role) > 1]:
        raise TableError(f"{name}: two columns could each be the {twice[0]}.")

    scores = pd.DataFrame(index=sheet.index)
    for role in TEXTS:
        scores[role] = sheet.iloc[:, roles.index(role)] if role in roles else ""
    comma = bool(sheet.iloc[:, roles.index("value")].str.contains(",").any())
    for role in NUMBERS:
        found = sheet.iloc[:, roles.index(role)] if role in roles else None
        scores[role] = math.nan if found is None else _numbers(name, role, found, comma)
    scores["metric"] = scores["metric"].str.lower().replace("accuracy", "acc")
    scores = scores.dropna(subset="value")
    if scores.empty:
        raise TableError(f"{name}: there are no scores under the header.")
    return _checked(name, scores)


def read_items(path: Path) -> pd.DataFrame | None:
    """Whether each run got each item right. Items of one `draw` had the same examples."""
    if not path.is_file():
        return None
    texts, numbers = [*RUN, "task"], ["shots", "item", "draw", "acc"]
    try:
        items = pd.read_csv(
            path, usecols=lambda name: name in texts + numbers, dtype=str, keep_default_na=False
        )
        items = items.assign(seed=items.get("seed", ""), draw=items.get("draw", items["item"]))
        return items[texts + numbers].astype(dict.fromkeys(numbers, float))
    except (KeyError, ValueError):
        raise TableError(f"{path}: these are not the records of scalelab fewshot.") from None


def _role(column: str) -> str:
    name = split_name(column)[0]
    return SYNONYMS.get(name, name)


def _known(header: list[str]) -> int:
    return len({_role(column) for column in header} & {*NEEDED})


def _numbers(name: str, role: str, column: pd.Series, comma: bool) -> pd.Series:
    def parse(cell: str) -> float:
        value = cells.number(cell.removesuffix("%"), split_name(str(column.name))[1], comma)
        return value / 100 if cell.endswith("%") else value

    values = column.map({cell: parse(cell) for cell in column.unique()}).astype(float)
    bad = ~(values.abs() < math.inf) & ((column != "") | (role in ("params", "shots")))
    bad |= (
        (values < 1) if role == "params" else (role == "shots") & ((values < 0) | (values % 1 > 0))
    )
    if bad.any():
        row = column.index[bad][0]
        advice = "Give a number" + ", or leave the cell empty" * (role not in ("params", "shots"))
        raise TableError(f"{name}, row {row}: {role} is {quote(column[row])}. {advice}.")
    return values


def _checked(name: str, scores: pd.DataFrame) -> pd.DataFrame:
    key = [*RUN, "params", "tokens", "task", "shots", "metric"]
    scores = scores.drop_duplicates([*key, "value"])
    shares = scores["metric"].isin(ACCURACIES) & ~scores["value"].between(0, 1)
    faults = {
        "an earlier row gives another value for this model, task and shots": scores.duplicated(key),
        "an accuracy is from 0 to 1, or has a % sign": shares,
        "the task or the metric is empty": (scores[["task", "metric"]] == "").any(axis=1),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise TableError(f"{name}, row {rows.idxmax()}: {fault}.")
    return scores
