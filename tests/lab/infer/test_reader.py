import numpy as np
import pytest

from lab.infer.reader import Reader, Text
from lab.model.families import FAMILIES
from tests.support import plain_logits, random_model

TOKENS = np.random.default_rng(0).integers(2, 300, 48).tolist()
SOME = [("scalelab", None), ("scalelab", 5), ("gpt3", 5), ("mistral", 3)]


@pytest.mark.parametrize(("family", "window"), SOME)
def test_cached_chunked_and_rolling_decoding_match_the_full_pass(corpus, family, window):
    model = random_model(corpus.tokenizer, family, window=window, kv_heads=2)
    expected = plain_logits(model, TOKENS)
    reader = Reader(model, 2, 48, chunk=8, rolling=True)
    for length in range(26):  # Before, at and after three boundaries, beside a longer text.
        reader.begin([TOKENS[:length], TOKENS[: length + 9]])
        for at in range(length, length + 12):
            logits = reader.advance([TOKENS[at], TOKENS[at + 9]])
            assert np.allclose(logits, expected[[at, at + 9]], atol=1e-4)


def test_a_rolling_cache_holds_only_its_window(corpus):
    model = random_model(corpus.tokenizer, "mistral", window=3, kv_heads=2)
    held = Reader(model, 2, 48, chunk=8, rolling=True)._cache
    assert {x.shape for x in held} == {(2, 2, 3, 4)}


@pytest.mark.parametrize(("family", "window"), SOME[:3])
def test_texts_that_share_their_starts_are_read_as_if_alone(corpus, family, window):
    model = random_model(corpus.tokenizer, family, window=window)
    chance, texts, tokens = np.random.default_rng(1), [], []
    for _ in range(40):
        tokens = tokens[: chance.integers(len(tokens) + 1)] + chance.integers(300, size=9).tolist()
        tokens = tokens[: chance.integers(1, 49)]
        texts.append(Text(tokens, int(chance.integers(len(tokens)))))
    features = Reader(model, 2, 48, chunk=8).features([texts[:15], texts[15:]])
    head = model.params["embedding"].T if FAMILIES[family].tied else model.params["head"]
    expected = np.concatenate([plain_logits(model, tokens)[first:] for tokens, first in texts])
    assert np.allclose(features @ head, expected, atol=1e-4)


def test_pooled_heads_are_the_means_of_their_groups(corpus):
    grouped = random_model(corpus.tokenizer, "gpt2", kv_heads=2)
    full = random_model(corpus.tokenizer, "gpt2")
    params = {
        name: dict(part) if "block" in name else part for name, part in grouped.params.items()
    }
    for block in (params["block_0"], params["block_1"]):
        block["attention"] = dict(block["attention"])
        for name in ("key", "value"):
            block["attention"][name] = {
                kind: (x.reshape(-1, 2, 1, 4) + np.array([[-1], [1]])).reshape(*x.shape[:-1], 16)
                for kind, x in block["attention"][name].items()
            }
    pooled = full._replace(params=params).with_kv_heads(2)
    assert pooled.config == grouped.config
    assert np.allclose(plain_logits(pooled, TOKENS), plain_logits(grouped, TOKENS), atol=1e-4)
    with pytest.raises(ValueError, match="cannot be pooled"):
        full.with_kv_heads(3)
