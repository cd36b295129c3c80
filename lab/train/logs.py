"""The training log of a trunk or a cooldown, as JSON Lines."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

TRUNK = "trunk"


class Record(TypedDict):
    """The steps of one dispatch, which ends at `step`. Loss and gradient norm are their means."""

    rung: str
    seed: int
    branch: str  # "trunk", or "cooldown-" and the budget in tokens
    step: int
    tokens: int
    loss: float
    learning_rate: float
    grad_norm: float
    tokens_per_second: float


def cooldown_branch(tokens: int) -> str:
    return f"cooldown-{tokens}"


def read(folder: Path) -> list[Record]:
    records = []
    with suppress(FileNotFoundError):
        for line in (folder / "log.jsonl").read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # A line that was cut short, or is damaged.
                if set(record := json.loads(line)) == Record.__required_keys__:
                    records.append(record)
    return records


class Log:
    """Appends records. Steps that are trained again after a kill are not logged twice."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / "log.jsonl"
        self._last_step = max((record["step"] for record in read(folder)), default=0)
        with self._path.open("a+b") as file:
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)

    def write(self, record: Record) -> bool:
        """Log a record if it is new, and say whether it was."""
        if record["step"] <= self._last_step:
            return False
        with self._path.open("a") as file:
            file.write(json.dumps(record) + "\n")
        return True
