"""Batches as pure functions of seed and step, so that resuming needs no data state."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from lab.data.corpus import Part

Rows = NDArray[np.int64]  # Places in a batch. A host reads only those of its own devices.


class Batch(NamedTuple):
    inputs: Int[np.ndarray | Array, "*steps batch time"]
    targets: Int[np.ndarray | Array, "*steps batch time"]
    weights: Float[np.ndarray | Array, "*steps batch time"]  # 0 where a target is not scored.


def sequence_count(tokens: NDArray[np.unsignedinteger], context: int) -> int:
    """How many whole sequences one pass over the tokens has."""
    return (len(tokens) - 1) // context


def training_batch(
    parts: Sequence[Part], context: int, size: int, seed: int, step: int, rows: Rows | None = None
) -> Batch:
    """The batch of one step. Each pass takes every sequence of a part once, in its own order."""
    places = step * size + (np.arange(size) if rows is None else rows)
    window = np.empty((len(places), context + 1), np.int32)
    for part, chosen, turns in _mix(parts, places):
        count = sequence_count(part.tokens, context)
        passes, sequences = np.divmod(turns, count)
        for number in np.unique(passes):
            now = passes == number
            sequences[now] = shuffle(sequences[now], count, f"{seed} {number}")
        window[chosen] = _window(part.tokens, sequences, context)
    return Batch(window[:, :-1], window[:, 1:], np.ones((len(places), context), np.float32))


def validation_batches(
    tokens: NDArray[np.unsignedinteger], context: int, size: int, rows: Rows | None = None
) -> Iterator[Batch]:
    """Batches that score every token after the first exactly once, whatever their size."""
    for first in range(0, -(-(len(tokens) - 1) // context), size):
        sequences = first + (np.arange(size) if rows is None else rows)
        window = _window(tokens, sequences, context)
        scored = sequences[:, None] * context + np.arange(context) < len(tokens) - 1
        yield Batch(window[:, :-1], window[:, 1:], scored.astype(np.float32))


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


def _mix(parts: Sequence[Part], places: Rows) -> Iterator[tuple[Part, Rows, Rows]]:
    """For each part: which of the places it fills, and how many places it has filled before each.

    A part takes a place whenever its share of the places passes a whole number, and leaves the
    others to the parts after it. So shares are exact to a few sequences at every step.
    """
    left = np.arange(len(places))
    for index, part in enumerate(parts):
        share = part.weight / sum(later.weight for later in parts[index:])
        before, after = (np.floor(share * n).astype(np.int64) for n in (places, places + 1))
        taken = after > before
        yield part, left[taken], before[taken]
        left, places = left[~taken], (places - before)[~taken]


def _window(
    tokens: NDArray[np.unsignedinteger], sequences: Rows, context: int
) -> NDArray[np.int32]:
    positions = sequences[:, None] * context + np.arange(context + 1)
    return np.asarray(tokens).take(positions, mode="clip").astype(np.int32)
