"""Small inputs that several tests share."""

import json
import random
import string
from functools import partial

import jax
import numpy as np
import pandas as pd

from lab.data import sources
from lab.data.build import Ingredient, Request
from lab.data.corpus import prepare
from lab.model.config import ModelConfig
from lab.model.families import FAMILIES
from lab.model.trained import Model
from lab.model.transformer import Transformer
from lab.train.placement import abstract_weights

VOCAB_SIZE = 304
TRUTH = {"E": 1.8, "A": 480.0, "B": 2100.0, "alpha": 0.35, "beta": 0.37}


def prose(chars, seed=0):
    """Lines of made-up words: enough pattern to learn, and no long run that repeats."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=2 + n % 6)) for n in range(300)]
    chance = random.Random(seed)
    lines = (" ".join(chance.choices(words, k=12)) for _ in range(chars // 60 + 1))
    return "\n".join(lines)[:chars]


def write_records(path, texts, field="text"):
    path.write_text("".join(json.dumps({field: text}) + "\n" for text in texts))
    return path


def corpus_of(path, vocab_size=VOCAB_SIZE, validation=None, tokenizer=None, **options):
    source = sources.find(str(path), vocab_size=tokenizer and tokenizer.vocab_size)
    given = validation and sources.find(str(validation))
    return prepare(
        Request([Ingredient("text", 1.0, source)], vocab_size, tokenizer, given, **options)
    )


def read_documents(name, **options):
    texts = [""]
    for piece in sources.find(str(name), **options).pieces():
        texts[-1] += piece.text
        texts += [""] * piece.ends_document
    return texts[:-1]


def documents(corpus, parts):
    tokens = np.concatenate([part.tokens for part in parts])
    parts = np.split(tokens, np.flatnonzero(tokens == corpus.tokenizer.end))
    return [corpus.tokenizer.decode(part[1:]) for part in parts if len(part) > 1]


def true_loss(params, tokens):
    E, A, B, alpha, beta = TRUTH.values()
    return E + A / params**alpha + B / tokens**beta


def runs_at(params, tokens, noise=0.0, seed=0):
    """Runs that follow `TRUTH`."""
    n, d = (np.ravel(axis) for axis in np.broadcast_arrays(params, tokens))
    loss = true_loss(n, d) * np.exp(np.random.default_rng(seed).normal(0, noise, len(n)))
    return pd.DataFrame({"params": n, "tokens": d, "flops": 6 * n * d, "loss": loss})


def grid_of_runs(noise=0.0, seed=0):
    """Five sizes, each at four budgets."""
    return runs_at([[1e7], [3e7], [1e8], [3e8], [1e9]], [1e9, 3e9, 1e10, 3e10], noise, seed)


def random_model(tokenizer, family="scalelab", context=48, seed=0, **shape):
    """Random throughout: the zeros and ones of a new model would hide most faults."""
    shape = {"width": 16, "depth": 2, "heads": 4} | shape
    config = ModelConfig(tokenizer.vocab_size, context, **shape, family=FAMILIES[family])
    chance = np.random.default_rng(seed)

    def fill(path, x):
        values = chance.normal(x.ndim == 1 and path[-1].key == "weight", 0.3, x.shape)
        return jax.device_put(values.astype("f4"), x.sharding)

    return Model(config, jax.tree.map_with_path(fill, abstract_weights(config, None)), tokenizer)


def plain_logits(model, tokens):
    """Of one pass over the whole text, with no cache."""
    padded = np.zeros((1, model.config.context), np.int32)
    padded[0, : len(tokens)] = tokens
    return np.asarray(_forward(model.config, model.params, padded))[0, : len(tokens)]


@partial(jax.jit, static_argnums=0)
def _forward(config, params, tokens):
    return Transformer(config).logits(params, tokens)
