"""A model as a folder that `transformers` loads."""

import tempfile
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict
from safetensors.numpy import save_file

from lab import files
from lab.errors import InputError
from lab.model.trained import Model
from lab.pretrained import configs, hub, vocabulary, weights


def export(model: Model, out: Path | str) -> None:
    """Write a new folder, whole or not at all."""
    out, config = Path(out).resolve(), model.config
    published, tokenizer = configs.write(config), vocabulary.publish(model.tokenizer)
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out}: is not empty. Give a new folder.")
    end = tokenizer.id_to_token(model.tokenizer.end)
    ends = [model.tokenizer.end, *model.tokenizer.other_ends] if end else [None]
    published |= {
        "bos_token_id": [*model.tokenizer.start, *ends][0],
        "eos_token_id": ends if ends[1:] else ends[0],
        "dtype": "float32",
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": end,
        "model_max_length": config.context,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    params = flatten_dict(model.params, sep="/")
    tensors = {
        name: weights.join(config, paths, [np.asarray(params[path]) for path in paths])
        for name, paths in weights.table(config, params).items()
    }
    out.parent.mkdir(parents=True, exist_ok=True)
    files.check_room(out.parent, sum(tensor.nbytes for tensor in tensors.values()))
    with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as holder:
        folder = Path(holder, "model")
        files.write_json(folder / "config.json", published)
        files.write_json(folder / "tokenizer_config.json", settings)
        files.write_whole(folder / "tokenizer.json", tokenizer.to_str())
        save_file(tensors, folder / hub.WEIGHTS, {"format": "pt"})
        folder.replace(out)
