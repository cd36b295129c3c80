"""Writes CSV files in which users' text stays text in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lab import files

FORMULA = re.compile(r"(?!\s*[+-]?[\d.]+\s*$)\s*[=+@-]")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[Any, Any]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_guarded(row.get(name)) for name in columns] for row in rows)
    files.write_whole(path, text.getvalue())


def _guarded(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r", "\n").replace("\0", "")
    return f"'{cell}" if FORMULA.match(cell) else cell
