"""What to run on this machine: precision, kernels, and each rung's share of the devices.

These choices depend on the rung and the machine alone, never on budgets or on what work is left.
That is what makes a fork or a resumed run exact to the bit.
"""

import os
import platform
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import jax

from lab.files import cache_folder
from lab.model.config import ModelConfig
from lab.model.cpu_kernels import CpuKernels
from lab.model.kernels import Kernels, Precision
from lab.train.mesh import Layout

MICRO_BATCH_TOKENS = 256  # Their activations fit in a core's second-level cache.
STEP_FLOPS_PER_CORE = 2.5e9  # A core with less than this spends too long waiting for the others.
DISPATCH_FLOPS_PER_CORE = 2e11  # About a second: progress and Ctrl-C wait for a dispatch.
MAX_DISPATCH_STEPS = 16  # Much longer queues of collectives deadlock on CPU devices.


class Placement(NamedTuple):
    layout: Layout
    micro_batch: int | None  # In sequences. None takes the batch whole.
    dispatch_steps: int


def configure(min_cpu_devices: int = 1) -> None:
    """Give JAX a device for each core and a cache of programs. Call it before JAX computes."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    jax.config.update("jax_num_cpu_devices", max(cores or 1, min_cpu_devices))
    jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # An entry that a kill cut short only costs a compilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def fastest_precision() -> Precision:
    if on_cpu():
        return "bfloat16" if "avx512_bf16" in _processor().get("flags", "") else "float32"
    # NVIDIA's cards multiply bfloat16 from compute capability 8 on.
    capability = str(getattr(jax.devices()[0], "compute_capability", ""))
    return "float32" if capability.split(".")[0] in ("5", "6", "7") else "bfloat16"


def kernels(precision: Precision) -> Kernels:
    return CpuKernels(precision) if on_cpu() else Kernels(precision)


def place(config: ModelConfig, batch_size: int, layout: Layout | None = None) -> Placement:
    """How to train a rung, in `layout` if one is given."""
    if not on_cpu():
        layout = layout or Layout(fsdp=_divisor(batch_size, jax.device_count()))
        return Placement(layout, None, MAX_DISPATCH_STEPS)
    flops = config.flops_per_token * config.context * batch_size
    cores = min(jax.device_count(), flops / STEP_FLOPS_PER_CORE)
    layout = layout or Layout(data=_divisor(batch_size, cores))
    share = batch_size // (layout.data * layout.fsdp)
    # A wide rung needs more tokens at a time, to pay for reading its weights.
    micro_batch = _divisor(share, max(MICRO_BATCH_TOKENS, 2 * config.width) / config.context)
    steps = int(DISPATCH_FLOPS_PER_CORE * layout.size / flops)
    return Placement(
        layout, micro_batch if layout.tensor == 1 else None, min(max(steps, 1), MAX_DISPATCH_STEPS)
    )


def describe() -> dict[str, str]:
    """The hardware and the versions on which a result depends."""
    kind = jax.devices()[0].device_kind
    if on_cpu():
        kind = f"{_processor().get('model name', platform.machine())} core"
    packages = ["scalelab", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "sentencepiece"]
    return {
        "devices": f"{jax.device_count()} × {kind}",
        "python": platform.python_version(),
        **{package: version(package) for package in packages},
    }


def _processor() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}


def _divisor(number: int, limit: float) -> int:
    """The largest divisor of `number` that is at most `limit`, or else 1."""
    return max((n for n in range(1, min(number, int(limit)) + 1) if number % n == 0), default=1)
