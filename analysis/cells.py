"""The cells of a CSV file or a DataFrame as text, and numbers as spreadsheets write them."""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from analysis.counts import SUFFIXES
from analysis.errors import TableError

MAX_BYTES = 100_000_000
MAX_ROWS = 100_000
TITLE_ROWS = 50
SEPARATORS = ",;\t|"
NUMBER = re.compile(r"([+-]?[\d.,]*\d[.,]?)(e[+-]?\d{1,3})?([kmbgt]?)")


def read_text(path: Path, exact: bool) -> str:
    """Unless it must be `exact`, as where only numbers are read, a stray byte does no harm."""
    if not path.is_file():
        raise TableError(f"{path}: no such file. Give a CSV file, or the folder of a sweep.")
    if path.stat().st_size > MAX_BYTES:
        raise TableError(f"{path}: a table can have {MAX_BYTES:,} bytes at most.")
    try:
        text = path.read_text("utf-8-sig", "strict" if exact else "backslashreplace")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise TableError(f"{path}: this is binary, or text that is not UTF-8. Save it as UTF-8.")
    if not text.strip():
        raise TableError(f"{path}: this file is empty.")
    return text


def from_file(path: Path, known: Callable[[list[str]], int], prose: bool = False) -> pd.DataFrame:
    """The rows under a file's header, by their row numbers. `known` counts a header's columns."""
    text = read_text(path, exact=prose)
    separator, first = _find_header(text, known)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=prose)
    try:
        rows = [_trimmed(row) for row in itertools.islice(reader, first, None)]
    except csv.Error as error:
        raise TableError(f"{path}, row {reader.line_num}: not valid CSV ({error}).") from None
    header = rows[0]
    body = {first + n: row for n, row in enumerate(rows, 1) if row and row != header}
    _check_length(len(body), str(path))
    for number, row in body.items():
        if len(row) > len(header):
            raise TableError(
                f"{path}, row {number}: {len(row)} cells under a header of {len(header)}. "
                "Put quotes around a cell that has the separator in it."
            )
        if not prose and any("\n" in cell and cell.count(separator) >= len(header) for cell in row):
            raise TableError(f"{path}, row {number}: a quote opens here and takes in later rows.")
        row += [""] * (len(header) - len(row))
    return pd.DataFrame(list(body.values()), list(body), header, dtype=object)


def from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    _check_length(len(frame), "The table")
    if any(frame.index.names) or not frame.index.is_unique:
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    cells = frame.astype(object).map(lambda value: str(value).strip()).where(frame.notna(), "")
    return cells[frame.notna().any(axis=1)].rename(columns=str).astype(object)


def number(cell: str, unit: float = 1, decimal_comma: bool = False) -> float:
    """The value of a cell such as 1.3B, 2e9, 2,000,000 or 3,5, or NaN if it has no one value.

    `decimal_comma` settles whether 1,300 or 1.300 is thirteen hundred.
    """
    if not (match := NUMBER.fullmatch(re.sub(r"(?<=\d)[\s'’_]+", "", cell.lower()))):
        return math.nan
    digits, exponent, suffix = match.groups("")
    group, point = ".," if decimal_comma else ",."
    if re.fullmatch(rf"[1-9]\d{{0,2}}([{group}]\d{{3}})+([{point}]\d*)?", digits):
        if (suffix or exponent) and point not in digits and digits.count(group) == 1:
            return math.nan  # Such as 1,300B, which could be either.
        digits = digits.replace(group, "")
    digits = digits.replace(",", ".")
    if digits.count(".") > 1:
        return math.nan
    return float(digits + exponent) * (SUFFIXES[suffix] if suffix else unit)


def _find_header(text: str, known: Callable[[list[str]], int]) -> tuple[str, int]:
    """The separator and the row, under any title, that give the most columns that are known."""
    scores = {}
    for separator in SEPARATORS:
        start = io.StringIO(text[: csv.field_size_limit() - 1])
        reader = csv.reader(start, delimiter=separator, skipinitialspace=True)
        for place, row in enumerate(map(_trimmed, itertools.islice(reader, TITLE_ROWS))):
            scores[separator, place] = known(row) * (len(row) > 1), len(row)
    return max(scores, key=lambda key: scores[key])


def _trimmed(row: list[str]) -> list[str]:
    row = [cell.strip() for cell in row]
    while row and not row[-1]:
        row.pop()
    return row


def _check_length(rows: int, source: str) -> None:
    if rows > MAX_ROWS:
        raise TableError(f"{source}: a table can have {MAX_ROWS:,} rows, and this has {rows:,}.")
