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

MATCH_CHARS = 64  # A power of two: see _hashes.
BLOCK_CHARS = MATCH_CHARS // 2
FILTER_BITS = 26
MULTIPLIER = 0x9E3779B97F4A7C15
POWERS = np.array([pow(MULTIPLIER, n, 2**64) for n in range(BLOCK_CHARS)][::-1], np.uint64)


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
    """Removes validation text from training text.

    Every run holds a whole block that starts at a multiple of its own length. So only those blocks
    are looked up, and runs only around the few that validation has.
    """

    def __init__(self, validation: Sequence[Piece]) -> None:
        self._texts = {piece.text for piece in validation}
        characters = _characters(validation)
        ends = np.concatenate([[0], np.cumsum(characters == 0, dtype=np.int32)])
        in_one_document = ends[MATCH_CHARS:] == ends[:-MATCH_CHARS]
        self._runs = np.sort(_hashes(characters, MATCH_CHARS)[in_one_document])
        # Nearly every hash misses this table, which spares it the far slower search.
        self._filter = np.zeros(1 << FILTER_BITS, bool)
        self._filter[_slot(self._runs)] = self._filter[_slot(_hashes(characters, BLOCK_CHARS))] = (
            True
        )

    def __call__(self, pieces: Sequence[Piece]) -> list[Piece]:
        """What is left of consecutive pieces."""
        characters = _characters(pieces)
        starts = self._copies(characters)
        copied = np.zeros(len(characters), bool)
        for offset in range(MATCH_CHARS):
            copied[starts + offset] = True

        kept, start = [], 0
        for piece in pieces:
            span = slice(start, start + len(piece.text))
            start = span.stop + piece.ends_document
            if piece.text in self._texts:
                piece = Piece("", piece.ends_document)
            elif len(starts) and copied[span].any():
                text = characters[span][~copied[span]].tobytes().decode("utf-32-le")
                piece = Piece(text, piece.ends_document)
            kept.append(piece)
        return kept

    def _copies(self, characters: NDArray[np.uint32]) -> NDArray[np.intp]:
        """Where the runs start that validation has."""
        blocks = characters[: len(characters) // BLOCK_CHARS * BLOCK_CHARS].reshape(-1, BLOCK_CHARS)
        suspects = np.flatnonzero(self._filter[_slot(np.einsum("bc,c->b", blocks, POWERS))])
        around = BLOCK_CHARS * suspects[:, None] + np.arange(1 - BLOCK_CHARS, MATCH_CHARS)
        starts = around[:, :BLOCK_CHARS]
        hashes = _hashes(characters.take(around, mode="clip"), MATCH_CHARS)
        inside = (starts >= 0) & (starts + MATCH_CHARS <= len(characters))
        likely = inside & self._filter[_slot(hashes)]
        starts, hashes = starts[likely], hashes[likely]
        return starts[self._runs.searchsorted(hashes, "right") > self._runs.searchsorted(hashes)]


def _characters(pieces: Sequence[Piece]) -> NDArray[np.uint32]:
    text = "".join(piece.text + "\0" * piece.ends_document for piece in pieces)
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _hashes(characters: NDArray[np.uint32], length: int) -> NDArray[np.uint64]:
    """A polynomial hash of `length` characters from each position, built by doubling the run."""
    hashes, run = characters.astype(np.uint64), 1
    while run < length:
        hashes = hashes[..., :-run] * np.uint64(pow(MULTIPLIER, run, 2**64)) + hashes[..., run:]
        run *= 2
    return hashes


def _slot(hashes: NDArray[np.uint64]) -> NDArray[np.int64]:
    return (hashes >> np.uint64(64 - FILTER_BITS)).view(np.int64)
