from collections import Counter

import numpy as np
import pytest

from lab.data.ngrams import DISCOUNT, probabilities, validation_loss

TRAIN = np.random.default_rng(0).integers(5, size=(12, 9))


def plain(history, token, order):
    """Kneser–Ney as the textbook has it."""
    rows = [[-1] * order + row for row in TRAIN.tolist()]
    ends = [(row, end) for row in rows for end in range(order + 2, len(row) + 1)]

    def odds(history):
        n = len(history) + 1
        longer = [tuple(row[end - n - 1 : end]) for row, end in ends]
        grams = [x[1:] for x in (longer if n == order else set(longer))]
        counts = Counter(x[-1] for x in grams if x[:-1] == history)
        lower = odds(history[1:]) if history else 1 / 6
        mass = max(counts[token] - DISCOUNT, 0) + DISCOUNT * len(counts) * lower
        return mass / counts.total() if counts else lower

    return odds(tuple([-1] * order + history)[len(history) + 1 :])


@pytest.mark.parametrize("order", [1, 2, 4])
def test_probabilities_are_the_textbook_s_and_sum_to_one(order):
    test = np.random.default_rng(1).integers(6, size=(6, 9))
    test[:, :8], test[:, 8] = test[0, :8], range(6)
    found = probabilities(TRAIN, test, 6, order)
    assert found[:, -1].sum() == pytest.approx(1)
    row = test[5].tolist()
    assert found[5] == pytest.approx([plain(row[:n], row[n], order) for n in range(1, 9)])


def test_more_context_and_more_text_lower_the_loss(corpus):
    losses = [validation_loss(corpus, 16, *x) for x in [(8000, 1), (8000, 3), (80_000, 3)]]
    assert np.log(304) > losses[0] > losses[1] > losses[2]
