"""Finds the files of a published model: in a folder, or on the Hugging Face Hub."""

from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from lab import files
from lab.errors import InputError

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
OWNERS = {"pythia-": "EleutherAI", "gpt-neo": "EleutherAI", "SmolLM": "HuggingFaceTB"}


def find(model: str, file: str) -> Path | None:
    """None if the model has no such file."""
    if (folder := files.typed(model)).is_dir():
        return folder / file if (folder / file).is_file() else None
    if folder.parts[:1] == ("runs",):  # Where commands write. Its names are not for the Hub.
        raise InputError(f"{model}: no such folder.")
    owner = next((f"{OWNERS[start]}/" for start in OWNERS if model.startswith(start)), "")
    try:
        if isinstance(kept := huggingface_hub.try_to_load_from_cache(owner + model, file), str):
            return Path(kept)
        return None if kept else Path(huggingface_hub.hf_hub_download(owner + model, file))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.HFValidationError:
        raise InputError(f"{model}: no such folder.") from None
    except Exception as error:  # Its HTTP client has errors of its own.
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise InputError(
            f"{model}: no such folder, and the Hugging Face Hub did not give its {file}. Check the "
            f"name, the network, and your access to the model ({cause})."
        ) from error


def weight_files(model: str) -> list[Path]:
    if whole := find(model, WEIGHTS):
        return [whole]
    if not (index := find(model, INDEX)):
        raise InputError(
            f"{model}: has no {WEIGHTS}. Weights in a pickle, such as pytorch_model.bin, are never "
            "opened, since that can run code. Convert them to safetensors."
        )
    try:
        names = sorted({Path(name).name for name in files.read_json(index)["weight_map"].values()})
    except (TypeError, KeyError, AttributeError):
        raise InputError(f"{index}: damaged. It lists no weights.") from None
    found = {name: find(model, name) for name in names}
    if missing := [name for name, path in found.items() if not path]:
        raise InputError(f"{model}: {missing[0]} is missing.")
    return list(filter(None, found.values()))
