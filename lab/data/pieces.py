"""Documents travel in pieces of bounded size, so that no file has to fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

PIECE_CHARS = 2_000


class Piece(NamedTuple):
    """A stretch of one document."""

    text: str
    ends_document: bool


class Shard(NamedTuple):
    """A file, or a slice of a data set: what can be read without the rest of its source."""

    name: str
    size: int  # In any unit that the shards of a source share.
    stamp: str  # It changes when the content does.
    read: Callable[[], Iterator[Piece]]


def cut(blocks: Iterable[str]) -> Iterator[Piece]:
    """Cut one document into pieces: after a line where possible, or else before a word."""
    text, start, begun = "", 0, False
    for block in blocks:
        text, start = text[start:] + block, 0
        while len(text) - start > PIECE_CHARS:
            low, high = start + PIECE_CHARS // 2, start + PIECE_CHARS
            end = text.rfind("\n", low, high) + 1 or text.rfind(" ", low, high)
            end = end if end > 0 else high
            yield Piece(text[start:end], False)
            start, begun = end, True
    if begun or text.strip():
        yield Piece(text[start:], True)


def join(pieces: Iterable[Piece], chars: int) -> Iterator[Piece]:
    """Put documents together again, up to about `chars` characters at a time."""
    for group in groups(pieces, chars, end_with_document=True):
        yield Piece("".join(piece.text for piece in group), group[-1].ends_document)


def groups(
    pieces: Iterable[Piece], chars: float, end_with_document: bool = False
) -> Iterator[list[Piece]]:
    """Consecutive pieces, in lists that just reach `chars` characters."""
    group, size = [], 0
    for piece in pieces:
        group.append(piece)
        size += len(piece.text)
        if size >= chars or (end_with_document and piece.ends_document):
            yield group
            group, size = [], 0
    if group:
        yield group


def count_chars(pieces: Iterable[Piece]) -> int:
    return sum(len(piece.text) for piece in pieces)
