"""Sets validation text aside, and keeps every copy of it out of the training text.

Pieces are drawn by a hash of their content, so the draw covers the whole corpus and needs no
seed. A corpus may hold the same passage twice with other text around it, so the training text
also loses every run of `MATCH_CHARS` characters that validation has (after Lee et al. 2022).
"""

import hashlib
import heapq
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from lab.data.pieces import Piece

MATCH_CHARS = 64  # A power of two: see _run_hashes.
FILTER_BITS = 25


def draw(pieces: Iterable[Piece], chars: float) -> tuple[list[tuple[int, Piece]], int]:
    """Sample about `chars` characters of distinct pieces, in one pass and bounded memory.

    Returns the pieces in random order, each with its position, and the characters seen in all.
    """
    heap: list[tuple[int, int, Piece]] = []  # The lowest hashes, with the highest of them on top.
    texts: set[str] = set()
    held = total = 0
    for position, piece in enumerate(pieces):
        total += len(piece.text)
        rank = -int.from_bytes(hashlib.blake2b(piece.text.encode(), digest_size=8).digest())
        if (held < chars or rank > heap[0][0]) and piece.text not in texts:
            heapq.heappush(heap, (rank, position, piece))
            texts.add(piece.text)
            held += len(piece.text)
            while held - len(heap[0][2].text) >= chars:
                dropped = heapq.heappop(heap)[2].text
                texts.remove(dropped)
                held -= len(dropped)
    return [(position, piece) for _, position, piece in sorted(heap, reverse=True)], total


class Scrubber:
    """Removes validation text from training text."""

    def __init__(self, validation: Sequence[Piece]) -> None:
        self._texts = {piece.text for piece in validation}
        characters = _characters(validation)
        ends = np.concatenate([[0], np.cumsum(characters == 0, dtype=np.int32)])
        in_one_document = ends[MATCH_CHARS:] == ends[:-MATCH_CHARS]
        self._hashes = np.unique(_run_hashes(characters)[in_one_document])
        # Nearly every run misses this table, which spares it the far slower search.
        self._filter = np.zeros(1 << FILTER_BITS, bool)
        self._filter[_slot(self._hashes)] = True

    def __call__(self, pieces: Sequence[Piece]) -> list[Piece]:
        """What is left of consecutive pieces."""
        characters = _characters(pieces)
        hashes = _run_hashes(characters)
        suspects = np.flatnonzero(self._filter[_slot(hashes)])
        nearest = np.searchsorted(self._hashes, hashes[suspects]).clip(max=len(self._hashes) - 1)
        starts = suspects[self._hashes[nearest] == hashes[suspects]]
        edges = np.zeros(len(characters) + 1, np.int8)
        edges[starts] += 1
        edges[starts + MATCH_CHARS] -= 1
        copied = edges.cumsum(dtype=np.int8) > 0

        kept, start = [], 0
        for piece in pieces:
            span = slice(start, start + len(piece.text))
            start = span.stop + piece.ends_document
            text = "" if piece.text in self._texts else piece.text
            if text and len(starts) and copied[span].any():
                text = characters[span][~copied[span]].tobytes().decode("utf-32-le")
            kept.append(Piece(text, piece.ends_document))
        return kept


def _characters(pieces: Sequence[Piece]) -> NDArray[np.uint32]:
    text = "".join(piece.text + "\0" * piece.ends_document for piece in pieces)
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _run_hashes(characters: NDArray[np.uint32]) -> NDArray[np.uint64]:
    """A hash of the `MATCH_CHARS` characters from each position, built by doubling the run."""
    hashes = characters.astype(np.uint64)
    run, multiplier = 1, 0x9E3779B97F4A7C15
    while run < MATCH_CHARS:
        doubled = hashes[:-run] * np.uint64(multiplier)
        doubled += hashes[run:]
        hashes, run, multiplier = doubled, 2 * run, multiplier**2 % 2**64
    return hashes


def _slot(hashes: NDArray[np.uint64]) -> NDArray[np.int64]:
    return (hashes >> np.uint64(64 - FILTER_BITS)).view(np.int64)
