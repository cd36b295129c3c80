"""The three functions behind which back ends differ, written plainly.

In float32 these are the reference that every tuned kernel is tested against.
"""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

Precision = Literal["float32", "bfloat16"]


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
        _, heads, time, dim = query.shape
        scores = self.einsum("bhtd,bhsd->bhts", query * dim**-0.5, repeat_heads(key, heads))
        weights = jax.nn.softmax(jnp.where(visible(time, window), scores, -jnp.inf))
        return self.einsum("bhts,bhsd->bhtd", weights, repeat_heads(value, heads))

    def loss(
        self,
        x: Float[Array, "*batch width"],
        head: Float[Array, "width vocab"],
        targets: Int[Array, "*batch"],
        weights: Float[Array, "*batch"],
    ) -> Float[Array, ""]:
        """The weighted sum of the targets' losses, in nats."""
        return (self.cross_entropy(self.matmul(x, head), targets) * weights).sum()

    def cross_entropy(
        self, logits: Float[Array, "*batch vocab"], targets: Int[Array, "*batch"]
    ) -> Float[Array, "*batch"]:
        # Picked out by a mask, whose gradient fuses. That of a gather is a scatter, which does not.
        is_target = jnp.arange(logits.shape[-1]) == targets[..., None]
        return jax.nn.logsumexp(logits, -1) - jnp.where(is_target, logits, 0).sum(-1)


def visible(time: int, window: int | None) -> Bool[np.ndarray, "time time"]:
    """Which keys each query sees."""
    return np.tri(time, dtype=bool) & ~np.tri(time, k=-(window or time), dtype=bool)


def repeat_heads(x: Float[Array, "batch key_head time dim"], heads: int) -> Array:
    return x if x.shape[1] == heads else jnp.repeat(x, heads // x.shape[1], 1)
