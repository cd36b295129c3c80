"""Reads texts through the transformer's cache, several side by side, each in a lane.

Chunks have fixed shapes, so the length of a text never changes a program. A lane skips the start
that a text shares with the one before it.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, PyTree

from lab.errors import InputError
from lab.model.cache import Chunk
from lab.model.config import ModelConfig
from lab.model.own_parts import check_cached
from lab.model.trained import Model
from lab.model.transformer import Transformer, named_shapes

LEAST_SLOTS, LEAST_SLOTS_IN_ALL = 128, 1024  # Of a lane, and of all lanes. Fewer save little.
CACHE_BYTES = 2e9


class Text(NamedTuple):
    tokens: list[int]
    first: int  # The first position whose features are wanted.


class Reader:
    def __init__(
        self, model: Model, lanes: int, length: int, chunk: int, rolling: bool = False
    ) -> None:
        """For texts of up to `length` tokens. It takes fewer lanes if their cache is too large."""
        config = model.config
        least = max(LEAST_SLOTS, LEAST_SLOTS_IN_ALL // lanes)
        slots = min(config.context, 1 << (max(length, least) - 1).bit_length())
        lane_bytes = 8 * config.depth * slots * config.key_heads * config.head_dim
        self.lanes = max(1, min(lanes, int(CACHE_BYTES / lane_bytes)))
        self.model, self.chunk = model, min(chunk, slots)
        self._rolling = rolling and any(config.windows)
        self._programs = _programs(config, self.lanes, slots, self._rolling)
        self._paths: list[list[int]] = [[] for _ in range(self.lanes)]
        self._params = jax.tree.leaves(model.params)
        where = self._params[0].sharding
        if isinstance(where, NamedSharding):
            where = NamedSharding(where.mesh, PartitionSpec())
        empty = [np.zeros(x.shape, x.dtype) for x in self._programs.cache]
        self._cache = jax.device_put(empty, where, may_alias=False)

    def features(self, queues: Sequence[Sequence[Text]]) -> Float[np.ndarray, "wanted width"]:
        """What is wanted of each text of each lane, in that order."""
        found: list[list[np.ndarray]] = [[] for _ in range(self.lanes)]
        for inputs, wanted in self._chunks(queues):
            x, self._cache = self._programs.read(self._params, self._cache, inputs)
            for lane in np.flatnonzero(wanted.any(1)):
                found[lane].append(np.asarray(x)[lane, wanted[lane]])
        return np.concatenate([rows for lane in found for rows in lane])

    def begin(self, texts: Sequence[list[int] | None]) -> None:
        """Have each lane read a text, or for None stay as it is."""
        queues = [[] if text is None else [Text(text, len(text))] for text in texts]
        for inputs, _ in self._chunks(queues):
            _, self._cache = self._programs.read(self._params, self._cache, inputs)

    def advance(self, tokens: Sequence[int | None]) -> Float[Array, "lane vocab"]:
        """Add a token to each lane that is given one, and return the logits of the next."""
        inputs = np.full((2, self.lanes, 1), -1, np.int32)
        for lane, token in enumerate(tokens):
            if token is not None:
                inputs[:, lane, 0] = token, len(self._paths[lane])
                self._paths[lane].append(token)
        logits, self._cache = self._programs.advance(self._params, self._cache, inputs)
        return logits

    def _chunks(self, queues: Sequence[Sequence[Text]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Tokens over positions, and which of them are wanted."""
        rows: list[list[tuple[int, int, bool]]] = [[] for _ in range(self.lanes)]
        for lane, queue in enumerate(queues):
            for tokens, first in queue:
                start = 0 if self._rolling else min(shared(self._paths[lane], tokens), first)
                rows[lane] += [(tokens[n], n, n >= first) for n in range(start, len(tokens))]
                self._paths[lane] = list(tokens)
        count = -(-max(map(len, rows)) // self.chunk)
        padded = np.full((3, self.lanes, count * self.chunk), -1, np.int32)
        for lane, row in enumerate(rows):
            padded[:, lane, : len(row)] = np.reshape(row, (-1, 3)).T
        for part in np.split(padded, count, -1) if count else ():
            yield part[:2], part[2] == 1


def shared(*texts: list[int]) -> int:
    """How many tokens all the texts start with."""
    pairs = enumerate(zip(min(texts), max(texts), strict=False))
    return next((n for n, (a, b) in pairs if a != b), len(min(texts)))


def tokenize(model: Model, texts: Sequence[str]) -> list[list[int]]:
    """As the model expects them. An empty text becomes the token between documents."""
    tokenizer = model.tokenizer
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise InputError("A prompt has bytes that are not UTF-8 text.") from None
    encoded = [[*tokenizer.start, *ids.tolist()] for ids in tokenizer.encode(texts)]
    if not all(encoded) and tokenizer.end >= model.config.vocab_size:
        raise InputError("A prompt is empty, and this model has no token to start a text with.")
    encoded = [tokens or [tokenizer.end] for tokens in encoded]
    if (highest := max(map(max, encoded), default=0)) >= model.config.vocab_size:
        raise InputError(f"The tokenizer gives token {highest:,}, which the model does not have.")
    return encoded


class _Programs(NamedTuple):
    """They take weights and cache as lists: a tiny model would wait for trees to be flattened."""

    read: Any
    advance: Any
    cache: list[jax.ShapeDtypeStruct]


@cache
def _programs(config: ModelConfig, lanes: int, slots: int, rolling: bool) -> _Programs:
    model = Transformer(config)
    if config.family.own_parts:
        check_cached(config)

    def apply(variables: PyTree, inputs: Int[Array, "2 lane time"]) -> Any:
        chunk = Chunk.at(inputs[1], slots, rolling)
        return model.apply(variables, inputs[0], chunk, mutable="cache")

    params = {"params": nn.unbox(named_shapes(config))}
    empty = jax.eval_shape(apply, params, np.zeros((2, lanes, 1), np.int32))[1]
    structure = jax.tree.structure(empty | params)

    def read(weights: list[Array], held: list[Array], inputs: Array) -> tuple:
        x, changed = apply(jax.tree.unflatten(structure, held + weights), inputs)
        return x, jax.tree.leaves(changed)

    def advance(weights: list[Array], held: list[Array], inputs: Array) -> tuple:
        head = model.head(jax.tree.unflatten(structure, held + weights)["params"])
        x, held = read(weights, held, inputs)
        return model.kernels.logits(x[:, 0], head), held

    jit = partial(jax.jit, donate_argnums=1)
    return _Programs(jit(read), jit(advance), jax.tree.leaves(empty))
