"""Tries a model that has a user's own block or activation, before anything rests on it."""

from dataclasses import replace
from functools import cache, partial
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from lab import own
from lab.errors import InputError
from lab.model.cache import Chunk
from lab.model.config import ModelConfig
from lab.model.transformer import Transformer, named_shapes

TIME = 16


def counted(config: ModelConfig) -> ModelConfig:
    """With the counts of its real weights."""
    if not (parts := config.family.own_parts):
        return config
    with own.blamed(parts[0]):
        tree = _shapes(config)
    blocks = jax.tree.leaves([tree[name] for name in tree if name.startswith("block_")])
    matrices = sum(x.size for x in blocks if x.ndim > 1)
    rest = sum(x.size for x in jax.tree.leaves(tree)) - config.width * sum(config.table_rows)
    return replace(config, own_counts=(matrices, rest - matrices))


@cache
def check_causal(config: ModelConfig) -> None:
    """A model that sees the token that it predicts would win every comparison."""
    model, params, tokens = _sample(config)
    changed, half = tokens.copy(), tokens.shape[1] // 2
    changed[:, half:], changed[1:] = 0, 0
    with own.blamed(config.family.own_parts[0]):
        before, after = np.asarray([*map(partial(jax.jit(model.apply), params), (tokens, changed))])
    if not np.allclose(before[0, :half], after[0, :half], atol=1e-5, equal_nan=True):
        name = config.family.own_parts[0].partition("@")[0]
        raise InputError(f"{name}: what it gives a token depends on later tokens, or other texts.")


@cache
def check_cached(config: ModelConfig) -> None:
    """Sampling and scoring read in chunks, which a block must not notice."""
    model, params, tokens = _sample(config)
    places = np.broadcast_to(np.arange(tokens.shape[1]), tokens.shape)

    def difference(params: PyTree) -> jax.Array:
        half, held, parts = tokens.shape[1] // 2, dict[str, PyTree](), list[jax.Array]()
        for part in (np.s_[:, :half], np.s_[:, half:]):
            chunk = Chunk.at(jnp.asarray(places[part]), TIME, rolling=False)
            x, changed = model.apply(params | held, tokens[part], chunk, mutable="cache")
            held, parts = dict(changed), [*parts, x]
        whole = cast(jax.Array, model.apply(params, tokens))
        return abs(jnp.concatenate(parts, 1) - whole).max()

    if not jax.jit(difference)(params) < 1e-3:
        name = config.family.own_parts[0].partition("@")[0]
        raise InputError(f"{name} mixes tokens outside the cache, so it can only be trained.")


def _shapes(config: ModelConfig) -> PyTree:
    return nn.unbox(named_shapes(config))


def _sample(config: ModelConfig) -> tuple[Transformer, PyTree, np.ndarray]:
    """Random throughout: the zeros of a new model would hide a fault."""
    small, chance = (
        replace(config, vocab_size=50, depth=min(config.depth, 2)),
        np.random.default_rng(0),
    )
    scale = np.float32(config.width**-0.5)
    params = jax.tree.map(lambda x: scale * chance.standard_normal(x.shape, "f4"), _shapes(small))
    tokens = chance.integers(1, 50, (2, min(TIME, config.context)))
    return Transformer(small), {"params": params}, tokens
