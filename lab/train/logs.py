"""The training log of a trunk or a cooldown, as JSON Lines and for TensorBoard."""

import json
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

TRUNK = "trunk"
SCALARS = ("loss", "learning_rate", "grad_norm", "tokens_per_second")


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
            with suppress(ValueError):  # A line that a kill or a full disk cut short.
                records.append(json.loads(line))
    return records


class Log:
    """Appends records. Steps that are trained again after a kill are not logged twice."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._last_step = max((record["step"] for record in read(folder)), default=0)
        self._lines = (folder / "log.jsonl").open("a+b")
        self._lines.seek(0)
        self._lines.truncate(self._lines.read().rfind(b"\n") + 1)
        # The synchronous writer: SummaryWriter's thread would hide a full disk.
        self._events = EventsWriter(str(folder.absolute() / "events"), f".{uuid.uuid4().hex[:8]}")

    def write(self, record: Record) -> bool:
        """Log a record if it is new, and say whether it was."""
        if record["step"] <= self._last_step:
            return False
        self._lines.write(json.dumps(record).encode() + b"\n")
        self._lines.flush()
        values = [Summary.Value(tag=k, simple_value=v) for k, v in record.items() if k in SCALARS]
        event = Event(wall_time=time.time(), step=record["step"], summary=Summary(value=values))
        self._events.write_event(event)
        self._events.flush()
        return True

    def close(self) -> None:
        try:
            self._lines.close()
        finally:
            self._events.close()
