"""Mirrors the training logs as TensorBoard events."""

import time
import uuid
from pathlib import Path
from typing import Any

from lab.train.logs import Record
from lab.train.unit import Unit

SCALARS = ("loss", "learning_rate", "grad_norm", "tokens_per_second")


class Events:
    """One open file for each unit, in the folder of the branch that it logged last."""

    def __init__(self) -> None:
        self._writers: dict[Path, tuple[Path, Any]] = {}

    def write(self, unit: Unit, record: Record) -> None:
        # Not before there is a record: tensorboardX imports PyTorch wherever that is installed.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.proto.summary_pb2 import Summary

        folder = unit.log_folder(record["branch"])
        last, writer = self._writers.get(unit.folder, (None, None))
        if writer is None or last != folder:
            self.close(unit)
            # The synchronous writer: SummaryWriter's thread would hide a full disk.
            writer = EventsWriter(str(folder.absolute() / "events"), f".{uuid.uuid4().hex[:8]}")
            self._writers[unit.folder] = folder, writer
        values = [Summary.Value(tag=k, simple_value=v) for k, v in record.items() if k in SCALARS]
        summary = Summary(value=values)
        writer.write_event(Event(wall_time=time.time(), step=record["step"], summary=summary))
        writer.flush()

    def close(self, unit: Unit) -> None:
        if unit.folder in self._writers:
            self._writers.pop(unit.folder)[1].close()
