"""From sources to files of tokens: draw validation text, settle the tokenizer, encode the rest."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from lab import files
from lab.data import split, token_files
from lab.data.pieces import Piece, count_chars, groups, join
from lab.data.sources import Source
from lab.data.store import GROUP_CHARS, Writer, Written
from lab.data.tokenizer import SentencePiece, Tokenizer
from lab.errors import InputError

VALIDATION_CHARS = 500_000
VALIDATION_SHARE = 0.05
MAX_VALIDATION_CHARS = 100_000_000
USUAL_CHARS_PER_TOKEN = 4
MARGIN = 1.02  # A sample for `max_tokens` is this much larger than it seems to need.
# Someone else's tokenizer may add a space to each text, or merge across our cuts.
JOINED_CHARS = 100_000

log = logging.getLogger(__name__)


class Ingredient(NamedTuple):
    name: str
    weight: float  # The weights of a mixture sum to one.
    source: Source


Validation = list[tuple[Ingredient, list[Piece]]]


@dataclass(frozen=True)
class Request:
    mixture: Sequence[Ingredient]
    vocab_size: int  # Of the tokenizer to train, unless one is given.
    tokenizer: Tokenizer | None = None
    validation: Source | None = None
    max_tokens: float = math.inf
    tuning: bool = False  # Whether to set a second text aside, on which settings are chosen.
    home: "Request | None" = (
        None  # Whose text is set aside, and teaches the tokenizer, if not ours.
    )

    @property
    def all_sources(self) -> list[Source]:
        own = [*(item.source for item in self.mixture), *filter(None, [self.validation])]
        return own + (self.home.all_sources if self.home else [])


def build(request: Request, folder: Path) -> None:
    """Fill `folder`, going on from whatever an interrupted build of this request left there."""
    log.info("Tokenizing %s.", ", ".join(item.source.name for item in request.mixture))
    home = replace(request.home or request, vocab_size=request.vocab_size)
    samples, aside = _draw(home)
    scrub = split.Scrubber(list(_spellings(request, [*chain(*aside.values())])))

    def unseen(sample: list[Piece]) -> list[str]:
        return [piece.text for group in groups(sample, GROUP_CHARS) for piece in scrub(group)]

    lessons = (text for sample in samples for text in unseen(sample))
    tokenizer = request.tokenizer or SentencePiece.train(list(lessons), request.vocab_size)
    samples = _draw(replace(request, tuning=False))[0] if request.home else samples
    files.write_whole(folder / tokenizer.FILE, tokenizer.content)
    dtype = "<u2" if tokenizer.vocab_size <= 1 << 16 else "<u4"

    def writer(source: Source, clean: Callable[[list[Piece]], list[Piece]]) -> Writer:
        plain = Writer(tokenizer.encode, clean, tokenizer.end, dtype)
        if source.holds_tokens:
            return replace(plain, encode=lambda texts: list(map(token_files.ids_of, texts)))
        if request.tokenizer:
            return replace(plain, clean=lambda group: list(join(clean(group), JOINED_CHARS)))
        return plain

    facts: dict[str, Any] = {"dtype": dtype, "train": [], "notes": []}
    for use, parts in aside.items():
        facts[use] = []
        for index, ((name, weight, source), pieces) in enumerate(parts):
            writer(source, list).write(path := folder / f"{use}-{index}.bin", pieces)
            text = "".join(piece.text for piece in pieces)
            text = tokenizer.decode(token_files.ids_of(text)) if source.holds_tokens else text
            sizes = {"bytes": len(text.encode()), "chars": len(text)}
            facts[use].append({"file": path.name, "name": name, "weight": weight, **sizes})

    for index, (name, weight, source) in enumerate(request.mixture):
        path, limit = folder / f"train-{index}.bin", weight * request.max_tokens
        held = sum(
            count_chars(x) for of, x in chain(*aside.values()) if of.source.name == source.name
        )
        store, chars = writer(source, scrub), math.inf
        if limit < math.inf:
            texts = unseen(samples[index])
            tokens = sum(map(len, store.encode(texts)))
            left = sum(map(len, texts)) if request.home else count_chars(samples[index]) - held
            ratio = left / max(tokens, 1)
            chars = MARGIN * limit * ratio + held * min(1, ratio / USUAL_CHARS_PER_TOKEN)
        facts["notes"] += _copies(source, store.write(path, source.pieces(chars), limit), held)
        facts["train"].append({"file": path.name, "name": name, "weight": weight})

    facts["notes"] += [note for source in request.all_sources for note in _binary(source)]
    if not request.tokenizer and tokenizer.vocab_size < request.vocab_size:
        facts["notes"].append(f"This text has a vocabulary of only {tokenizer.vocab_size:,}.")
    files.write_json(folder / "corpus.json", facts)


def skipped(what: str, names: Sequence[str]) -> list[str]:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return [f"Skipped {what}: {', '.join(names[:3])}{more}."] if names else []


def _draw(request: Request) -> tuple[list[list[Piece]], dict[str, Validation]]:
    """A sample of each source to learn tokens from, and the text for validation and for tuning."""
    sample_chars = min(max(2_000_000, 300 * request.vocab_size), 50_000_000)
    samples, validation, tuning = [], [], []
    if given := request.validation:
        pieces = next(groups(given.pieces(), MAX_VALIDATION_CHARS), [])
        _refuse_empty(given, pieces)
        if count_chars(pieces) >= MAX_VALIDATION_CHARS:
            raise InputError(
                f"{given.name}: validation text must be under {MAX_VALIDATION_CHARS:,} "
                "characters. Give a part of it."
            )
        validation.append((Ingredient("validation", 1.0, given), pieces))
    for item in request.mixture:
        text = item.source.pieces(item.weight * request.max_tokens * USUAL_CHARS_PER_TOKEN)
        drawn, chars = split.draw(text, VALIDATION_CHARS + item.weight * sample_chars)
        samples.append(sample := [piece for _, piece in drawn])
        _refuse_empty(item.source, sample)
        shares = groups(sample, min(VALIDATION_CHARS, VALIDATION_SHARE * chars))
        if not given:
            validation.append((item, [piece for _, piece in sorted(drawn[: len(next(shares))])]))
        if request.tuning:
            tuning.append((item, next(shares, [])))
    if request.tuning:
        scrub = split.Scrubber(list(_spellings(request, validation)))
        tuning = [(item, scrub(pieces)) for item, pieces in tuning]
        if not all(count_chars(pieces) for _, pieces in tuning):
            raise InputError("There is too little text to set some aside for tuning. Give more.")
    return samples, {"validation": validation, "tuning": tuning}


def _spellings(request: Request, validation: Validation) -> Iterator[Piece]:
    """The validation text, both as text and as ids if the sources hold both."""
    mixed = len({source.holds_tokens for source in request.all_sources}) > 1
    for item, pieces in validation:
        yield from pieces
        if mixed and (tokenizer := request.tokenizer):
            for text, _ in join(pieces, JOINED_CHARS):
                if item.source.holds_tokens:
                    yield Piece(tokenizer.decode(token_files.ids_of(text)), True)
                else:
                    yield Piece(token_files.spell(tokenizer.encode([text])[0]), True)


def _copies(source: Source, done: Written, held: int) -> list[str]:
    """A note on how much of a source was cut, besides the `held` characters of validation."""
    if not done.chars_kept:
        raise InputError(
            f"{source.name}: no text is left to train on once validation text, and every copy of "
            "it, is set aside. Give more text, or other validation text in data.validation."
        )
    share = 1 - (done.chars_kept + held) / done.chars_read
    note = f"Left out {share:.1%} of {source.name}, which repeats validation text."
    return [note] if share >= 0.001 else []


def _refuse_empty(source: Source, pieces: Sequence[Piece]) -> None:
    if not pieces:
        raise InputError(" ".join([f"{source.name}: empty, with no text in it.", *_binary(source)]))


def _binary(source: Source) -> list[str]:
    return skipped("files that are binary or not UTF-8", sorted(source.skipped))
