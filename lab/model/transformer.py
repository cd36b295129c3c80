"""A decoder-only transformer.

Pre-norm blocks with RMSNorm, rotary positions, QK-norm, offset keys and a squared ReLU, and no
gains or biases. Every layer that writes to the residual stream or the logits starts at zero.
Weights name their axes, and `lab.train.mesh` decides how each name is sharded.
"""

from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from lab.model.config import EXPANSION, ModelConfig
from lab.model.kernels import Kernels

ROTARY_BASE = 10_000.0
MAX_SCORE = 8.0  # Of attention, for every size of head, so that narrow heads are as sharp as wide.


def normalize(x: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
    """Scale to a root mean square of one (RMSNorm, Zhang and Sennrich 2019)."""
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6)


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
    def __call__(self, x: Float[Array, "*batch input"]) -> Float[Array, "*batch output"]:
        uniform = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")
        init = nn.with_logical_partitioning(
            nn.initializers.zeros if self.zero else uniform, self.axes
        )
        weight = self.param("weight", init, (x.shape[-1], self.features))
        return self.kernels.matmul(x, cast(Array, weight))


class Attention(nn.Module):
    config: ModelConfig
    kernels: Kernels

    @nn.compact
    def __call__(self, x: Float[Array, "batch time width"]) -> Float[Array, "batch time width"]:
        batch, time, width = x.shape

        def heads(name: str) -> Float[Array, "batch head time dim"]:
            projected = Linear(width, ("width", "heads"), self.kernels, name=name)(x)
            return projected.reshape(batch, time, self.config.heads, -1).swapaxes(1, 2)

        query = rotate(normalize(heads("query"))) * (MAX_SCORE * self.config.head_dim**-0.5)
        key = offset(rotate(normalize(heads("key"))))
        mixed = self.kernels.attention(query, key, heads("value")).swapaxes(1, 2).reshape(x.shape)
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

    @nn.compact
    def __call__(self, tokens: Int[Array, "batch time"]) -> Float[Array, "batch time vocab"]:
        config = self.config
        init = nn.with_logical_partitioning(nn.initializers.normal(1.0), ("vocab", "width"))
        x = cast(Array, self.param("embedding", init, (config.vocab_size, config.width)))[tokens]
        for layer in range(config.depth):
            x = Block(config, self.kernels, name=f"block_{layer}")(x)
        head = Linear(config.vocab_size, ("width", "vocab"), self.kernels, zero=True, name="head")
        return head(normalize(x))

    @nn.nowrap
    def new_params(self, key: Array) -> PyTree:
        return self.init(key, jnp.zeros((1, self.config.context), jnp.int32))["params"]

    @nn.nowrap
    def losses(
        self, params: PyTree, inputs: Int[Array, "batch time"], targets: Int[Array, "batch time"]
    ) -> Float[Array, "batch time"]:
        """The loss of each target, in nats."""
        logits = cast(Array, self.apply({"params": params}, inputs))
        return self.kernels.cross_entropy(logits, targets)
