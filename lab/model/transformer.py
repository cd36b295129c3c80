"""A decoder-only transformer.

Pre-norm blocks with RMSNorm, rotary positions, QK-norm, offset keys and a squared ReLU, and no
gains or biases. Every layer that writes to the residual stream or the logits starts at zero.
Weights name their axes, and `lab.model.sharding` decides how each name is sharded.
"""

from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from lab.model.config import EXPANSION, ModelConfig
from lab.model.kernels import Kernels
from lab.model.sharding import spread

ROTARY_BASE = 10_000.0
MAX_SCORE = 8.0  # Of attention, for every size of head, so that narrow heads are as sharp as wide.


def normalize(x: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
    """Scale to a root mean square of one (RMSNorm, Zhang and Sennrich 2019)."""
    rows = x.reshape(-1, x.shape[-1])  # With one head, XLA would sum this slowly on a CPU.
    return (rows * jax.lax.rsqrt(jnp.square(rows).mean(-1, keepdims=True) + 1e-6)).reshape(x.shape)


def rotate(x: Float[Array, "batch head time dim"]) -> Float[Array, "batch head time dim"]:
    """Turn each pair of features by its position's angle (RoPE, Su et al. 2021)."""
    time, dim = x.shape[-2:]
    angles = np.outer(np.arange(time), ROTARY_BASE ** (-np.arange(0, dim, 2) / dim))
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)


def offset(key: Float[Array, "batch head time dim"]) -> Float[Array, "batch head time dim"]:
    """Take the slowly turning half of each key from the token before (as in modded-nanogpt).

    One head can then look up what followed an earlier token. Otherwise that takes two layers, which
    learn it abruptly at some size (Olsson et al. 2022), and no law forecasts across that step.
    """
    pairs = key.shape[-1] // 2
    slow = np.tile(np.arange(pairs) >= pairs // 2, 2)
    return jnp.where(slow, jnp.pad(key, [(0, 0), (0, 0), (1, 0), (0, 0)])[:, :, :-1], key)


class Linear(nn.Module):
    features: int
    axes: tuple[str, str]
    kernels: Kernels
    zero: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "batch time input"]) -> Float[Array, "batch time output"]:
        uniform = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")
        init = nn.with_logical_partitioning(
            nn.initializers.zeros if self.zero else uniform, self.axes
        )
        weight = self.param("weight", init, (x.shape[-1], self.features))
        return spread(self.kernels.matmul(x, cast(Array, weight)), "batch", "time", self.axes[1])


class Attention(nn.Module):
    config: ModelConfig
    kernels: Kernels

    @nn.compact
    def __call__(self, x: Float[Array, "batch time width"]) -> Float[Array, "batch time width"]:
        config, (batch, time, width) = self.config, x.shape

        def heads(name: str, count: int) -> Float[Array, "batch head time dim"]:
            project = Linear(count * config.head_dim, ("width", "heads"), self.kernels, name=name)
            return project(x).reshape(batch, time, count, -1).swapaxes(1, 2)

        query = rotate(normalize(heads("query", config.heads))) * (
            MAX_SCORE * config.head_dim**-0.5
        )
        key = offset(rotate(normalize(heads("key", config.key_heads))))
        mixed = self.kernels.attention(query, key, heads("value", config.key_heads), config.window)
        mixed = mixed.swapaxes(1, 2).reshape(x.shape)
        return Linear(width, ("heads", "width"), self.kernels, zero=True, name="out")(mixed)


class FeedForward(nn.Module):
    config: ModelConfig
    kernels: Kernels

    @nn.compact
    def __call__(self, x: Float[Array, "batch time width"]) -> Float[Array, "batch time width"]:
        width = self.config.width
        hidden = Linear(EXPANSION * width, ("width", "hidden"), self.kernels, name="up")(x)
        hidden = jnp.square(nn.relu(hidden))
        return Linear(width, ("hidden", "width"), self.kernels, zero=True, name="down")(hidden)


class Block(nn.Module):
    config: ModelConfig
    kernels: Kernels

    @nn.compact
    def __call__(self, x: Float[Array, "batch time width"]) -> Float[Array, "batch time width"]:
        x = x + Attention(self.config, self.kernels, name="attention")(normalize(x))
        return x + FeedForward(self.config, self.kernels, name="feed_forward")(normalize(x))


class Transformer(nn.Module):
    config: ModelConfig
    kernels: Kernels = Kernels()
    remat: bool = (
        False  # Keep only each block's input, and compute the block again for its gradient.
    )

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "batch time"]
    ) -> tuple[Float[Array, "batch time width"], Float[Array, "width vocab"]]:
        """The last features and the output layer, apart: their product may be too large to hold."""
        config, named = self.config, nn.with_logical_partitioning
        shape = config.vocab_size, config.width
        table = self.param(
            "embedding", named(nn.initializers.normal(1.0), ("vocab", "width")), shape
        )
        x = spread(spread(cast(Array, table), "vocab")[tokens], "batch")
        block = nn.remat(Block) if self.remat else Block
        for layer in range(config.depth):
            x = block(config, self.kernels, name=f"block_{layer}")(x)
        head = self.param("head", named(nn.initializers.zeros, ("width", "vocab")), shape[::-1])
        return normalize(x), cast(Array, head)

    @nn.nowrap
    def new_params(self, key: Array) -> PyTree:
        plain = self.clone(kernels=Kernels(), remat=False)
        return plain.init(key, jnp.zeros((1, 2), jnp.int32))["params"]

    @nn.nowrap
    def logits(
        self, params: PyTree, tokens: Int[Array, "batch time"]
    ) -> Float[Array, "batch time vocab"]:
        x, head = self.apply({"params": params}, tokens)
        return self.kernels.matmul(x, cast(Array, head))

    @nn.nowrap
    def loss(
        self,
        params: PyTree,
        inputs: Int[Array, "batch time"],
        targets: Int[Array, "batch time"],
        weights: Float[Array, "batch time"],
    ) -> Float[Array, ""]:
        """The weighted sum of the targets' losses, in nats."""
        x, head = self.apply({"params": params}, inputs)
        return self.kernels.loss(x, cast(Array, head), targets, weights)
