"""A mark to beat: n-grams with interpolated Kneser–Ney smoothing (Chen and Goodman 1998)."""

import numpy as np
from jaxtyping import Float, Int

from lab.data.batches import training_batch, validation_batches
from lab.data.corpus import Corpus

DISCOUNT = 0.75
MOST_TOKENS = 20_000_000


def validation_loss(corpus: Corpus, context: int, tokens: int, order: int) -> float:
    """From the sequences that a model of that budget sees first, on the same validation windows."""
    seen = training_batch(corpus.train, context, tokens // context, seed=0, step=0)
    # Each once, since a repeat would pass for evidence.
    train = np.unique(np.hstack([seen.inputs[:, :1], seen.targets]), axis=0)
    parts = corpus.validation
    batches = [next(validation_batches(x.tokens, context, -(-x.targets // context))) for x in parts]
    test = np.vstack([np.hstack([batch.inputs[:, :1], batch.targets]) for batch in batches])
    weights = [
        x.weight * batch.weights / x.targets for x, batch in zip(parts, batches, strict=True)
    ]
    losses = -np.log(probabilities(train, test, corpus.tokenizer.vocab_size, order))
    return float((np.vstack(weights) * losses).sum())


def probabilities(
    train: Int[np.ndarray, "_ time"], test: Int[np.ndarray, "row time"], vocab_size: int, order: int
) -> Float[np.ndarray, "row time-1"]:
    """Of each token of `test` after the first. A row's start is padded with a token of its own."""
    rows = np.pad(np.vstack([train, test]), [(0, 0), (order, 0)], constant_values=vocab_size)
    time, trained = train.shape[1], train.size - len(train)

    def back(steps: int) -> np.ndarray:
        return rows[:, order + 1 - steps : order + time - steps].ravel().astype(np.int64)

    def extended(ids: np.ndarray, steps: int) -> np.ndarray:
        return np.unique(ids * (vocab_size + 1) + back(steps), return_inverse=True)[1]

    # Each n-gram, and each history, gets a number.
    grams, histories = back(0), np.zeros_like(back(0))
    odds = np.full(len(grams) - trained, 1 / vocab_size)
    for n in range(1, order + 1):
        longer = extended(grams, n) if n < order else np.arange(len(grams))
        # Below the top order, an n-gram counts once for each token that it has followed.
        counted = np.unique(longer[:trained], return_index=True)[1]
        counts = np.bincount(grams[counted], minlength=grams.max() + 1)
        totals = np.bincount(histories[counted], minlength=histories.max() + 1)
        firsts = np.unique(grams[:trained], return_index=True)[1]
        kinds = np.bincount(histories[firsts], minlength=len(totals))
        total, kind = totals[histories[trained:]], kinds[histories[trained:]]
        mass = np.maximum(counts[grams[trained:]] - DISCOUNT, 0) + DISCOUNT * kind * odds
        odds = np.where(total > 0, mass / np.maximum(total, 1), odds)
        grams, histories = longer, extended(histories, n)
    return odds.reshape(len(test), -1)
