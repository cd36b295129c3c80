"""The names and layouts that `transformers` gives to the weights of each family."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from lab.model.config import ModelConfig

QKV = "attention/query attention/key attention/value"


class Names(NamedTuple):
    prefix: str  # Of all but the output layer. Some files leave it out.
    top: dict[str, str]  # From their layers to ours. Several of ours are fused in one of theirs.
    blocks: str
    block: dict[str, str]
    transposed: bool = True  # Whether a block's matrices are output × input.


def _block(norms: str, attention: str, feed_forward: str) -> dict[str, str]:
    """From their names, in the order of ours."""
    inputs = QKV.split() if len(attention.split()) == 4 else [QKV]
    return {
        **dict(zip(norms.split(), ["first_norm", "second_norm"], strict=False)),
        **dict(zip(attention.split(), [*inputs, "attention/out"], strict=True)),
        **{
            f"mlp.{theirs}": f"feed_forward/{ours}"
            for theirs, ours in zip(feed_forward.split(), ["up", "down", "gate"], strict=False)
        },
    }


_GPT_TOP = {"wte": "embedding", "wpe": "positions", "ln_f": "last_norm"}
_GPT = _block("ln_1 ln_2", "attn.c_attn attn.c_proj", "c_fc c_proj")
_APART = "{0}.q_proj {0}.k_proj {0}.v_proj {0}.{1}_proj".format
_NORMS = "input_layernorm post_attention_layernorm"
_LLAMA = Names(
    "model.",
    {"embed_tokens": "embedding", "norm": "last_norm"},
    "layers",
    _block(_NORMS, _APART("self_attn", "o"), "up_proj down_proj gate_proj"),
)
NAMES = {
    "gpt1": Names(
        "transformer.",
        {"tokens_embed": "embedding", "positions_embed": "positions"},
        "h",
        _GPT,
        transposed=False,
    ),
    "gpt2": Names("transformer.", _GPT_TOP, "h", _GPT, transposed=False),
    "gpt3": Names(
        "transformer.",
        _GPT_TOP,
        "h",
        _block("ln_1 ln_2", _APART("attn.attention", "out"), "c_fc c_proj"),
    ),
    "gptj": Names(
        "transformer.", _GPT_TOP, "h", _block("ln_1", _APART("attn", "out"), "fc_in fc_out")
    ),
    "neox": Names(
        "gpt_neox.",
        {"embed_in": "embedding", "final_layer_norm": "last_norm"},
        "layers",
        _block(_NORMS, "attention.query_key_value attention.dense", "dense_h_to_4h dense_4h_to_h"),
    ),
    "llama": _LLAMA,
    "mistral": _LLAMA,
}
# Masks and rotary speeds, which older files store although they follow from the config.
BUFFERS = re.compile(r".*\.((attn|attention)\.(bias|masked_bias)|inv_freq)|.*position_ids")


def head_name(config: ModelConfig) -> str:
    return "embed_out.weight" if config.family.name == "neox" else "lm_head.weight"


def full_name(config: ModelConfig, stored: str) -> str:
    """The name in `table` of a tensor in a file."""
    if stored in ("lm_head.weight", "embed_out.weight"):
        return head_name(config)
    prefix = NAMES[config.family.name].prefix
    return stored if stored.startswith((prefix, "lm_head.")) else prefix + stored


def table(config: ModelConfig, paths: Collection[str]) -> dict[str, list[str]]:
    """From each of their tensors to the paths of our weights in it."""
    names = NAMES[config.family.name]
    layers = {theirs: [ours] for theirs, ours in names.top.items()}
    for n in range(config.depth):
        for theirs, ours in names.block.items():
            layers[f"{names.blocks}.{n}.{theirs}"] = [f"block_{n}/{x}" for x in ours.split()]
    if config.family.block == "post-norm":
        layers[f"{names.blocks}.{config.depth - 1}.ln_2"] = ["last_norm"]
    tensors = {head_name(config): ["head"], "lm_head.bias": ["head_bias"]}
    for theirs, parts in layers.items():
        for kind, ending in [("weight", ""), ("weight", "/weight"), ("bias", "/bias")]:
            if parts[0] + ending in paths:
                tensors[f"{names.prefix}{theirs}.{kind}"] = [part + ending for part in parts]
    return {theirs: parts for theirs, parts in tensors.items() if parts[0] in paths}


def split(config: ModelConfig, paths: Sequence[str], tensor: np.ndarray) -> list[np.ndarray]:
    """Our weights in one of their tensors."""
    tensor = tensor.T if _is_transposed(config, paths[0]) else tensor
    rows = tensor.shape[:-1]
    fused = tensor.reshape(*rows, _groups(config, paths), len(paths), -1)
    order, scale = _quirk(config, paths[0])
    parts = [fused[..., n, :].reshape(*rows, -1)[..., order] for n in range(len(paths))]
    return [part * np.float32(scale) for part in parts] if scale != 1 else parts


def join(config: ModelConfig, paths: Sequence[str], parts: Sequence[np.ndarray]) -> np.ndarray:
    """The inverse of `split`."""
    order, scale = _quirk(config, paths[0])
    back = order if isinstance(order, slice) else np.argsort(order)
    rows, groups = parts[0].shape[:-1], _groups(config, paths)
    fused = np.stack([part[..., back].reshape(*rows, groups, -1) for part in parts], -2)
    tensor = fused.reshape(*rows, -1) / np.float32(scale)
    return np.ascontiguousarray(tensor.T if _is_transposed(config, paths[0]) else tensor)


def _is_transposed(config: ModelConfig, path: str) -> bool:
    return path == "head" or (path.startswith("block") and NAMES[config.family.name].transposed)


def _groups(config: ModelConfig, paths: Sequence[str]) -> int:
    """NeoX fuses queries, keys and values head by head."""
    return config.heads if config.family.name == "neox" and len(paths) > 1 else 1


def _quirk(config: ModelConfig, path: str) -> tuple[np.ndarray | slice, float]:
    """The order of a weight's columns, and a factor, that make their attention ours."""
    dim, turned = config.head_dim, config.rotary_dim
    if config.family.name == "gpt3" and "/query/" in path:  # GPT-Neo does not scale its scores.
        return slice(None), dim**0.5
    if config.family.name == "gptj" and ("/query/" in path or "/key/" in path):
        order = np.r_[0:turned:2, 1:turned:2, turned:dim]  # It turns neighbours, and we halves.
        return (np.arange(config.heads)[:, None] * dim + order).ravel(), 1.0
    return slice(None), 1.0
