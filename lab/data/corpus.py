"""The tokens of some sources: built once, kept in the cache, and memory-mapped."""

import hashlib
import logging
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from lab import files
from lab.data import tokenizer
from lab.data.build import Request, build, skipped
from lab.data.tokenizer import Tokenizer

log = logging.getLogger(__name__)


class Part(NamedTuple):
    """The tokens of one source. They start with an end token, as every document does."""

    name: str
    weight: float  # The weights of the parts sum to one.
    tokens: NDArray[np.unsignedinteger]
    bytes: int = 0  # These two are known of validation text.
    chars: int = 0

    @property
    def targets(self) -> int:
        """How many tokens can be predicted."""
        return len(self.tokens) - 1


@dataclass(frozen=True, eq=False)
class Corpus:
    tokenizer: Tokenizer
    train: tuple[Part, ...]
    validation: tuple[Part, ...]
    digest: str  # Of the tokens themselves, wherever their files were and whatever their format.
    tuning: tuple[Part, ...] = ()  # Like validation text, and apart from it. It chooses settings.

    @property
    def bytes_per_token(self) -> float:
        return sum(part.weight * part.bytes / part.targets for part in self.validation)

    @property
    def chars_per_token(self) -> float:
        return sum(part.weight * part.chars / part.targets for part in self.validation)


def prepare(request: Request) -> Corpus:
    """Open a corpus, building it first unless the cache has it intact."""
    folder = files.cache_folder() / "tokens" / _key(request)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with files.named(folder), FileLock(folder.with_suffix(".lock")):
        if not files.intact(folder):
            if files.is_sealed(folder):  # It is damaged. Otherwise its build can go on.
                files.discard(folder)
            folder.mkdir(exist_ok=True)
            build(request, folder)
            files.seal(folder)

    facts, checksums = (files.read_json(folder / n) for n in ("corpus.json", files.CHECKSUMS))
    hidden = [name for source in request.all_sources for name in source.hidden]
    for note in skipped("hidden files or folders", hidden) + facts["notes"]:
        log.warning(note)

    def part(file: str, **rest: Any) -> Part:
        return Part(tokens=np.memmap(folder / file, facts["dtype"], "r"), **rest)

    parts = facts["train"] + facts["validation"] + facts["tuning"]
    return Corpus(
        tokenizer.load(str(folder)),
        tuple(part(**stored) for stored in facts["train"]),
        tuple(part(**stored) for stored in facts["validation"]),
        files.digest([(checksums[stored["file"]], stored["weight"]) for stored in parts]),
        tuple(part(**stored) for stored in facts["tuning"]),
    )


def _key(request: Request) -> str:
    given = request.tokenizer
    return files.digest(
        [
            hashlib.sha256(given.content).hexdigest() if given else request.vocab_size,
            request.max_tokens,
            [request.tuning, request.home and _key(request.home)],
            [(name, weight) for name, weight, _ in request.mixture],
            [[shard[:3] for shard in source.shards] for source in request.all_sources],
            [version(package) for package in ("sentencepiece", "tokenizers")],
            [files.file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))],
        ]
    )
