"""A decoder-only transformer, whose family chooses its norms, positions and activation.

The lab's own has pre-norm blocks with RMSNorm, rotary positions, QK-norm, offset keys and a squared
ReLU, and no gains or biases. In every family, what writes to the residual stream starts at zero.
Weights name their axes, and `lab.model.sharding` decides how each name is sharded.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from lab import own
from lab.model.cache import Cache, Chunk, Heads
from lab.model.config import ModelConfig
from lab.model.families import Family
from lab.model.kernels import Head, Kernels
from lab.model.sharding import spread

MAX_SCORE = 8.0  # Of attention, for every size of head, so that narrow heads are as sharp as wide.
TIED_GAIN = 4.0  # Over the width: the last norm's gain that makes an input table an output layer.
UNIFORM = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")
ZEROS = nn.initializers.zeros
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu2": lambda x: jnp.square(nn.relu(x)),
    "relu": nn.relu,
    "gelu": lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2,
    "gelu_tanh": nn.gelu,
    "silu": nn.silu,
}

Stream = Float[Array, "batch time width"]


def normalize(x: Float[Array, "*batch features"], epsilon: float) -> Array:
    """Scale to a root mean square of one (RMSNorm, Zhang and Sennrich 2019)."""
    rows = x.reshape(-1, x.shape[-1])  # With one head, XLA would sum this slowly on a CPU.
    scale = jax.lax.rsqrt(jnp.square(rows).mean(-1, keepdims=True) + epsilon)
    return (rows * scale).reshape(x.shape)


def rotate(x: Heads, config: ModelConfig, chunk: Chunk | None = None) -> Heads:
    """Turn each pair of features by its position's angle (RoPE, Su et al. 2021)."""
    dim = config.rotary_dim
    speeds = config.family.rotary_base ** (-np.arange(0, dim, 2) / dim)
    positions = chunk.positions[:, None] if chunk else np.arange(x.shape[-2])
    angles, maths = positions[..., None] * speeds, jnp if chunk else np  # NumPy's are constants.
    cos, sin = maths.cos(angles).astype(np.float32), maths.sin(angles).astype(np.float32)
    first, second, *rest = jnp.split(x, [dim // 2, dim][: 1 + (dim < x.shape[-1])], axis=-1)
    return jnp.concatenate([first * cos - second * sin, first * sin + second * cos, *rest], axis=-1)


def slow_half(dim: int) -> Bool[np.ndarray, " dim"]:
    """The features of a head that turn slowly with position."""
    return np.tile(np.arange(dim // 2) >= dim // 4, 2)


def offset(key: Heads, cache: Cache | None) -> Heads:
    """Take the slowly turning half of each key from the token before (as in modded-nanogpt).

    One head can then look up what followed an earlier token. Otherwise that takes two layers, which
    learn it abruptly at some size (Olsson et al. 2022), and no law forecasts across that step.
    """
    padding = [(0, 0), (0, 0), (1, 0), (0, 0)]
    earlier = cache.earlier(key) if cache else jnp.pad(key, padding)[:, :, :-1]
    return jnp.where(slow_half(key.shape[-1]), earlier, key)


class Norm(nn.Module):
    family: Family
    start: float = 1.0

    @nn.compact
    def __call__(self, x: Stream) -> Stream:
        kind, shape = self.family.norm, x.shape[-1:]
        x = normalize(x - x.mean(-1, keepdims=True) if kind == "layer" else x, self.family.epsilon)
        if kind != "bare":
            x = x * self.param("weight", nn.initializers.constant(self.start), shape)
        return x + self.param("bias", ZEROS, shape) if kind == "layer" else x


class Linear(nn.Module):
    family: Family
    kernels: Kernels
    features: int
    axes: tuple[str, str]
    start: Callable[..., Array] = UNIFORM

    @nn.compact
    def __call__(self, x: Float[Array, "batch time input"]) -> Float[Array, "batch time output"]:
        init = nn.with_logical_partitioning(self.start, self.axes)
        weight = self.param("weight", init, (x.shape[-1], self.features))
        x = self.kernels.matmul(x, cast(Array, weight))
        if self.name in self.family.biased:
            x = x + self.param("bias", ZEROS, (self.features,))
        return spread(x, "batch", "time", self.axes[1])


class Attention(nn.Module):
    config: ModelConfig
    kernels: Kernels
    layer: int

    @nn.compact
    def __call__(self, x: Stream, chunk: Chunk | None) -> Stream:
        config, family, (batch, time, width) = self.config, self.config.family, x.shape
        dim, window = config.head_dim, config.windows[self.layer]
        linear = partial(Linear, family, self.kernels)
        cache = Cache(chunk, self.kernels, window) if chunk else None

        def heads(name: str, count: int, start: Callable[..., Array] = UNIFORM) -> Heads:
            projected = linear(count * dim, ("width", "heads"), start, name=name)(x)
            return projected.reshape(batch, time, count, dim).swapaxes(1, 2)

        def placed(x: Heads) -> Heads:
            x = normalize(x, family.epsilon) if family.lookup else x
            return rotate(x, config, chunk) if family.rotary else x

        primed = family.lookup and self.layer == config.depth - 1
        query = placed(heads("query", config.heads))
        key = placed(heads("key", config.key_heads, self.matching_keys if primed else UNIFORM))
        if family.lookup:
            query, key = query * (MAX_SCORE * dim**-0.5), offset(key, cache)
        attend = cache.attend if cache else partial(self.kernels.attention, window=window)
        mixed = attend(query, key, heads("value", config.key_heads))
        out = linear(width, ("heads", "width"), ZEROS, name="out")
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
    def __call__(self, x: Stream) -> Stream:
        config, family = self.config, self.config.family
        linear = partial(Linear, family, self.kernels)
        activate = ACTIVATIONS.get(family.activation) or own.get(family.activation)
        widen = partial(linear, config.hidden_dim, ("width", "hidden"))
        hidden = widen(name="up")(x)
        hidden = activate(widen(name="gate")(x)) * hidden if family.gated else activate(hidden)
        return linear(config.width, ("hidden", "width"), ZEROS, name="down")(hidden)


class Block(nn.Module):
    config: ModelConfig
    kernels: Kernels
    layer: int

    @nn.compact
    def __call__(self, x: Stream, chunk: Chunk | None) -> Stream:
        config, family = self.config, self.config.family
        attend = partial(Attention(config, self.kernels, self.layer, name="attention"), chunk=chunk)
        feed = FeedForward(config, self.kernels, name="feed_forward")
        first, second = Norm(family, name="first_norm"), Norm(family, name="second_norm")
        match family.block:
            case "pre-norm":
                x = x + attend(first(x))
                return x + feed(second(x))
            case "post-norm":
                x = first(x + attend(x))
                x = x + feed(x)
                return second(x) if self.layer < config.depth - 1 else x  # The last norm follows.
            case "parallel":
                return x + attend(first(x)) + feed(second(x))
            case "parallel, one norm":
                return x + attend(normed := first(x)) + feed(normed)


class Transformer(nn.Module):
    config: ModelConfig
    kernels: Kernels = Kernels()
    # Keep only each block's input, and compute the block again for its gradient.
    remat: bool = False

    @nn.compact
    def __call__(self, tokens: Int[Array, "batch time"], chunk: Chunk | None = None) -> Stream:
        """The last features. With a chunk, the tokens go on from the variables in `cache`."""
        config, family, width = self.config, self.config.family, self.config.width

        def table(name: str, rows: int, axis: str) -> Array:
            init = nn.with_logical_partitioning(nn.initializers.normal(1.0), (axis, "width"))
            return spread(cast(Array, self.param(name, init, (rows, width))), axis)

        x = table("embedding", config.vocab_size, "vocab")[tokens]
        if not family.rotary:
            places = chunk.positions if chunk else slice(tokens.shape[1])
            x = x + table("positions", config.context, "time")[places]
        x = spread(x, "batch")
        block = own.get(family.own_block) if family.own_block else Block
        block = nn.remat(block) if self.remat else block
        for layer in range(config.depth):
            x = block(config, self.kernels, layer, name=f"block_{layer}")(x, chunk)
        if not family.tied:
            init = nn.with_logical_partitioning(ZEROS, ("width", "vocab"))
            self.param("head", init, (width, config.vocab_size))
        if "head" in family.biased:
            self.param("head_bias", ZEROS, (config.vocab_size,))
        return Norm(family, TIED_GAIN / width if family.tied else 1.0, name="last_norm")(x)

    @nn.nowrap
    def new_params(self, key: Array) -> PyTree:
        plain = self.clone(kernels=Kernels(), remat=False)
        return plain.init(key, jnp.zeros((1, 2), jnp.int32))["params"]

    @nn.nowrap
    def head(self, params: PyTree) -> Head:
        """The output layer. It stays apart from the features, since their product is large."""
        weight = params["embedding"].T if self.config.family.tied else params["head"]
        return Head(weight, params.get("head_bias"))

    @nn.nowrap
    def logits(
        self, params: PyTree, tokens: Int[Array, "batch time"]
    ) -> Float[Array, "batch time vocab"]:
        x = cast(Array, self.apply({"params": params}, tokens))
        return self.kernels.logits(x, self.head(params))

    @nn.nowrap
    def loss(
        self,
        params: PyTree,
        inputs: Int[Array, "batch time"],
        targets: Int[Array, "batch time"],
        weights: Float[Array, "batch time"],
    ) -> Float[Array, ""]:
        """The weighted sum of the targets' losses, in nats."""
        x = cast(Array, self.apply({"params": params}, inputs))
        return self.kernels.loss(x, self.head(params), targets, weights)


@lru_cache
def named_shapes(config: ModelConfig) -> PyTree:
    """Of a model's weights, with the names of their axes. Each new config takes a trace."""
    return jax.eval_shape(Transformer(config).new_params, jax.random.key(0))
