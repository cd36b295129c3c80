"""A published model onto a mesh, a tensor at a time. No pickle is opened, and no code is run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh
from jaxtyping import PyTree
from safetensors import SafetensorError, safe_open

from lab import files
from lab.errors import InputError
from lab.model.config import ModelConfig
from lab.model.trained import Model
from lab.pretrained import configs, hub, vocabulary, weights
from lab.train.placement import abstract_weights

FLOATS = ("F64", "F32", "F16", "BF16")


def read_config(name: str) -> tuple[ModelConfig, dict[str, Any]]:
    """Ours, and the file's."""
    if not (path := hub.find(name, "config.json")):
        raise InputError(f"{name}: not a model. It has no config.json.")
    try:
        return configs.read(published := dict(files.read_json(path))), published
    except InputError as error:
        raise InputError(f"{name}, config.json: {error}") from None
    except (TypeError, ValueError):
        raise InputError(f"{name}, config.json: damaged, or a key has the wrong type.") from None


def read_published(name: str, mesh: Mesh | None = None) -> Model:
    config, published = read_config(name)
    abstract_weights(config, mesh)  # One that is too large is refused before it is downloaded.
    stored = _open(config, hub.weight_files(name))
    tokenizer = vocabulary.read(name, published)
    head, table = weights.head_name(config), next(iter(weights.table(config, ["embedding"])))
    if config.family.tied and head in stored:
        if table not in stored:
            stored[table] = stored.pop(head)
        elif np.array_equal(_tensor(*stored[head]), _tensor(*stored[table])):
            del stored[head]
        else:
            config = replace(config, family=replace(config.family, tied=False))
    try:
        return Model(config, _place(config, stored, abstract_weights(config, mesh)), tokenizer)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _open(config: ModelConfig, paths: list[Path]) -> dict[str, tuple[Path, str]]:
    stored: dict[str, tuple[Path, str]] = {}
    for path in paths:
        try:
            with safe_open(path, "numpy") as file:
                keys = [key for key in list(file.keys()) if not weights.BUFFERS.fullmatch(key)]
        except SafetensorError as error:
            raise InputError(f"{path}: damaged or cut short ({error}). Fetch it again.") from None
        stored |= {weights.full_name(config, key): (path, key) for key in keys}
    return stored


def _tensor(path: Path, key: str) -> np.ndarray:
    with safe_open(path, "numpy") as file:  # Opened anew, so that its pages do not pile up.
        if (kind := file.get_slice(key).get_dtype()) not in FLOATS:
            raise InputError(f"{key} is stored as {kind}. Quantized weights are not implemented.")
        return np.asarray(file.get_tensor(key), np.float32)


def _place(config: ModelConfig, stored: dict[str, tuple[Path, str]], abstract: PyTree) -> PyTree:
    shapes, params = flatten_dict(abstract, sep="/"), {}
    table = weights.table(config, shapes)
    if odd := sorted(table.keys() ^ stored.keys()):
        fault = "is missing" if odd[0] in table else "has no place in the model of config.json"
        raise InputError(f"the weight {odd[0]} {fault}.")
    for name, paths in table.items():
        tensor = _tensor(*stored[name])
        fits = tensor.size == sum(shapes[path].size for path in paths)
        parts = weights.split(config, paths, tensor) if fits else [tensor]
        for path, part in zip(paths, parts, strict=False):
            if not fits or part.shape != shapes[path].shape:
                raise InputError(f"the weight {name} has a shape {tensor.shape} unlike its config.")
            params[path] = jax.device_put(part, shapes[path].sharding)
    return unflatten_dict(params, sep="/")
