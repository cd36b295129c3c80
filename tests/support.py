"""Small inputs that several tests share."""

import json
import random
import string

import numpy as np
import pandas as pd

from lab.data import sources
from lab.data.corpus import prepare
from lab.data.tokenizer import END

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


def corpus_of(path, vocab_size=VOCAB_SIZE, validation=None):
    return prepare(
        sources.find(str(path)), vocab_size, validation and sources.find(str(validation))
    )


def documents(corpus, tokens):
    parts = np.split(np.asarray(tokens), np.flatnonzero(tokens == END))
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
