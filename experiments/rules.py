"""The rules that give a shape and a batch size to a target size, and sizes to a budget."""

import math

from lab.model.config import ModelConfig, default_heads
from lab.model.families import OWN, Family

# Steps of an eighth or less, in multiples that a matmul unit and flash attention take well.
WIDTHS = [
    *range(2, 32, 2),
    *(start + n * start // 8 for start in (32, 64, 128, 256, 512) for n in range(8)),
    *range(1024, 32_769, 128),
]
SHAPE_WEIGHT = 0.25  # Of a miss in ln depth, beside one in ln params.
TOKENS_PER_PARAM = 20  # Where an IsoFLOP minimum is expected (Hoffmann et al. 2022).
ISOFLOP_SIZES = 5
PARAMS_PER_BATCH_TOKEN = 1000
LEAST_BATCH = 16
MOST_BATCH_TOKENS = 1 << 22


def usual_depth(width: int) -> int:
    """A layer for every 64 of width as in GPT-2, and from 1,024 on fewer, as in 4096 × 32."""
    return max(2, round(min(width / 64, math.sqrt(width) / 2)))


def usual_kv_heads(heads: int, family: Family) -> int | None:
    """The most that the family has and that share the heads evenly. None is one for each."""
    most = family.kv_heads or heads
    return max(n for n in range(1, most + 1) if heads % n == 0) if most < heads else None


def usual_window(context: int, family: Family) -> int | None:
    return min(family.window, max(2, context // 2)) if family.window else None


def shape_for(
    params: float, vocab_size: int, depth: int | None = None, family: Family = OWN
) -> tuple[int, int]:
    """The width and depth that come closest to a size, without straying far from usual shapes."""

    def miss(shape: tuple[int, int]) -> float:
        heads = default_heads(shape[0], family)
        kv_heads = usual_kv_heads(heads, family)
        size = ModelConfig(vocab_size, 2, *shape, heads, kv_heads, family=family).params
        return abs(math.log(size / params)) + SHAPE_WEIGHT * abs(
            math.log(shape[1] / (depth or usual_depth(shape[0])))
        )

    def depths(width: int) -> range:
        usual = usual_depth(width)
        return range(usual - usual // 4, usual + usual // 4 + 1)

    return min(((w, d) for w in WIDTHS for d in ([depth] if depth else depths(w))), key=miss)


def batch_size_for(params: int, context: int) -> int:
    """A power of two, so that every rung takes about as many steps for each token per parameter."""
    sequences = min(params / PARAMS_PER_BATCH_TOKEN, MOST_BATCH_TOKENS) / context
    return min(max(LEAST_BATCH, 2 ** round(math.log2(max(sequences, 1)))), 65_536)


def isoflop_sizes(flops: float) -> list[int]:
    """Powers of two around the expected best size, so that budgets share their trunks."""
    middle = round(math.log2(math.sqrt(flops / (6 * TOKENS_PER_PARAM))))
    return [2 ** (middle + n - ISOFLOP_SIZES // 2) for n in range(ISOFLOP_SIZES)]
