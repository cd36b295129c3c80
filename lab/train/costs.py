"""What a rung needs in memory, disk and time, by arithmetic on its shape."""

import math

from lab.model.accelerator_kernels import CHUNK_LOGITS
from lab.model.config import ModelConfig
from lab.train.machine import Machine
from lab.train.mesh import Layout

# What a block keeps for its backward pass, in bytes for each token and unit of width.
BLOCK_BYTES = 100
SMOOTH_BLOCK = 1.6  # Times that, for the families whose activations and norms keep more.
WHOLE_BYTES = 20  # Of those, what tensor parallelism does not split.
REMAT_BLOCKS = 3  # With rematerialization: the block at work, its gradients, and one to spare.
SCORE_BYTES = 12  # For each pair of tokens and head, without flash attention.
LOGIT_BYTES = 12
# The share of the peak that matmuls reach, and what all else costs a token, as so many FLOPs.
# Those of the CPU are measured, and so is the GPU's share. The rest are assumed.
EFFICIENCY = {"cpu": 0.35, "gpu": 0.4, "tpu": 0.4}
OVERHEAD_FLOPS = {"cpu": 4e5, "gpu": 3e7, "tpu": 3e7}
LEAST_STEP_SECONDS = 1e-3


def weight_bytes(config: ModelConfig, layout: Layout) -> tuple[int, int]:
    """On one device: of the blocks' matrices, and of the tables, gains and biases."""

    def share(length: int, ways: int) -> int:
        return length if length % ways else length // ways

    rows = 4 * share(config.width, layout.fsdp)
    columns = sum(share(length, layout.tensor) for length in config.block_columns)
    tables = sum(
        share(n, layout.tensor) if n == config.vocab_size else n for n in config.table_rows
    )
    layers = config.non_embedding_params / (
        config.width * sum(config.block_columns)
    )  # Or their worth.
    return round(rows * columns * layers), rows * tables + 4 * config.vector_params


def state_bytes(config: ModelConfig, layout: Layout) -> int:
    """On one device: the weights, Muon's momentum, and Adam's two moments of the rest."""
    blocks, tables = weight_bytes(config, layout)
    return 2 * blocks + 3 * tables


def step_bytes(
    config: ModelConfig, layout: Layout, micro_batch: int, remat: bool, flash: bool, on_cpu: bool
) -> int:
    """On one device, at the peak of a step."""
    weights, tokens = sum(weight_bytes(config, layout)), micro_batch * config.context
    block = config.width * (WHOLE_BYTES + (BLOCK_BYTES - WHOLE_BYTES) / layout.tensor)
    block *= 1 if config.family.activation == "relu2" else SMOOTH_BLOCK
    if not flash:
        span = min(config.context, 2 * max([w or config.context for w in config.windows] or [0]))
        block += SCORE_BYTES * span * math.ceil(config.heads / layout.tensor)
    blocks = min(config.depth, REMAT_BLOCKS) if remat else config.depth
    kept = blocks * block + 4 * config.width * config.depth
    logits = min(tokens * config.vocab_size, math.inf if on_cpu else CHUNK_LOGITS)
    head = 10 * config.vocab_size * config.width  # Whole, with its gradient.
    # Two sets of gradients and rounded weights, and later the gradients and Muon's iterations.
    passes = 2.5 * weights + tokens * kept + LOGIT_BYTES * logits + head
    if on_cpu:  # Its compiler sums every gradient whole before it shards them.
        passes += (layout.fsdp - 1) * weights
    return state_bytes(config, layout) + int(max(passes, 4 * weights))


def step_seconds(config: ModelConfig, batch_size: int, layout: Layout, machine: Machine) -> float:
    flops = config.flops_per_token + OVERHEAD_FLOPS[machine.platform]
    rate = layout.size * machine.peak_flops * EFFICIENCY[machine.platform]
    return max(batch_size * config.context * flops / rate, LEAST_STEP_SECONDS)
