"""Kernels tuned for XLA's CPU back end, with hand-written gradients.

Automatic differentiation would multiply float32 cotangents, at half the speed of bfloat16, and
contract over the rows of a left operand, which XLA's fast matmul library does not take. Here
every matmul of both passes has rounded inputs and a left operand that is laid out for it.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array

from lab.model.kernels import Kernels, stack_heads, visible

CAUSAL_BLOCK = 128  # Smaller matmuls lose what skipping gains.
MOST_BLOCKS = 4
WIDE = 256  # Rows longer than this are slow to transpose, so the narrower operand is.

Saved = tuple[Array, ...]


@dataclass(frozen=True)
class CpuKernels(Kernels):
    def __str__(self) -> str:
        return "cpu attention, cpu loss"

    def einsum(self, subscripts: str, left: Array, right: Array) -> Array:
        # Without barriers, XLA folds nearby transposes into a bfloat16 matmul and is then unable
        # to run it. They are dropped before fusion, so they cost nothing.
        left, right = (optimization_barrier(x.astype(self.precision)) for x in (left, right))
        return optimization_barrier(super().einsum(subscripts, left, right))

    def transposed(self, x: Array) -> Array:
        """A row-major copy of xᵀ. XLA would widen a mere view of it to float32."""
        x = x.astype(self.precision).mT
        return optimization_barrier(x.ravel()).reshape(x.shape)

    def matmul(self, x: Array, weight: Array) -> Array:
        return _matmul(self, x.reshape(-1, x.shape[-1]), weight).reshape(*x.shape[:-1], -1)

    def attention(self, query: Array, key: Array, value: Array, window: int | None) -> Array:
        """A long sequence goes in blocks of queries, each of which skips the keys after it."""
        time = query.shape[2]
        size = max(CAUSAL_BLOCK, -(-time // MOST_BLOCKS))
        if window or time <= size:
            return super().attention(query, key, value, window)
        queries, keys, values = stack_heads(query, key, value)
        steps = jnp.arange(time)

        def block(start: int, end: int) -> Array:
            seen = visible(steps[start:end], steps[:end], None)
            return self.mix(queries[:, start:end], keys[:, :end], values[:, :end], seen)

        blocks = [block(start, start + size) for start in range(0, time, size)]
        return jnp.concatenate(blocks, 1).reshape(query.shape)

    def mix(self, query: Array, key: Array, value: Array, seen: Array) -> Array:
        return _attention(self, query, key, value, seen)

    def cross_entropy(self, logits: Array, targets: Array) -> Array:
        losses = _cross_entropy(logits.reshape(-1, logits.shape[-1]), targets.ravel())
        return losses.reshape(targets.shape)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _matmul(kernels: CpuKernels, x: Array, weight: Array) -> Array:
    return kernels.einsum("ti,io->to", x, weight)


def _matmul_forward(kernels: CpuKernels, x: Array, weight: Array) -> tuple[Array, Saved]:
    return _matmul(kernels, x, weight), (x, weight)


def _matmul_backward(kernels: CpuKernels, saved: Saved, grad: Array) -> Saved:
    x, weight = saved
    x_grad = kernels.einsum("to,io->ti", grad, weight)
    if x.shape[1] > max(grad.shape[1], WIDE):
        return x_grad, kernels.einsum("ot,ti->oi", kernels.transposed(grad), x).T
    return x_grad, kernels.einsum("it,to->io", kernels.transposed(x), grad)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attention(kernels: CpuKernels, query: Array, key: Array, value: Array, seen: Array) -> Array:
    return _attention_forward(kernels, query, key, value, seen)[0]


def _attention_forward(
    kernels: CpuKernels, query: Array, key: Array, value: Array, seen: Array
) -> tuple[Array, Saved]:
    scores = jnp.where(seen, kernels.einsum("btd,bsd->bts", query, key), -jnp.inf)
    weights = jnp.exp(scores - scores.max(-1, keepdims=True)).astype(kernels.precision)
    # A column of ones makes the matmul sum the weights too, so only its small result is divided.
    value = jnp.pad(value, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    mixed = kernels.einsum("bts,bsd->btd", weights, value)
    total = mixed[..., -1:]
    output = mixed[..., :-1] / total
    return output, (query, key, value, weights, total, output)


def _attention_backward(kernels: CpuKernels, saved: Saved, grad: Array) -> tuple:
    query, key, value, weights, total, output = saved
    grad = grad / total
    # The gradient of the total rides through the same column of ones.
    grad_mixed = jnp.concatenate([grad, -(grad * output).sum(-1, keepdims=True)], -1)
    grad_scores = weights * kernels.einsum("btd,bsd->bts", grad_mixed, value)
    # The last two come out transposed, so that no time × time array has to be.
    return (
        kernels.einsum("bts,bsd->btd", grad_scores, key),
        kernels.einsum("bdt,bts->bds", kernels.transposed(query), grad_scores).mT,
        kernels.einsum("bdt,bts->bds", kernels.transposed(grad), weights).mT,
        None,
    )


@jax.custom_vjp
def _cross_entropy(logits: Array, targets: Array) -> Array:
    return _cross_entropy_forward(logits, targets)[0]


def _cross_entropy_forward(logits: Array, targets: Array) -> tuple[Array, Saved]:
    peak = logits.max(-1)
    odds = jnp.exp(logits - peak[:, None])
    total = odds.sum(-1)
    chosen = jnp.take_along_axis(logits, targets[:, None], -1)[:, 0]
    return jnp.log(total) + peak - chosen, (odds, total, targets)


def _cross_entropy_backward(saved: Saved, grad: Array) -> tuple[Array, None]:
    odds, total, targets = saved
    is_target = jnp.arange(odds.shape[-1]) == targets[:, None]
    return odds * (grad / total)[:, None] - jnp.where(is_target, grad[:, None], 0), None


_matmul.defvjp(_matmul_forward, _matmul_backward)
_attention.defvjp(_attention_forward, _attention_backward)
_cross_entropy.defvjp(_cross_entropy_forward, _cross_entropy_backward)
