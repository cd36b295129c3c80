"""How a rung runs on a machine: its share of the devices, their layout, and what fits at a time.

These choices depend on the rung and the machine alone, never on budgets or on what work is left.
That is what makes a fork or a resumed run exact to the bit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import flax.linen as nn
import jax
from jax.sharding import Mesh
from jaxtyping import PyTree

from lab.errors import InputError
from lab.model.accelerator_kernels import flash_for
from lab.model.config import ModelConfig
from lab.model.kernels import Precision
from lab.model.transformer import named_shapes
from lab.train import costs
from lab.train.machine import Machine, detect
from lab.train.mesh import Layout, shard_like

STATE_SHARE = 1 / 8  # Of a device's memory. A larger state is sharded, where there are devices.
WEIGHTS_SHARE = 0.7  # Likewise, of a model that is only read.
TENSOR_WAYS = (1, 2, 4, 8)


class Pace(NamedTuple):
    step_flops: float  # A device with less than this spends too long waiting for the others.
    dispatch_flops: float  # About a second on a device: progress and Ctrl-C wait for a dispatch.
    dispatch_steps: int


CPU = Pace(2.5e9, 2e11, 16)  # Much longer queues of collectives deadlock on CPU devices.
ACCELERATOR = Pace(1e13, 2e14, 64)
CACHE_TOKENS = 256  # Their activations fit in a core's second-level cache.
ACCELERATOR_TOKENS = 65_536  # More at a time are no faster.
REMAT_TOKENS = 4096  # Fewer at a time cost more than computing each block twice.


class Placement(NamedTuple):
    layout: Layout
    micro_batch: int  # In sequences, on each device.
    dispatch_steps: int
    remat: bool = False  # Whether the backward pass computes each block again.
    memory: int = 0  # Planned bytes on each device.


def place(
    config: ModelConfig,
    batch_size: int,
    precision: Precision,
    machine: Machine,
    layout: Layout | None = None,
) -> Placement | None:
    """The first way that fits, or else the leanest. None if no layout splits the batch."""
    options = []
    for chosen in [layout] if layout else _layouts(config, batch_size, machine):
        for option in ways_to_run(config, batch_size, precision, machine, chosen):
            if option.memory <= machine.memory:
                return option
            options.append(option)
    return min(options, key=lambda option: option.memory, default=None)


def ways_to_run(
    config: ModelConfig, batch_size: int, precision: Precision, machine: Machine, layout: Layout
) -> Iterator[Placement]:
    """The micro-batches of a layout, with and without rematerialization, fastest first."""
    on_cpu = machine.platform == "cpu"
    pace = CPU if on_cpu else ACCELERATOR
    # A wide rung needs more tokens at a time, to pay for its weights. So does a sharded one.
    cached = on_cpu and layout.size == layout.data
    tokens = max(CACHE_TOKENS, 2 * config.width) if cached else ACCELERATOR_TOKENS
    sizes = _divisors(batch_size // layout.batch_ways, tokens / config.context)[::-1]
    large = [size for size in sizes if size * config.context >= REMAT_TOKENS] or sizes[:1]

    steps = int(pace.dispatch_flops * layout.size / _step_flops(config, batch_size))
    steps = min(max(steps, 1), pace.dispatch_steps)
    flash = bool(flash_for(machine.platform, precision, config.head_dim, config.context))
    # The CPU's compiler merges a recomputation with its original, and so saves nothing by it.
    for remat, micro_batches in [(False, sizes)] if on_cpu else [(False, large), (True, sizes)]:
        for size in micro_batches:
            memory = costs.step_bytes(config, layout, size, remat, flash, on_cpu)
            yield Placement(layout, size, steps, remat, memory)


def abstract_weights(config: ModelConfig, mesh: Mesh | None) -> PyTree:
    """A model's shapes on a mesh: by default one device, or all of this host's if it needs them."""
    if mesh is None:
        devices, room = jax.local_devices(), WEIGHTS_SHARE * detect().memory
        size = 4 * config.total_params
        if size > room * len(devices):
            raise InputError(
                f"The model's weights take {size / 1e9:,.1f} GB in float32, and this machine has "
                f"room for {room * len(devices) / 1e9:,.1f} GB."
            )
        count = len(devices) if size > room else 1
        mesh = Layout(fsdp=count).mesh(devices[:count])
    return shard_like(nn.unbox(named := named_shapes(config)), named, mesh)


def _layouts(config: ModelConfig, batch_size: int, machine: Machine) -> Iterator[Layout]:
    """From the devices that the rung can keep busy up to all of them."""
    counts = sorted({*_divisors(batch_size, machine.devices), machine.devices})
    if machine.platform == "tpu":  # Its chips talk only as a whole slice.
        counts = sorted({1, machine.devices})
    if machine.hosts > 1:
        counts = [machine.devices]
    pace = CPU if machine.platform == "cpu" else ACCELERATOR
    busy = _step_flops(config, batch_size) / pace.step_flops
    first = max((n for n in counts if n <= busy and batch_size % n == 0), default=counts[0])
    for count in counts[counts.index(first) :]:
        for tensor in TENSOR_WAYS:
            ways, rest = divmod(count, tensor)
            if not rest and batch_size % ways == 0 and config.width % tensor == 0:
                even = [n for n in _divisors(ways, ways) if config.width % n == 0]
                layouts = [Layout(ways // fsdp, fsdp, tensor) for fsdp in even]
                room = STATE_SHARE * machine.memory
                light = (x for x in layouts if costs.state_bytes(config, x) <= room)
                yield next(light, layouts[-1])


def _step_flops(config: ModelConfig, batch_size: int) -> int:
    return config.flops_per_token * config.context * batch_size


def _divisors(number: int, limit: float) -> list[int]:
    """Those up to `limit`, and always 1."""
    return [n for n in range(1, max(1, min(number, int(limit))) + 1) if number % n == 0]
