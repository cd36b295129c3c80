"""Orbax checkpoints, sealed with checksums: Orbax itself restores a flipped byte without a word."""

import errno
import logging
import os
import threading
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from lab import files
from lab.data.tokenizer import Tokenizer
from lab.errors import InputError
from lab.model.config import ModelConfig
from lab.model.transformer import Transformer
from lab.train.step import State

FORMAT = 1
METADATA_BYTES = 200_000

log = logging.getLogger(__name__)
_orbax_lock = threading.Lock()  # Orbax numbers its operations with a counter for the process.


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    device_seconds: float = 0.0
    smoothed_loss: float = 0.0


class Model(NamedTuple):
    config: ModelConfig
    params: PyTree
    tokenizer: Tokenizer


class Saves:
    """The saved states of a trunk or of one cooldown, each in a folder named for its step."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("*") if path.name.isdecimal())

    def save(self, state: State, position: Position) -> None:
        """Save a state. Of those before it, keep the last, in case this one is damaged."""
        with files.sealed(self.folder / str(position.step)) as partial:
            _write_arrays(partial / "state", state)
            files.write_json(partial / "position.json", {"format": FORMAT, **asdict(position)})
        for step in [step for step in self.steps() if step < position.step][:-1]:
            files.discard(self.folder / str(step))

    def latest(self, abstract: State, up_to: int) -> tuple[State, Position] | None:
        """The last intact save at or before a step, on the devices of `abstract`."""
        for step in reversed([step for step in self.steps() if step <= up_to]):
            folder = self.folder / str(step)
            if files.intact(folder):
                position = files.read_json(folder / "position.json")
                del position["format"]
                return _read_arrays(folder / "state", abstract), Position(**position)
            log.warning("%s is damaged. Going back to an earlier state.", folder)
            files.discard(folder)
        return None


def save_model(folder: Path, model: Model) -> None:
    with files.sealed(folder) as partial:
        _write_arrays(partial / "weights", model.params)
        files.write_json(partial / "config.json", {"format": FORMAT, **asdict(model.config)})
        (partial / "tokenizer.model").write_bytes(model.tokenizer.model)


def load_model(folder: Path | str) -> Model:
    """A point's weights, on the default device, whatever devices trained them."""
    folder = Path(folder)
    if not files.intact(folder):
        raise InputError(f"{folder}: not a checkpoint, or a damaged one.")
    settings = files.read_json(folder / "config.json")
    if settings.pop("format") > FORMAT:
        raise InputError(f"{folder}: written by a later scalelab. Upgrade to open it.")
    config = ModelConfig(**settings)
    device = jax.sharding.SingleDeviceSharding(jax.devices()[0])
    shapes = nn.unbox(jax.eval_shape(Transformer(config).new_params, jax.random.key(0)))
    abstract = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=device), shapes
    )
    tokenizer = Tokenizer((folder / "tokenizer.model").read_bytes())
    return Model(config, _read_arrays(folder / "weights", abstract), tokenizer)


def _write_arrays(folder: Path, tree: PyTree) -> None:
    try:
        with _orbax_lock:
            # Orbax meets a full disk with pages of tracebacks from its threads, so look first.
            files.check_room(
                folder.parent, METADATA_BYTES + sum(x.nbytes for x in jax.tree.leaves(tree))
            )
            ocp.Checkpointer(ocp.StandardCheckpointHandler()).save(folder.absolute(), tree)
    except ValueError as error:
        # TensorStore, which writes the arrays, gives the system's error only as words.
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code), str(folder)) from error
        raise


def _read_arrays(folder: Path, abstract: PyTree) -> PyTree:
    with _orbax_lock:
        return ocp.Checkpointer(ocp.StandardCheckpointHandler()).restore(
            folder.absolute(), abstract
        )
