"""The devices that a sweep runs on: these, or others that it is only planned for."""

import os
import platform
import re
import timeit
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lab.cores import count_cores
from lab.errors import InputError
from lab.files import cache_folder
from lab.model.kernels import Kernels, Precision

GPU_MEMORY_SHARE = 0.9  # JAX would take only 0.75.
DEVICES_PER_HOST = {"gpu": 8, "tpu": 4}  # The usual, for a machine that is only named.
PACKAGES = ("scalelab", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "sentencepiece")


class Chip(NamedTuple):
    platform: str
    kind: str  # A pattern for JAX's name of it.
    memory: float
    flops: float  # Dense bfloat16, by its maker's word.


CHIPS = {
    "a100": Chip("gpu", r"NVIDIA A100.*", 80e9, 312e12),
    "h100": Chip("gpu", r"NVIDIA H100(?! PCIe| NVL).*", 80e9, 989e12),
    "h200": Chip("gpu", r"NVIDIA H200(?! NVL).*", 141e9, 989e12),
    "v4": Chip("tpu", r"TPU v4", 34e9, 275e12),
    "v5e": Chip("tpu", r"TPU v5e|TPU v5 lite", 17e9, 197e12),
    "v5p": Chip("tpu", r"TPU v5p?", 103e9, 459e12),
    "v6e": Chip("tpu", r"TPU v6e|TPU v6 lite", 34e9, 920e12),
}


@dataclass(frozen=True)
class Machine:
    platform: str
    kind: str
    devices: int
    hosts: int
    memory: float  # Bytes that each device has for us.
    precision: Precision  # The fastest that it does well.
    promised_flops: float | None = None

    def __str__(self) -> str:
        return f"{self.devices} × {self.kind}" + (f" on {self.hosts} hosts" * (self.hosts > 1))

    @property
    def peak_flops(self) -> float:
        """Of one device: what its maker promises, or else what a large matmul reaches."""
        return self.promised_flops or _matmul_rate(self.precision)


def configure(mesh_size: int = 0, hosts: int = 1) -> None:
    """Give JAX a device for each core, or enough for a mesh, and a cache of programs.

    Call it before JAX computes.
    """
    count = -(-mesh_size // hosts) if mesh_size and hosts > 1 else max(count_cores(), mesh_size)
    jax.config.update("jax_num_cpu_devices", count)
    jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "XLA_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses to have both.
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", str(GPU_MEMORY_SHARE))
    # An entry that a kill cut short only costs a compilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def detect() -> Machine:
    device, counts = jax.local_devices()[0], (jax.device_count(), jax.process_count())
    ram = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if device.platform == "cpu":
        info = _processor()
        kind = f"{info.get('model name', platform.machine())} core"
        half = "avx512_bf16" in info.get("flags", "")
        memory = ram / jax.local_device_count()
        return Machine("cpu", kind, *counts, memory, "bfloat16" if half else "float32")
    # NVIDIA's cards multiply bfloat16 from compute capability 8 on.
    old = str(getattr(device, "compute_capability", "")).split(".")[0] in ("5", "6", "7")
    known = (chip.flops for chip in CHIPS.values() if re.fullmatch(chip.kind, device.device_kind))
    memory = (device.memory_stats() or {}).get("bytes_limit") or ram
    precision: Precision = "float32" if old else "bfloat16"
    return Machine(
        device.platform, device.device_kind, *counts, memory, precision, next(known, None)
    )


def named(name: str) -> Machine:
    """A machine such as `h100` or `64xv5e`."""
    match = re.fullmatch(r"(?:([1-9]\d{0,4})\s*[x×]\s*)?(\w+)", name.strip().lower())
    if not match or match[2] not in CHIPS:
        raise InputError(f"--machine {name}: write it as 8xh100. Chips: {', '.join(CHIPS)}.")
    count, chip = int(match[1] or 1), CHIPS[match[2]]
    hosts = 1 if count <= 8 else -(-count // DEVICES_PER_HOST[chip.platform])
    memory = GPU_MEMORY_SHARE * chip.memory
    return Machine(chip.platform, match[2], count, hosts, memory, "bfloat16", chip.flops)


def describe() -> dict[str, str]:
    """The hardware and the versions on which a result depends."""
    facts = {"devices": str(detect()), "python": platform.python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):  # A checkout runs without being installed.
            facts[package] = version(package)
    return facts


@cache
def _matmul_rate(precision: Precision) -> float:
    on_cpu = jax.default_backend() == "cpu"
    size = 1024 if on_cpu else 8192
    x = jnp.asarray(np.random.default_rng(0).standard_normal((size, size), "f4").astype(precision))
    multiply = jax.jit(Kernels(precision).matmul)
    seconds = timeit.repeat(lambda: multiply(x, x).block_until_ready(), number=1, repeat=12)
    # On a CPU, one device's matmul spreads over all the cores.
    return 2 * size**3 / min(seconds) / (jax.local_device_count() if on_cpu else 1)


def _processor() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
