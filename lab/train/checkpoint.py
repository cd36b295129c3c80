"""Orbax checkpoints, sealed with checksums: Orbax itself restores a flipped byte without a word.

Every host writes and reads its own shards. The leader does all else.
"""

import errno
import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Mesh
from jaxtyping import PyTree

from lab import files
from lab.data import tokenizer
from lab.errors import InputError
from lab.model.config import ModelConfig
from lab.model.trained import Model
from lab.train import hosts
from lab.train.placement import abstract_weights
from lab.train.step import State

FORMAT = 1
METADATA_BYTES = 200_000
TIMEOUT_SECONDS = 3600

log = logging.getLogger(__name__)
_orbax_lock = threading.Lock()  # Orbax numbers its operations with a counter for the process.


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    device_seconds: float = 0.0
    smoothed_loss: float = 0.0


class Writer:
    """Writes one checkpoint at a time. Training waits only for the copy off the devices."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._finished_at = time.monotonic()

    def write(
        self,
        folder: epath.Path,
        tree: PyTree,
        beside: Mapping[str, bytes],
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """Start to write arrays and small files. The leader calls `then` once they are sealed."""
        self.wait()
        if hosts.leads():
            files.discard(folder)
            folder.mkdir(parents=True)
            check_room_for(tree, folder)
            for name, content in beside.items():
                (folder / name).write_bytes(content)
        options = ocp.AsyncOptions(TIMEOUT_SECONDS, create_directories_asynchronously=False)
        orbax = ocp.AsyncCheckpointer(ocp.StandardCheckpointHandler(), async_options=options)
        with _orbax_lock, _system_errors(folder):
            orbax.save(folder / "arrays", tree)

        def finish() -> None:
            with _system_errors(folder):
                orbax.wait_until_finished()
            if hosts.leads():
                files.seal(folder)
                then()
            self._finished_at = time.monotonic()

        self._writing = self._thread.submit(finish)

    def idle_seconds(self) -> float:
        if self._writing and not self._writing.done():
            return 0.0
        self.wait()
        return time.monotonic() - self._finished_at

    def wait(self) -> None:
        """Return once all is written, or raise what went wrong."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()


class Saves:
    """The saved states of a trunk or of one cooldown, each in a folder named for its step."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        return [step for step in self._begun() if files.is_sealed(self.folder / str(step))]

    def save(self, writer: Writer, state: State, position: Position) -> None:
        """Save a state. Keep the one before, in case this one is damaged, and the furthest."""
        step = position.step

        def prune() -> None:
            steps = self.steps()
            self.keep(*[earlier for earlier in steps if earlier <= step][-2:], steps[-1])

        beside = {"position.json": _stamped(asdict(position))}
        writer.write(self.folder / str(step), state, beside, prune)

    def keep(self, *steps: int) -> None:
        for step in set(self._begun()) - set(steps):
            files.discard(self.folder / str(step))

    def latest(self, abstract: State, up_to: int) -> tuple[State, Position] | None:
        """The last intact save at or before a step, on the devices of `abstract`."""
        if not (found := hosts.from_leader(lambda: self._last_intact(up_to))):
            return None
        position = Position(**found)
        return _read_arrays(self.folder / str(position.step), abstract), position

    def _last_intact(self, up_to: int) -> dict[str, Any] | None:
        for step in reversed([step for step in self.steps() if step <= up_to]):
            folder = self.folder / str(step)
            if files.intact(folder):
                return _read_stamped(folder / "position.json")
            log.warning("%s is damaged. Going back to an earlier state.", folder)
            files.discard(folder)
        return None

    def _begun(self) -> list[int]:
        paths = self.folder.iterdir() if self.folder.exists() else ()
        return sorted(int(path.name) for path in paths if path.name.isdecimal())


def check_room_for(tree: PyTree, folder: files.AnyPath) -> None:
    """Orbax meets a full disk with pages of tracebacks from its threads, so look first."""
    files.check_room(folder, METADATA_BYTES + sum(x.nbytes for x in jax.tree.leaves(tree)))


def save_model(writer: Writer, folder: epath.Path, model: Model) -> None:
    config = _stamped(asdict(model.config))
    words = model.tokenizer
    beside = {"config.json": config, words.FILE: words.content}
    if isinstance(words, tokenizer.Published) or words.start:
        marks = {"start": list(words.start), "ends": [words.end, *words.other_ends]}
        beside["marks.json"] = _stamped(marks)
    writer.write(folder, model.params, beside)
    writer.wait()


def read_model(folder: Path | str, mesh: Mesh | None = None) -> Model:
    """A point's weights on this host's devices, whatever devices trained them."""
    path = files.absolute(folder)
    if not files.intact(path) or not (stored := tokenizer.stored_in(path)):
        raise _unreadable(folder)
    if marks := files.read_json(path / "marks.json"):  # It was fine-tuned from a published model.
        if isinstance(stored, tokenizer.HuggingFace):
            stored = tokenizer.Published(stored.content, marks["ends"])
        stored.start = marks["start"]
    config = read_config(folder)
    return Model(config, _read_arrays(path, abstract_weights(config, mesh)), stored)


def read_config(folder: Path | str) -> ModelConfig:
    try:
        return ModelConfig.from_dict(_read_stamped(files.absolute(folder) / "config.json"))
    except (AttributeError, KeyError, TypeError):
        raise _unreadable(folder) from None


def _unreadable(folder: Path | str) -> InputError:
    return InputError(
        f"{folder}: not a checkpoint, or a damaged one. A sweep trains a point again if you delete "
        "its folder under points/."
    )


def _stamped(values: Mapping[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT, **values}, indent=2).encode()


def _read_stamped(path: epath.Path) -> dict[str, Any]:
    files.refuse_later(values := files.read_json(path), FORMAT, path)
    return {key: value for key, value in values.items() if key != "format"}


@contextmanager
def _system_errors(folder: epath.Path) -> Iterator[None]:
    """TensorStore, which writes the arrays, gives the system's error only as words."""
    try:
        yield
    except ValueError as error:
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code), str(folder)) from error
        raise


def _read_arrays(folder: epath.Path, abstract: PyTree) -> PyTree:
    # Only the hosts that get a part wait for each other.
    readers = {device.process_index for device in jax.tree.leaves(abstract)[0].sharding.device_set}
    options = ocp.options.MultiprocessingOptions(min(readers), readers)
    with _orbax_lock:
        handler = ocp.StandardCheckpointHandler(multiprocessing_options=options)
        orbax = ocp.Checkpointer(handler, multiprocessing_options=options)
        return orbax.restore(folder / "arrays", abstract)
