"""A model from its name, whoever trained it."""

from pathlib import Path

from jax.sharding import Mesh

from lab import files
from lab.errors import InputError
from lab.model.config import ModelConfig
from lab.model.trained import Model
from lab.pretrained import hub, reading
from lab.train import checkpoint


def load_model(name: Path | str, mesh: Mesh | None = None) -> Model:
    """A checkpoint of ours, a Hugging Face folder, or a model on the Hub, in float32."""
    read = checkpoint.read_model if _is_ours(name) else reading.read_published
    return read(str(name), mesh)


def load_config(name: Path | str) -> ModelConfig:
    return checkpoint.read_config(name) if _is_ours(name) else reading.read_config(str(name))[0]


def fingerprint(name: Path | str) -> str:
    """Changes when the model's files do."""
    if _is_ours(name):
        return files.digest(files.read_json(files.absolute(name) / files.CHECKSUMS))
    small = (hub.find(str(name), file) for file in ("config.json", "tokenizer.json"))
    stats = [path.stat() for path in [*hub.weight_files(str(name)), *filter(None, small)]]
    return files.digest([[str(name), stat.st_size, stat.st_mtime_ns] for stat in stats])


def _is_ours(name: Path | str) -> bool:
    folder = files.absolute(name)
    if not files.is_url(name) and folder.is_file():
        raise InputError(f"{name}: this is a file. Give the folder of a model.")
    return files.is_url(name) or files.is_sealed(folder) or (folder / "arrays").exists()
