"""The peer: a transformer as it is usually written, from Flax's own layers, with Optax's AdamW."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import PyTree

from lab.model.config import ModelConfig


class PlainTransformer(nn.Module):
    config: ModelConfig
    dtype: str

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        config, width = self.config, self.config.width
        plain: dict[str, Any] = {"use_bias": False, "dtype": self.dtype}
        x = nn.Embed(config.vocab_size, width, dtype=self.dtype)(tokens)
        x += nn.Embed(config.context, width, dtype=self.dtype)(jnp.arange(config.context))
        mask = nn.make_causal_mask(tokens[:1])
        for _ in range(config.depth):
            attention = nn.MultiHeadDotProductAttention(config.heads, **plain)
            x += attention(nn.LayerNorm(**plain)(x), mask=mask)
            hidden = nn.gelu(nn.Dense(4 * width, **plain)(nn.LayerNorm(**plain)(x)))
            x += nn.Dense(width, **plain)(hidden)
        return nn.Dense(config.vocab_size, **plain)(nn.LayerNorm(**plain)(x)).astype(jnp.float32)


def make(config: ModelConfig, dtype: str) -> tuple[PyTree, Callable[..., PyTree]]:
    """The first state, and the jitted step from a state, inputs and targets to the next."""
    model, optimizer = PlainTransformer(config, dtype), optax.adamw(1e-3)

    def loss(params: PyTree, inputs: jax.Array, targets: jax.Array) -> jax.Array:
        logits = model.apply(params, inputs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()

    def step(state: PyTree, inputs: jax.Array, targets: jax.Array) -> PyTree:
        params, moments = state
        updates, moments = optimizer.update(
            jax.grad(loss)(params, inputs, targets), moments, params
        )
        return optax.apply_updates(params, updates), moments

    params = jax.jit(model.init)(jax.random.key(0), jnp.zeros((1, config.context), jnp.int32))
    return (params, optimizer.init(params)), jax.jit(step, donate_argnums=0)
