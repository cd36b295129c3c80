"""Continues prompts, and gives the text as soon as it is certain."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array
from scipy.special import softmax

from lab.data.tokenizer import Tokenizer
from lab.errors import InputError
from lab.infer.reader import Reader, tokenize
from lab.infer.sampling import Sampler
from lab.model.trained import Model

MOST_LANES = 16
CHUNK = 32
PARTIAL = "\N{REPLACEMENT CHARACTER}"

log = logging.getLogger(__name__)


class Token(NamedTuple):
    id: int
    text: str
    probability: float | None = None


def stream(model: Model, prompt: str, sampler: Sampler | None = None) -> Iterator[str]:
    """Pieces of one continuation."""
    return (piece for _, piece in _pieces(model, _fitting(model, [prompt]), sampler or Sampler()))


def generate(model: Model, prompts: Sequence[str], sampler: Sampler | None = None) -> list[str]:
    """The continuation of each prompt."""
    if isinstance(prompts, str):
        raise InputError("Give a list of prompts.")
    texts = [""] * len(prompts)
    for index, piece in _pieces(model, _fitting(model, prompts), sampler or Sampler()):
        texts[index] += piece
    return texts


def next_tokens(model: Model, prompt: str, count: int = 10) -> tuple[list[Token], list[Token]]:
    """The tokens of a prompt, and the most likely next ones."""
    [tokens], tokenizer = _fitting(model, [prompt]), model.tokenizer
    reader = Reader(model, 1, len(tokens), CHUNK, rolling=True)
    reader.begin([tokens[:-1]])
    odds = softmax(np.asarray(reader.advance(tokens[-1:]))[0])
    best = np.argsort(-odds[: tokenizer.vocab_size], kind="stable")[:count].tolist()

    def text(token: int, before: list[int]) -> str:
        return tokenizer.decode([*before, token])[len(tokenizer.decode(before).rstrip(PARTIAL)) :]

    given = [Token(x, text(x, tokens[max(0, n - 4) : n])) for n, x in enumerate(tokens)]
    return given, [Token(x, text(x, tokens[-4:]), float(odds[x])) for x in best]


class Transcript:
    """Turns tokens into text. It holds back part of a character, and what may become a stop."""

    def __init__(self, tokenizer: Tokenizer, prompt: list[int], stop: Sequence[str]) -> None:
        self.tokenizer, self.stop, self.stopped = tokenizer, stop, False
        self._before, self._held = prompt, list[int]()  # A token's text can depend on the last.
        self._unsent = ""

    def add(self, tokens: list[int], last: bool) -> str:
        self._held += tokens
        decode = self.tokenizer.decode
        new = decode(self._before + self._held)[len(decode(self._before)) :]
        if new and (last or not new.endswith(PARTIAL)):
            self._before, self._held, self._unsent = self._held, [], self._unsent + new
        text = self._unsent
        if found := [place for stop in self.stop if (place := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(found)]
        begun = (n for stop in self.stop for n in range(len(stop)) if text.endswith(stop[:n]))
        sure = len(text) - (0 if last else max(begun, default=0))
        self._unsent = text[sure:]
        return text[:sure]


def _fitting(model: Model, prompts: Sequence[str]) -> list[list[int]]:
    encoded = tokenize(model, prompts)
    if (longest := max(map(len, encoded), default=0)) > model.config.context:
        raise InputError(
            f"The prompt has {longest:,} tokens, and the model's context is "
            f"{model.config.context:,}. Shorten it."
        )
    return encoded


def _pieces(model: Model, prompts: list[list[int]], sampler: Sampler) -> Iterator[tuple[int, str]]:
    """The index of a prompt, and more of its continuation."""
    if not prompts or not sampler.max_tokens:
        return
    length, context = max(map(len, prompts)) + sampler.max_tokens - 1, model.config.context
    if length > context:
        log.info("Past the context of %d tokens, text goes on from the last half of it.", context)
    lanes = min(MOST_LANES, 1 << (len(prompts) - 1).bit_length())
    reader = Reader(model, lanes, length, CHUNK, rolling=True)
    order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
    for first in range(0, len(order), reader.lanes):
        group = {index: prompts[index] for index in order[first : first + reader.lanes]}
        yield from _side_by_side(reader, group, sampler)


def _side_by_side(
    reader: Reader, prompts: dict[int, list[int]], sampler: Sampler
) -> Iterator[tuple[int, str]]:
    tokenizer = reader.model.tokenizer
    ends, indices = {tokenizer.end, *tokenizer.other_ends}, list(prompts)
    chances = [np.random.default_rng(sampler.seed + index) for index in indices]
    transcripts = [Transcript(tokenizer, tokens, sampler.stop) for tokens in prompts.values()]
    texts = [list(tokens) for tokens in prompts.values()]  # Emptied when they are finished.
    reader.begin([text[:-1] for text in texts])
    logits = _advance(reader, texts)
    for left in reversed(range(sampler.max_tokens)):
        rows = np.asarray(logits)[:, : tokenizer.vocab_size]
        chosen = {n: sampler.choose(rows[n], chances[n]) for n, text in enumerate(texts) if text}
        for lane, token in chosen.items():
            texts[lane].append(token)
        if left:  # The device works on the next tokens while these become text.
            logits = _advance(reader, texts)
        for lane, token in chosen.items():
            ended = token in ends
            if piece := transcripts[lane].add([] if ended else [token], last=ended or not left):
                yield indices[lane], piece
            if ended or transcripts[lane].stopped:
                texts[lane].clear()
        if not any(texts):
            return


def _advance(reader: Reader, texts: list[list[int]]) -> Array:
    """Read the last token of each text. One that has outgrown the context loses its first half."""
    context = reader.model.config.context
    for lane, text in enumerate(texts):
        if len(text) > context:
            del text[: -(context // 2)]
            reader.begin([*[None] * lane, text[:-1]])
    return reader.advance([text[-1] if text else None for text in texts])
