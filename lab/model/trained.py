"""A model with its weights and its tokenizer."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, PyTree

from lab.data.tokenizer import Tokenizer
from lab.errors import InputError
from lab.model.config import ModelConfig


class Model(NamedTuple):
    config: ModelConfig
    params: PyTree
    tokenizer: Tokenizer

    def with_kv_heads(self, count: int) -> "Model":
        """Fewer key and value heads, each the mean of its group (Ainslie et al. 2023)."""
        config = self.config
        if count < 1 or config.key_heads % count:
            raise InputError(f"{config.key_heads} key heads cannot be pooled into {count} groups.")

        def pool(path: tuple[Any, ...], weight: Array) -> Array:
            if not any(part.key in ("key", "value") for part in path):
                return weight
            groups = weight.reshape(*weight.shape[:-1], count, -1, config.head_dim)
            return groups.mean(-2).reshape(*weight.shape[:-1], -1)

        params = jax.tree.map_with_path(pool, self.params)
        return Model(replace(config, kv_heads=count), params, self.tokenizer)
