"""Small inputs that several tests share."""

import json
import random
import string

import numpy as np
import pandas as pd

from lab.data import sources
from lab.data.build import Ingredient, Request
from lab.data.corpus import prepare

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
