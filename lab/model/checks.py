"""Tries fast kernels against the reference, so that a chip we never saw cannot give a wrong law."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lab.model.accelerator_kernels import AcceleratorKernels
from lab.model.config import ModelConfig
from lab.model.kernels import Head, Kernels

# Of the norm. Rounding to bfloat16 gives about 0.005, and a mask that is off by one over 0.1.
TOLERANCES = {"float32": 1e-4, "bfloat16": 2e-2}
MAX_TIME = 1024
MAX_WINDOW = 24  # In a longer window, one token too many would hide in the rounding.


def fault(kernels: Kernels, config: ModelConfig) -> str | None:
    """What is wrong with some kernels, on a small input like a rung's. None if nothing is."""
    try:
        found = errors(kernels, config)
    except Exception as error:  # A chip can refuse a kernel in any number of ways.
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
    wrong = (name for name, error in found.items() if not error <= TOLERANCES[kernels.precision])
    return ", ".join(f"{name} is off by {found[name]:.2%}" for name in wrong) or None


def errors(kernels: Kernels, config: ModelConfig) -> dict[str, float]:
    """Each kernel's relative error: the worst of its value and its gradients."""
    chance = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return chance.standard_normal(shape, np.float32)

    time, group = min(config.context, MAX_TIME), config.heads // config.key_heads
    window = config.window and min(config.window, MAX_WINDOW)
    heads = [normal(2, count, time, config.head_dim) for count in (2 * group, 2, 2)]
    x, weight = normal(2, 96, 64), normal(64, 512) / 8
    labels = chance.integers(512, size=(2, 96)), normal(2, 96) ** 2
    if isinstance(kernels, AcceleratorKernels):
        kernels = replace(kernels, chunk_logits=40 * 512)
    return {
        "matmul": _error(lambda k, *inputs: k.matmul(*inputs), kernels, x, weight),
        "attention": _error(lambda k, *inputs: k.attention(*inputs, window), kernels, *heads),
        "loss": _error(lambda k, x, w: k.loss(x, Head(w), *labels), kernels, x, weight),
    }


def _error(call: Callable[..., Any], kernels: Kernels, *inputs: np.ndarray) -> float:
    def run(chosen: Kernels) -> list[np.ndarray]:
        def value_and_grads(*inputs: jax.Array) -> tuple[jax.Array, ...]:
            value, pull = jax.vjp(lambda *inputs: call(chosen, *inputs), *inputs)
            return value, *pull(jnp.cos(jnp.arange(value.size)).reshape(value.shape))

        return jax.device_get(jax.jit(value_and_grads)(*inputs))

    pairs = zip(run(kernels), run(Kernels()), strict=True)
    sizes = [np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs]
    return float(np.nan_to_num(sizes, nan=math.inf).max())
