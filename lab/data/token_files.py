"""Files that hold token ids already: NumPy arrays, or raw ones as nanoGPT and llm.c write them.

Each id is spelt as one character. Ids then take the same way as text, and are split, scrubbed of
validation text, sampled and mixed by the same code.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lab.data.pieces import PIECE_CHARS, Piece
from lab.errors import InputError

SUFFIXES = (".bin", ".npy")
FIRST_CHARACTER = 0x10000  # Over a million follow it, with no surrogate among them.
READ_TOKENS = 500 * PIECE_CHARS
LLM_C_TYPES = {20240520: "<u2", 20240801: "<u4"}  # By the first number of the header.
LLM_C_HEADER_BYTES = 1024


def read(path: Path, vocab_size: int) -> Iterator[Piece]:
    with path.open("rb") as file:
        try:
            dtype, start = _layout(path, vocab_size)
        except (ValueError, EOFError) as error:
            raise InputError(f"{path}: not a file of token ids ({error}).") from error
        file.seek(start)
        while len(ids := np.fromfile(file, dtype, READ_TOKENS)):
            if ids.min() < 0 or ids.max() >= vocab_size:
                raise InputError(
                    f"{path}: it has ids from {ids.min()} to {ids.max()}, and data.tokenizer has "
                    f"{vocab_size:,} tokens. Name the tokenizer that made this file."
                )
            text = spell(ids)
            for first in range(0, len(text), PIECE_CHARS):
                yield Piece(text[first : first + PIECE_CHARS], False)


def spell(ids: NDArray[np.integer]) -> str:
    return (ids.astype("<u4") + np.uint32(FIRST_CHARACTER)).tobytes().decode("utf-32-le")


def ids_of(text: str) -> NDArray[np.int32]:
    return np.frombuffer(text.encode("utf-32-le"), "<i4") - FIRST_CHARACTER


def _layout(path: Path, vocab_size: int) -> tuple[np.dtype, int]:
    """The type of the ids, and the byte at which they start."""
    if path.suffix.lower() == ".npy":
        array = np.lib.format.open_memmap(path, "r")  # Which never unpickles.
        if array.dtype.kind not in "iu" or not array.flags.c_contiguous:
            raise ValueError("it must hold whole numbers, row by row")
        return array.dtype, array.offset
    head = np.fromfile(path, "<u4", 4096)
    if len(head) and head[0] in LLM_C_TYPES:
        return np.dtype(LLM_C_TYPES[head[0]]), LLM_C_HEADER_BYTES
    # Two 16-bit ids, read as one number, are out of range unless the second is zero.
    dtype = np.dtype("<u4" if vocab_size > 1 << 16 or (head < vocab_size).all() else "<u2")
    if path.stat().st_size % dtype.itemsize:
        raise ValueError("it ends in the middle of one")
    return dtype, 0
