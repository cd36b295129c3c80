"""Tokenizes a source once, into a cached store that is then memory-mapped."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from lab import files
from lab.data import split
from lab.data.sources import Piece, Source
from lab.data.tokenizer import END, Tokenizer
from lab.errors import InputError

VALIDATION_CHARS = 500_000
VALIDATION_SHARE = 0.05
MAX_VALIDATION_CHARS = 100_000_000
GROUP_CHARS = 1 << 20  # Text is scrubbed and tokenized this much at a time.

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Corpus:
    """Training and validation tokens. Each starts with an end token, as every document does."""

    tokenizer: Tokenizer
    train: NDArray[np.unsignedinteger]
    validation: NDArray[np.unsignedinteger]
    validation_bytes: int
    validation_chars: int
    digest: str  # Of the tokens themselves, wherever their files were and whatever their format.

    @property
    def validation_tokens(self) -> int:
        """How many tokens are scored."""
        return len(self.validation) - 1


def prepare(source: Source, vocab_size: int, validation: Source | None = None) -> Corpus:
    """Open the tokens of a source, building them first unless the cache has them intact."""
    sources = [source, validation] if validation else [source]
    key = files.digest(
        [
            vocab_size,
            version("sentencepiece"),
            [files.file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))],
            [(s.text_field, s.named) for s in sources],
            [[(path.name, files.file_digest(path)) for path in s.files] for s in sources],
        ]
    )
    folder = files.cache_folder() / "tokens" / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not files.intact(folder):
            with files.sealed(folder) as partial:
                _build(source, vocab_size, validation, partial)

    facts = files.read_json(folder / "corpus.json")
    hidden = [path for s in sources for path in s.hidden]
    for note in _skipped("hidden files or folders", hidden) + facts["notes"]:
        log.warning(note)
    checksums = files.read_json(folder / files.CHECKSUMS)
    return Corpus(
        Tokenizer((folder / "tokenizer.model").read_bytes()),
        np.memmap(folder / "train.bin", facts["dtype"], "r"),
        np.memmap(folder / "validation.bin", facts["dtype"], "r"),
        facts["validation_bytes"],
        facts["validation_chars"],
        files.digest([checksums["train.bin"], checksums["validation.bin"]]),
    )


class _Text:
    """The pieces of a source, which can be read more than once."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.kinds = {path: source.kind(path) for path in source.files}
        binary = [path for path, kind in self.kinds.items() if kind == "binary"]
        self.notes = _skipped("files that are binary or not UTF-8", binary)
        if next(iter(self), None) is None:
            raise InputError(" ".join([f"{source.name}: empty, with no text in it.", *self.notes]))

    def __iter__(self) -> Iterator[Piece]:
        for path, kind in self.kinds.items():
            yield from self.source.pieces(path, kind)


def _build(source: Source, vocab_size: int, given: Source | None, folder: Path) -> None:
    text = _Text(source)
    notes = text.notes
    sample_chars = min(max(2_000_000, 300 * vocab_size), 50_000_000)
    sample, chars = split.draw(text, VALIDATION_CHARS + sample_chars)
    if given:
        given_text = _Text(given)
        notes += given_text.notes
        validation = next(_groups(given_text, MAX_VALIDATION_CHARS))
        if _chars(validation) >= MAX_VALIDATION_CHARS:
            raise InputError(
                f"{given.name}: validation text must be under {MAX_VALIDATION_CHARS:,} "
                "characters. Give a part of it."
            )
    else:
        drawn = (piece for _, piece in sample)
        count = len(next(_groups(drawn, min(VALIDATION_CHARS, VALIDATION_SHARE * chars))))
        validation = [piece for _, piece in sorted(sample[:count])]

    log.info("Tokenizing %s characters of %s.", f"{chars:,}", source.name)
    scrub = split.Scrubber(validation)
    unseen = (scrub(group) for group in _groups((piece for _, piece in sample), GROUP_CHARS))
    tokenizer = Tokenizer.train([piece.text for group in unseen for piece in group], vocab_size)
    (folder / "tokenizer.model").write_bytes(tokenizer.model)
    dtype = "<u2" if tokenizer.vocab_size <= 1 << 16 else "<u4"
    _write(folder / "validation.bin", _groups(validation, GROUP_CHARS), tokenizer, dtype)
    kept = _write(folder / "train.bin", map(scrub, _groups(text, GROUP_CHARS)), tokenizer, dtype)

    if not kept:
        raise InputError(
            f"{source.name}: no text is left to train on once validation text, and every copy of "
            "it, is set aside. Give more text, or other validation text in data.validation."
        )
    copied = 1 - (kept + (0 if given else _chars(validation))) / chars
    if copied >= 0.001:
        notes.append(f"Left out {copied:.1%} of the training text, which repeats validation text.")
    if tokenizer.vocab_size < vocab_size:
        notes.append(f"This text has a vocabulary of only {tokenizer.vocab_size:,} tokens.")
    facts = {
        "dtype": dtype,
        "validation_bytes": sum(len(piece.text.encode()) for piece in validation),
        "validation_chars": _chars(validation),
        "notes": notes,
    }
    files.write_json(folder / "corpus.json", facts)


def _write(path: Path, groups: Iterable[list[Piece]], tokenizer: Tokenizer, dtype: str) -> int:
    """Store the tokens of some text, and return how many characters it had."""
    end = np.array([END], np.int32)
    chars, in_document = 0, False
    with path.open("wb") as file:
        file.write(end.astype(dtype).tobytes())
        for group in groups:
            parts = [end[:0]]
            for piece, tokens in zip(group, tokenizer.encode([p.text for p in group]), strict=True):
                parts.append(tokens)
                in_document |= bool(piece.text)
                if piece.ends_document and in_document:
                    parts.append(end)
                    in_document = False
            file.write(np.concatenate(parts).astype(dtype).tobytes())
            chars += _chars(group)
    return chars


def _groups(pieces: Iterable[Piece], chars: float) -> Iterator[list[Piece]]:
    """Consecutive pieces, in lists that just reach `chars` characters."""
    group, size = [], 0
    for piece in pieces:
        group.append(piece)
        size += len(piece.text)
        if size >= chars:
            yield group
            group, size = [], 0
    if group:
        yield group


def _chars(pieces: Iterable[Piece]) -> int:
    return sum(len(piece.text) for piece in pieces)


def _skipped(what: str, paths: Sequence[Path]) -> list[str]:
    names = ", ".join(path.name for path in paths[:3])
    more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
    return [f"Skipped {what}: {names}{more}."] if paths else []
