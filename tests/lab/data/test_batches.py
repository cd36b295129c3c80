import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.data.batches import shuffle, training_batch, validation_batches
from lab.data.corpus import Part
from tests.support import corpus_of, write_records


def only(tokens):
    return [Part("text", 1.0, tokens)]


@given(st.integers(1, 2000), st.text(max_size=5))
def test_a_shuffle_is_a_permutation(count, key):
    assert sorted(shuffle(np.arange(count), count, key)) == list(range(count))


@given(st.integers(2, 9), st.integers(1, 7), st.integers(0, 99))
def test_each_pass_takes_every_sequence_once(context, size, seed):
    tokens = np.arange(41 * context + 1, dtype=np.uint16)
    batches = [training_batch(only(tokens), context, size, seed, step) for step in range(82)]
    inputs, targets, weights = map(np.concatenate, zip(*batches, strict=True))
    first, second = inputs[:41, 0] // context, inputs[41:82, 0] // context
    assert sorted(first) == sorted(second) == list(range(41))
    assert list(first) != list(second)
    assert (targets == inputs + 1).all()
    assert weights.all()


def test_the_order_follows_the_seed_and_not_the_batch_size():
    tokens = np.arange(10_000, dtype=np.uint16)
    halves = np.concatenate([training_batch(only(tokens), 8, 4, 1, step).inputs for step in (6, 7)])
    assert np.array_equal(training_batch(only(tokens), 8, 8, 1, 3).inputs, halves)
    assert not np.array_equal(training_batch(only(tokens), 8, 8, 2, 3).inputs, halves)


def test_a_batch_mixes_the_whole_corpus(tmp_path):
    texts = [f"{letter * 20} {n} {letter * 20}" for letter in "ab" for n in range(1000)]
    corpus = corpus_of(write_records(tmp_path / "sorted.jsonl", texts))
    for step in range(5):
        rows = training_batch(corpus.train, 8, 64, 0, step).inputs
        assert 18 <= sum("a" in corpus.tokenizer.decode(row) for row in rows) <= 46


@given(st.integers(2, 500), st.integers(1, 20), st.integers(1, 17))
def test_validation_scores_each_token_once(length, context, size):
    batches = validation_batches(np.arange(length, dtype=np.uint16), context, size)
    scored = np.concatenate([batch.targets[batch.weights == 1] for batch in batches])
    assert list(scored) == list(range(1, length))


@given(st.lists(st.floats(0.02, 1), min_size=1, max_size=5), st.integers(0, 10**9))
def test_a_mixture_keeps_its_weights_and_repeats_nothing_early(weights, start):
    shares = np.array(weights) / sum(weights)
    tokens = [np.arange(100_001, dtype=np.uint32) + 10**6 * n for n in range(len(weights))]
    parts = [Part(str(n), share, tokens[n]) for n, share in enumerate(shares)]
    for first in (0, start):
        rows = [training_batch(parts, 2, 500, 0, first + step).inputs[:, 0] for step in range(4)]
        firsts = np.concatenate(rows)
        assert np.bincount(firsts // 10**6) == pytest.approx(2000 * shares, abs=len(parts))
        assert first or len(set(firsts)) == 2000


def test_a_host_that_takes_some_rows_gets_those_of_the_whole_batch():
    parts = [
        Part("a", 0.3, np.arange(99, dtype="u2")),
        Part("b", 0.7, np.arange(500, 900, dtype="u2")),
    ]
    rows = np.array([4, 5, 6, 7])
    for step in range(9):
        whole = training_batch(parts, 8, 8, 1, step).targets
        assert np.array_equal(training_batch(parts, 8, 8, 1, step, rows).targets, whole[rows])
