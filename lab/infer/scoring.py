"""How likely a model finds continuations. What texts share at their start is read once."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from lab.errors import InputError
from lab.infer.reader import Reader, Text, shared, tokenize
from lab.model.config import ModelConfig
from lab.model.trained import Model
from lab.model.transformer import Transformer

CHUNK = 128
LANES = {"cpu": 4, "gpu": 32, "tpu": 32}
ROWS = 256  # Of logits at a time.


class Request(NamedTuple):
    tokens: list[int]
    given: int  # How many of them are context. The rest are scored.


class Likelihood(NamedTuple):
    logprob: float
    greedy: bool  # Whether every token is the model's first choice.


def score(model: Model, pairs: Sequence[tuple[str, str]]) -> list[Likelihood]:
    """Of each continuation after its context. A context that is too long loses its start."""
    requests = [requests_for(model, context, [rest])[0] for context, rest in pairs]
    return likelihoods(model, requests)


def requests_for(model: Model, context: str, continuations: Sequence[str]) -> list[Request]:
    """The tokens of the joined texts, scored from where one first differs from the context.

    White space at the end of the context counts as the start of each continuation.
    """
    alone, *joined = tokenize(model, [context.rstrip(), *(context + x for x in continuations)])
    given = min(shared(alone, *joined), min(map(len, joined)) - 1)
    start = [] if given else tokenize(model, [""])[0]
    return [Request(start + tokens, len(start) + given) for tokens in joined]


def likelihoods(model: Model, requests: Sequence[Request]) -> list[Likelihood]:
    return [
        Likelihood(float(logprobs.sum(dtype=float)), bool(greedy.all()))
        for logprobs, greedy in token_scores(model, requests)
    ]


def token_scores(model: Model, requests: Sequence[Request]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each scored token: its log-probability, and whether it is the model's first choice."""
    if not requests:
        return []
    windows = [x for request in requests for x in _windows(request, model.config.context)]
    order = sorted(range(len(windows)), key=windows.__getitem__)  # Shared starts come together.
    texts = [Text(windows[n].tokens[:-1], windows[n].given - 1) for n in order]
    length = max(len(text.tokens) for text in texts)
    reader = Reader(model, LANES[jax.default_backend()], length, CHUNK)
    features = reader.features(_share_out(texts, reader.lanes))

    scored = [tokens[given:] for tokens, given in windows]
    starts = np.cumsum([0, *map(len, scored)])
    places = np.concatenate([np.arange(starts[n], starts[n + 1]) for n in order])
    targets = np.concatenate(scored).astype(np.int32)[places]
    found = np.empty((2, len(places)), np.float32)
    for first in range(0, len(places), ROWS):
        rows = np.arange(first, first + ROWS).clip(max=len(places) - 1)
        found[:, places[rows]] = _judge(model.config, model.params, features[rows], targets[rows])
    if np.isnan(found).any():
        raise InputError("The model's output is NaN. Its weights are damaged.")
    ends = np.cumsum([len(tokens) - given for tokens, given in requests])[:-1]
    return list(zip(np.split(found[0], ends), np.split(found[1] > 0, ends), strict=True))


def _windows(request: Request, context: int) -> list[Request]:
    """Parts that fit the context, each with as much before it as fits."""
    parts, (tokens, given) = [], request
    for first in range(given, len(tokens), context):
        end = min(first + context, len(tokens))
        start = max(0, end - context - 1)
        parts.append(Request(tokens[start:end], first - start))
    return parts


def _share_out(texts: list[Text], lanes: int) -> list[list[Text]]:
    """Runs of neighbours, with about as many new tokens in each."""
    pairs = zip([Text([], 0), *texts], texts, strict=False)
    costs = [len(b.tokens) - min(b.first, shared(a.tokens, b.tokens)) for a, b in pairs]
    queues: list[list[Text]] = [[] for _ in range(lanes)]
    for text, lane in zip(texts, (np.cumsum(costs) - 1) * lanes // sum(costs), strict=True):
        queues[lane].append(text)
    return queues


@partial(jax.jit, static_argnums=0)
def _judge(
    config: ModelConfig, params: PyTree, x: Float[Array, "row width"], targets: Int[Array, " row"]
) -> Float[Array, "2 row"]:
    model = Transformer(config)
    logits = model.kernels.logits(x, model.head(params))
    chosen = jnp.take_along_axis(logits, targets[:, None], 1)[:, 0]
    return jnp.stack([chosen - jax.nn.logsumexp(logits, 1), logits.argmax(1) == targets])
