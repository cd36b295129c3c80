"""The three functions behind which back ends differ, written plainly.

In float32 these are the reference that every tuned kernel is tested against.
"""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Precision = Literal["float32", "bfloat16"]


@dataclass(frozen=True)
class Kernels:
    """Matmuls take their inputs in `precision`. Their sums, and all else, are in float32."""

    precision: Precision = "float32"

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
        key: Float[Array, "batch head time dim"],
        value: Float[Array, "batch head time dim"],
    ) -> Float[Array, "batch head time dim"]:
        """Causal, scaled dot-product attention."""
        time, dim = query.shape[-2:]
        scores = self.einsum("bhtd,bhsd->bhts", query * dim**-0.5, key)
        weights = jax.nn.softmax(jnp.where(jnp.tri(time, dtype=bool), scores, -jnp.inf))
        return self.einsum("bhts,bhsd->bhtd", weights, value)

    def cross_entropy(
        self, logits: Float[Array, "batch time vocab"], targets: Int[Array, "batch time"]
    ) -> Float[Array, "batch time"]:
        """The loss of each target, in nats."""
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), targets[..., None], -1)[..., 0]
