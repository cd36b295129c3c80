"""The optimizer and its schedule, with learning rates that hold from one width to the next.

Muon updates the matrices of the blocks: its steps have a fixed spectral norm, so its rate needs no
correction for width. Adam updates the rest, at a rate that is constant for the input table, gains
and biases, and falls as 1 / width for the output layer (Yang et al. 2022). Where the input table is
the output layer too, the gain of the last norm carries that 1 / width.
"""

import inspect
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

from lab import own
from lab.errors import InputError
from lab.model import sharding
from lab.model.kernels import Kernels
from lab.model.transformer import TIED_GAIN

EMBEDDING_RATE = 4.0  # These four are multiples of the recipe's learning rate.
HEAD_RATE_AT_WIDTH_1 = 16.0
ADAMW_RATE_AT_WIDTH_1 = 16.0  # Of the blocks' matrices, where AdamW takes the place of Muon.
VECTOR_RATE = 1.0  # Of gains and biases.
COSINE_END = 0.1
MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


@dataclass(frozen=True)
class Recipe:
    batch_size: int
    learning_rate: float = 0.03
    weight_decay: float = 0.0
    warmup_steps: int = 20
    cooldown: float = 0.2  # The share of a budget's steps over which the rate falls to zero.
    schedule: Literal["trunk", "cosine"] = "trunk"
    method: str = "muon"  # Or "adamw", or a reference to a user's function that makes an optimizer.

    def fork_step(self, steps: int) -> int:
        """The step at which a budget of `steps` leaves the trunk."""
        return 0 if self.schedule == "cosine" else steps - max(1, round(self.cooldown * steps))

    def rate_factor(self, step: int, steps: int) -> float:
        """Warm up, then hold and fall as 1 − √t (Hägele et al. 2024), or follow a cosine."""
        fork = self.fork_step(steps)
        warmup = min(1, (step + 1) / max(1, self.warmup_steps))
        if self.schedule == "cosine":
            height = (1 + math.cos(math.pi * step / steps)) / 2
            return warmup * (COSINE_END + (1 - COSINE_END) * height)
        return warmup * (1 - math.sqrt(max(0, step - fork) / (steps - fork)))

    def optimizer(self, width: int, kernels: Kernels) -> optax.GradientTransformation:
        """The optimizer at its peak rates. The step scales its updates by `rate_factor`."""
        if own.is_own(self.method):
            return self._own_optimizer(width)

        def adam(multiple: float) -> optax.GradientTransformation:
            return optax.adam(multiple * self.learning_rate, b1=0.8, b2=0.99, eps=1e-10)

        def label(params: PyTree) -> PyTree:
            named = {"embedding": "embedding", "positions": "embedding", "head": "head"}
            named |= {} if "head" in params else {"last_norm": "tied_norm"}
            return jax.tree.map_with_path(
                lambda path, x: named.get(path[0].key, "matrix" if x.ndim == 2 else "other"), params
            )

        rate, decay = self.learning_rate, self.weight_decay
        adamw = optax.adamw(rate * ADAMW_RATE_AT_WIDTH_1 / width, 0.9, 0.95, weight_decay=decay)
        groups = {
            "matrix": adamw if self.method == "adamw" else muon(rate, decay, kernels),
            "embedding": adam(EMBEDDING_RATE),
            "head": adam(HEAD_RATE_AT_WIDTH_1 / width),
            "tied_norm": adam(VECTOR_RATE * TIED_GAIN / width),
            "other": adam(VECTOR_RATE),
        }
        return optax.partition(groups, label)

    def _own_optimizer(self, width: int) -> optax.GradientTransformation:
        """It gets each of the three settings that it names."""
        make = own.get(self.method)
        settings = {"learning_rate": self.learning_rate, "weight_decay": self.weight_decay}
        named = inspect.signature(make).parameters
        if unused := [name for name, value in settings.items() if value and name not in named]:
            raise InputError(f"{self.method.partition('@')[0]} must take {unused[0]}.")
        return make(
            **{k: value for k, value in (settings | {"width": width}).items() if k in named}
        )


def muon(
    learning_rate: float, weight_decay: float, kernels: Kernels
) -> optax.GradientTransformation:
    """Nesterov momentum, orthogonalized and scaled by √max(1, output / input) (Jordan et al. 2024).

    The same update as `optax.contrib.muon`, but with matrices of one shape stacked, and multiplied
    in the kernels' precision.
    """

    def orthogonalize_all(updates: PyTree, _: PyTree) -> PyTree:
        matrices, structure = jax.tree.flatten(updates)
        stacks = defaultdict(list)
        for index, matrix in enumerate(matrices):
            stacks[matrix.shape].append(index)
        for (inputs, outputs), indices in stacks.items():
            stack = jnp.stack([matrices[index] for index in indices])
            # Each device takes whole matrices, so that the iterations exchange nothing.
            padding = -len(stack) % sharding.ways("stack")
            stack = sharding.spread(jnp.pad(stack, [(0, padding), (0, 0), (0, 0)]), "stack")
            if inputs > outputs:
                stack = orthogonalize(stack.mT, kernels).mT
            else:
                stack = orthogonalize(stack, kernels) * math.sqrt(outputs / inputs)
            for index, matrix in zip(indices, stack, strict=False):
                matrices[index] = matrix
        return jax.tree.unflatten(structure, matrices)

    return optax.chain(
        optax.trace(MOMENTUM, nesterov=True),
        optax.stateless(orthogonalize_all),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(learning_rate),
    )


def orthogonalize(
    x: Float[Array, "stack short long"], kernels: Kernels
) -> Float[Array, "stack short long"]:
    """Move every singular value close to one, by five Newton–Schulz iterations."""
    a, b, c = NEWTON_SCHULZ

    def iterate(_: int, x: Array) -> Array:
        gram = kernels.einsum("nik,njk->nij", x, x)
        polynomial = b * gram + c * kernels.einsum("nik,nkj->nij", gram, gram)
        return a * x + kernels.einsum("nik,nkj->nij", polynomial, x)

    norm = jnp.sqrt(jnp.square(x).sum((-2, -1), keepdims=True))
    return jax.lax.fori_loop(0, 5, iterate, x / (norm + 1e-12))
