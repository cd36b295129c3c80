"""The two streams of the terminal. Neither reads markup, so users' text stays text."""

import logging
from collections.abc import Sequence

from rich.console import Console

stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else "")


def show_notes() -> None:
    """Print the packages' notes on standard error, above the progress bar if there is one."""
    for package in ("lab", "analysis", "experiments"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_Notes()], False
        logger.setLevel(logging.INFO)


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Cells in columns that line up on the right."""
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return "\n".join("".join(map(str.rjust, row, widths)).rstrip() for row in rows)
