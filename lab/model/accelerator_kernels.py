"""Kernels for GPUs and TPUs: flash attention, and a loss whose logits never exist whole.

Flash attention is cuDNN's on a GPU, and Pallas's splash kernel on a TPU. `lab.model.checks` tries
all of these on the chip before they train.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array

from lab.model import sharding
from lab.model.kernels import Head, Kernels

CHUNK_LOGITS = 1 << 28  # On each device.
SPLASH_BLOCKS = (512, 256, 128)

Flash = Literal["cudnn", "splash"]


@dataclass(frozen=True)
class AcceleratorKernels(Kernels):
    flash: Flash | None = None
    emulate: bool = False  # Runs on a CPU: splash is interpreted, and XLA stands in for cuDNN.
    chunk_logits: int = CHUNK_LOGITS

    def __str__(self) -> str:
        return f"{self.flash or 'plain'} attention, chunked loss"

    def matmul(self, x: Array, weight: Array) -> Array:
        if self.precision == "float32":
            return super().matmul(x, weight)
        # A rounded result has a rounded gradient, so the backward pass is in half precision too.
        return (x.astype(self.precision) @ weight.astype(self.precision)).astype(jnp.float32)

    def attention(self, query: Array, key: Array, value: Array, window: int | None) -> Array:
        if self.flash is None:
            return super().attention(query, key, value, window)
        kernel = _cudnn if self.flash == "cudnn" else _splash
        spec = sharding.spec_of(key, "batch", "heads")
        attend = sharding.on_each_device(partial(kernel, window, self.emulate), [spec] * 3, spec)
        inputs = query * query.shape[-1] ** -0.5, key, value
        return attend(*(x.astype(self.precision) for x in inputs)).astype(jnp.float32)

    def loss(self, x: Array, head: Head, targets: Array, weights: Array) -> Array:
        # Each device takes the whole head and its own tokens, so chunks exchange nothing.
        spec = sharding.spec_of(targets, "batch", "scored")
        sums = sharding.on_each_device(
            lambda *share: _chunked_loss(self, *share).reshape(1, 1),
            [spec, PartitionSpec(), spec, spec],
            spec,
        )
        return sums(x, head, targets, weights).sum()


def flash_for(platform: str, precision: str, head_dim: int, context: int) -> Flash | None:
    """The flash attention that takes this shape, if one does."""
    if precision == "bfloat16" and platform == "gpu" and head_dim % 8 == 0:
        return "cudnn"
    if precision == "bfloat16" and platform == "tpu" and context % min(SPLASH_BLOCKS) == 0:
        return "splash"
    return None


def _cudnn(window: int | None, emulate: bool, *inputs: Array) -> Array:
    query, key, value = (x.swapaxes(1, 2) for x in inputs)
    return jax.nn.dot_product_attention(
        query,
        key,
        value,
        scale=1.0,
        is_causal=True,
        local_window_size=(window - 1, 0) if window else None,
        implementation="xla" if emulate else "cudnn",
    ).swapaxes(1, 2)


def _splash(window: int | None, emulate: bool, query: Array, key: Array, value: Array) -> Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, heads, time, _ = query.shape
    size = next(size for size in SPLASH_BLOCKS if time % size == 0)
    names = ("q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq")
    blocks: dict[str, Any] = {f"block_{name}": size for name in names}
    shape = time, time
    mask = splash.LocalMask(shape, (window - 1, 0), 0) if window else splash.CausalMask(shape)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * heads),
        block_sizes=splash.BlockSizes(**blocks),
        interpret=emulate,
    )
    return jax.vmap(kernel)(query, key, value)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _chunked_loss(
    kernels: AcceleratorKernels, x: Array, head: Head, targets: Array, weights: Array
) -> Array:
    return _chunked_loss_forward(kernels, x, head, targets, weights)[0]


def _chunked_loss_forward(
    kernels: AcceleratorKernels, x: Array, head: Head, targets: Array, weights: Array
) -> tuple[Array, tuple[Array, Head]]:
    """Takes each chunk's gradient while its logits are there, so that none is computed twice."""
    tokens = targets.size
    count = min(tokens, -(-tokens * head.weight.shape[1] // kernels.chunk_logits))

    def chunks(array: Array) -> Array:
        rows = array.reshape(tokens, *array.shape[2:])
        padding = [(0, -tokens % count)] + [(0, 0)] * (rows.ndim - 1)
        return jnp.pad(rows, padding).reshape(count, -1, *array.shape[2:])

    def add(head_grad: Head, chunk: list[Array]) -> tuple[Head, Any]:
        rows, *labels = chunk
        whole = jax.value_and_grad(partial(Kernels.loss, kernels), (0, 1))
        loss, (rows_grad, more) = whole(rows, head, *labels)
        return jax.tree.map(jnp.add, head_grad, more), (loss, rows_grad)

    parts = [chunks(x), chunks(targets), chunks(weights)]
    head_grad, (losses, x_grad) = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, head), parts)
    return losses.sum(), (x_grad.reshape(-1, x.shape[-1])[:tokens].reshape(x.shape), head_grad)


def _chunked_loss_backward(
    _: AcceleratorKernels, grads: tuple[Array, Head], scale: Array
) -> tuple[Array, Head, None, None]:
    x_grad, head_grad = jax.tree.map(lambda grad: scale * grad, grads)
    return x_grad, head_grad, None, None


_chunked_loss.defvjp(_chunked_loss_forward, _chunked_loss_backward)
