"""Batches as pure functions of seed and step, so that resuming needs no data state."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray


class Batch(NamedTuple):
    inputs: Int[np.ndarray | Array, "*steps batch time"]
    targets: Int[np.ndarray | Array, "*steps batch time"]
    weights: Float[np.ndarray | Array, "*steps batch time"]  # 0 where a target is not scored.


def sequence_count(tokens: NDArray[np.unsignedinteger], context: int) -> int:
    """How many whole sequences one pass over the tokens has."""
    return (len(tokens) - 1) // context


def training_batch(
    tokens: NDArray[np.unsignedinteger], context: int, size: int, seed: int, step: int
) -> Batch:
    """The batch of one step. Each pass takes every sequence once, in an order of its own."""
    count = sequence_count(tokens, context)
    passes, places = np.divmod(np.arange(step * size, (step + 1) * size), count)
    chosen = [shuffle(places[passes == n], count, f"{seed} {n}") for n in np.unique(passes)]
    return _batch(tokens, np.concatenate(chosen), context)


def validation_batches(
    tokens: NDArray[np.unsignedinteger], context: int, size: int
) -> Iterator[Batch]:
    """Batches that score every token after the first exactly once, whatever their size."""
    for first in range(0, -(-(len(tokens) - 1) // context), size):
        yield _batch(tokens, np.arange(first, first + size), context)


def shuffle(indices: NDArray[np.int64], count: int, key: str) -> NDArray[np.int64]:
    """Where a random permutation of range(count) sends the indices, without building it.

    A Feistel network permutes the smallest range of 2ᵏ that holds `count`, and an index that lands
    past `count` goes round again (Black and Rogaway 2002).
    """
    bits = max(2, (count - 1).bit_length())
    round_keys = np.frombuffer(hashlib.sha384(key.encode()).digest(), "<u8").tolist()

    def permute(index: int) -> int:
        low_bits = bits // 2
        for round_key in round_keys:
            high, low = divmod(index, 1 << low_bits)
            noise = (low ^ round_key) * 0x9E3779B97F4A7C15 % 2**64
            noise = (noise ^ noise >> 32) * 0xBF58476D1CE4E5B9 % 2**64
            low_bits = bits - low_bits
            index = low << low_bits | high ^ noise >> (64 - low_bits)
        return index

    result = []
    for index in indices.tolist():
        while (index := permute(index)) >= count:
            pass
        result.append(index)
    return np.array(result, np.int64)


def _batch(
    tokens: NDArray[np.unsignedinteger], sequences: NDArray[np.int64], context: int
) -> Batch:
    positions = sequences[:, None] * context + np.arange(context + 1)
    window = np.asarray(tokens).take(positions, mode="clip").astype(np.int32)
    weights = (positions[:, 1:] < len(tokens)).astype(np.float32)
    return Batch(window[:, :-1], window[:, 1:], weights)
