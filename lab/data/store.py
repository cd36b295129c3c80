"""Writes a file of tokens on every core, in bounded memory, and goes on after an interruption."""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lab import files
from lab.cores import count_cores
from lab.data.pieces import Piece, count_chars, groups

GROUP_CHARS = 1 << 20  # A core takes this much text at a time.
GROUPS_BETWEEN_MARKS = 32
QUIET_SECONDS = 30

Encode = Callable[[Sequence[str]], list[NDArray[np.int32]]]

log = logging.getLogger(__name__)


@dataclass
class Written:
    groups: int = 0
    tokens: int = 0
    chars_read: int = 0
    chars_kept: int = 0
    in_document: bool = False


@dataclass(frozen=True)
class Writer:
    encode: Encode
    clean: Callable[[list[Piece]], list[Piece]]
    end: int
    dtype: str

    def write(self, path: Path, pieces: Iterable[Piece], limit: float = math.inf) -> Written:
        """Store an end token and then up to `limit` tokens, with one after every document."""
        mark, size = path.with_suffix(".json"), np.dtype(self.dtype).itemsize
        done, spoke = Written(**files.read_record(mark) or {}), time.monotonic()
        with path.open("ab") as file:
            if not done.groups or file.tell() < size * (1 + done.tokens):
                done = Written()
                file.truncate(0)
                file.write(np.array(self.end, self.dtype).tobytes())
            else:
                log.info("Going on after %s tokens.", f"{done.tokens:,}")
                file.truncate(size * (1 + done.tokens))

            for tokens, read, kept in self._in_parallel(pieces, done.groups):
                if len(tokens) and tokens[0] == self.end and not done.in_document:
                    tokens = tokens[1:]
                tokens = tokens[: int(min(len(tokens), limit - done.tokens))]
                file.write(tokens.tobytes())
                done = Written(
                    done.groups + 1,
                    done.tokens + len(tokens),
                    done.chars_read + read,
                    done.chars_kept + kept,
                    bool(tokens[-1] != self.end) if len(tokens) else done.in_document,
                )
                if done.tokens >= limit:
                    break
                if done.groups % GROUPS_BETWEEN_MARKS == 0:
                    file.flush()
                    os.fsync(file.fileno())
                    files.write_record(mark, asdict(done))
                if time.monotonic() - spoke > QUIET_SECONDS:
                    log.info("%s tokens so far.", f"{done.tokens:,}")
                    spoke = time.monotonic()
        files.write_record(mark, asdict(done))
        return done

    def _in_parallel(
        self, pieces: Iterable[Piece], skip: int
    ) -> Iterator[tuple[NDArray[np.unsignedinteger], int, int]]:
        queue: deque[Future] = deque()
        with ThreadPoolExecutor(cores := count_cores()) as threads:
            for group in islice(groups(pieces, GROUP_CHARS), skip, None):
                queue.append(threads.submit(self._tokens, group))
                if len(queue) > 2 * cores:
                    yield queue.popleft().result()
            yield from (future.result() for future in queue)

    def _tokens(self, group: list[Piece]) -> tuple[NDArray[np.unsignedinteger], int, int]:
        """A group's tokens, and its characters before and after cleaning."""
        kept, end = self.clean(group), np.array([self.end], np.int32)
        parts, in_document = [end[:0]], True
        for piece, tokens in zip(kept, self.encode([piece.text for piece in kept]), strict=True):
            parts.append(tokens)
            in_document |= bool(piece.text)
            if piece.ends_document and in_document:
                parts.append(end)
                in_document = False
        return np.concatenate(parts).astype(self.dtype), count_chars(group), count_chars(kept)
