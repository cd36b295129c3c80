"""The three functions behind which back ends differ, written plainly.

In float32 these are the reference that every tuned kernel is tested against.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Precision = Literal["float32", "bfloat16"]
LEAST_BAND = 16  # Of a sliding window's blocks. Smaller matmuls are no faster.


class Head(NamedTuple):
    weight: Float[Array, "width vocab"]
    bias: Float[Array, " vocab"] | None = None


@dataclass(frozen=True)
class Kernels:
    """Matmuls take their inputs in `precision`. Their sums, and all else, are in float32."""

    precision: Precision = "float32"

    def __str__(self) -> str:
        return "plain attention, plain loss"

    def einsum(self, subscripts: str, left: Array, right: Array) -> Array:
        return jnp.einsum(
            subscripts,
            left.astype(self.precision),
            right.astype(self.precision),
            # Accelerators round float32 inputs unless told not to.
            precision="highest" if self.precision == "float32" else None,
            preferred_element_type=jnp.float32,
        )

    def matmul(
        self, x: Float[Array, "*batch input"], weight: Float[Array, "input output"]
    ) -> Float[Array, "*batch output"]:
        return self.einsum("...i,io->...o", x, weight)

    def attention(
        self,
        query: Float[Array, "batch head time dim"],
        key: Float[Array, "batch key_head time dim"],
        value: Float[Array, "batch key_head time dim"],
        window: int | None,
    ) -> Float[Array, "batch head time dim"]:
        """Causal, scaled dot-product attention. Neighbouring query heads share a key head."""
        batch, heads, time, dim = query.shape
        query, key, value = stack_heads(query, key, value)
        size = max(window or time, LEAST_BAND)
        if time <= 2 * size:
            steps = jnp.arange(time)
            mixed = self.mix(query, key, value, visible(steps, steps, window))
            return mixed.reshape(batch, heads, time, dim)

        # A block of queries sees only its own block of keys and the one before.
        def blocks(x: Array, behind: int = 0) -> Array:
            padded = jnp.pad(x, [(0, 0), (behind, -time % size), (0, 0)])
            return padded[:, : time + -time % size].reshape(-1, size, dim)

        key, value = (jnp.concatenate([blocks(x, size), blocks(x)], 1) for x in (key, value))
        starts = jnp.tile(jnp.arange(0, time, size), batch * heads)[:, None]
        seen = visible(starts + jnp.arange(size), starts + jnp.arange(-size, size), window)
        mixed = self.mix(blocks(query), key, value, seen)
        return mixed.reshape(batch, heads, -1, dim)[:, :, :time]

    def mix(
        self,
        query: Float[Array, "stack query dim"],
        key: Float[Array, "stack key dim"],
        value: Float[Array, "stack key dim"],
        seen: Bool[Array, "*stack query key"],
    ) -> Float[Array, "stack query dim"]:
        scores = jnp.where(seen, self.einsum("btd,bsd->bts", query, key), -jnp.inf)
        return self.einsum("bts,bsd->btd", jax.nn.softmax(scores), value)

    def logits(self, x: Float[Array, "*batch width"], head: Head) -> Float[Array, "*batch vocab"]:
        product = self.matmul(x, head.weight)
        return product if head.bias is None else product + head.bias

    def loss(
        self,
        x: Float[Array, "*batch width"],
        head: Head,
        targets: Int[Array, "*batch"],
        weights: Float[Array, "*batch"],
    ) -> Float[Array, ""]:
        """The weighted sum of the targets' losses, in nats."""
        return (self.cross_entropy(self.logits(x, head), targets) * weights).sum()

    def cross_entropy(
        self, logits: Float[Array, "*batch vocab"], targets: Int[Array, "*batch"]
    ) -> Float[Array, "*batch"]:
        # Picked out by a mask, whose gradient fuses. That of a gather is a scatter, which does not.
        is_target = jnp.arange(logits.shape[-1]) == targets[..., None]
        return jax.nn.logsumexp(logits, -1) - jnp.where(is_target, logits, 0).sum(-1)


def visible(
    queries: Int[Array, "*stack query"], keys: Int[Array, "*stack key"], window: int | None
) -> Bool[Array, "*stack query key"]:
    """Which keys each query sees, from their positions."""
    distance = queries[..., None] - keys[..., None, :]
    seen = (distance >= 0) & (keys[..., None, :] >= 0)
    return seen & (distance < window) if window else seen


def stack_heads(query: Array, key: Array, value: Array) -> list[Float[Array, "stack time dim"]]:
    """The inputs of `mix`: scaled queries, and a key and a value for each of their heads."""
    _, heads, time, dim = query.shape
    inputs = query * dim**-0.5, repeat_heads(key, heads), repeat_heads(value, heads)
    # Heads join the batch: on a CPU, XLA sums an array that has an axis of one very slowly.
    return [x.reshape(-1, time, dim) for x in inputs]


def repeat_heads(x: Float[Array, "batch key_head time dim"], heads: int) -> Array:
    return x if x.shape[1] == heads else jnp.repeat(x, heads // x.shape[1], 1)
