"""A decoder-only transformer.

Pre-norm blocks with RMSNorm, rotary positions, QK-norm, offset keys and a squared ReLU, and no
gains or biases. Every layer that writes to the residual stream or the logits starts at zero.
Weights name their axes, and `lab.model.sharding` decides how each name is sharded.
"""

from collections.abc import Callable
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from lab.model.config import EXPANSION, ModelConfig
from lab.model.kernels import Kernels
from lab.model.sharding import spread

ROTARY_BASE = 10_000.0
MAX_SCORE = 8.0  # Of attention, for every size of head, so that narrow heads are as sharp as wide.
UNIFORM = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")
ZEROS = nn.initializers.zeros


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


def slow_half(dim: int) -> Bool[np.ndarray, " dim"]:
    """The features of a head that turn slowly with position."""
    return np.tile(np.arange(dim // 2) >= dim // 4, 2)


def offset(key: Float[Array, "batch head time dim"]) -> Float[Array, "batch head time dim"]:
    """Take the slowly turning half of each key from the token before (as in modded-nanogpt).

    One head can then look up what followed an earlier token. Otherwise that takes two layers, which
    learn it abruptly at some size (Olsson et al. 2022), and no law forecasts across that step.
    """
    earlier = jnp.pad(key, [(0, 0), (0, 0), (1, 0), (0, 0)])[:, :, :-1]
    return jnp.where(slow_half(key.shape[-1]), earlier, key)


class Linear(nn.Module):
    features: int
    axes: tuple[str, str]
    kernels: Kernels
    start: Callable[..., Array] = UNIFORM

    @nn.compact
    def __call__(self, x: Float[Array, "batch time input"]) -> Float[Array, "batch time output"]:
        init = nn.with_logical_partitioning(self.start, self.axes)
        weight = self.param("weight", init, (x.shape[-1], self.features))
        return spread(self.kernels.matmul(x, cast(Array, weight)), "batch", "time", self.axes[1])


class Attention(nn.Module):
    config: ModelConfig
    kernels: Kernels
    primed: bool

    @nn.compact
    def __call__(self, x: Float[Array, "batch time width"]) -> Float[Array, "batch time width"]:
        config, (batch, time, width) = self.config, x.shape
        dim = config.head_dim

        def heads(name: str, count: int, start: Callable[..., Array] = UNIFORM) -> Array:
            projected = Linear(count * dim, ("width", "heads"), self.kernels, start, name=name)(x)
            return projected.reshape(batch, time, count, dim).swapaxes(1, 2)

        query = rotate(normalize(heads("query", config.heads))) * (MAX_SCORE * dim**-0.5)
        key = heads("key", config.key_heads, self.matching_keys if self.primed else UNIFORM)
        key, value = offset(rotate(normalize(key))), heads("value", config.key_heads)
        mixed = self.kernels.attention(query, key, value, config.window)
        out = Linear(width, ("heads", "width"), self.kernels, ZEROS, name="out")
        return out(mixed.swapaxes(1, 2).reshape(x.shape))

    @nn.nowrap
    def matching_keys(self, rng: Array, shape: tuple[int, int]) -> Float[Array, "width keys"]:
        """First weights whose offset half is the queries', so that heads look up from the start.

        Left to chance, some seeds are slow to learn that, which on source code costs up to 7%.
        """
        count, dim = self.config.key_heads, self.config.head_dim
        queries = nn.unbox(self.variables["params"]["query"]["weight"])
        first_of_each_group = queries.reshape(shape[0], count, -1)[..., :dim].reshape(shape)
        return jnp.where(np.tile(slow_half(dim), count), first_of_each_group, UNIFORM(rng, shape))


class FeedForward(nn.Module):
    config: ModelConfig
    kernels: Kernels

    @nn.compact
    def __call__(self, x: Float[Array, "batch time width"]) -> Float[Array, "batch time width"]:
        width = self.config.width
        hidden = Linear(EXPANSION * width, ("width", "hidden"), self.kernels, name="up")(x)
        hidden = jnp.square(nn.relu(hidden))
        return Linear(width, ("hidden", "width"), self.kernels, ZEROS, name="down")(hidden)


class Block(nn.Module):
    config: ModelConfig
    kernels: Kernels
    layer: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch time width"]) -> Float[Array, "batch time width"]:
        last = self.layer == self.config.depth - 1
        x = x + Attention(self.config, self.kernels, primed=last, name="attention")(normalize(x))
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
            x = block(config, self.kernels, layer, name=f"block_{layer}")(x)
        head = self.param("head", named(ZEROS, ("width", "vocab")), shape[::-1])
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
