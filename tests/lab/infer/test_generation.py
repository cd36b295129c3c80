from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from lab.errors import InputError
from lab.infer import Sampler, generate, next_tokens, stream
from lab.infer.generation import Transcript
from tests.support import plain_logits, prose, random_model

GREEDY = Sampler(max_tokens=20, temperature=0)
ODDS = np.array([0.05, 0.4, 0.1, 0.25, 0.2])


@pytest.fixture(scope="module")
def model(corpus):
    return random_model(corpus.tokenizer)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ODDS),
        ({"temperature": 0.5}, ODDS**2),
        ({"top_k": 3}, ODDS * [0, 1, 0, 1, 1]),
        ({"top_k": 99}, ODDS),
        ({"top_p": 0.64}, ODDS * [0, 1, 0, 1, 0]),
        ({"top_p": 0.66}, ODDS * [0, 1, 0, 1, 1]),
        ({"top_k": 3, "top_p": 0.75}, ODDS * [0, 1, 0, 1, 0]),
    ],
)
def test_frequencies_match_the_truncated_distribution(options, expected):
    chance, sampler = np.random.default_rng(0), Sampler(**options)
    counts = np.bincount([sampler.choose(np.log(ODDS), chance) for _ in range(4000)], minlength=5)
    kept = expected > 0
    assert not counts[~kept].any()
    assert chisquare(counts[kept], 4000 * expected[kept] / expected.sum()).pvalue > 0.001


def test_top_k_keeps_k_of_tokens_that_tie():
    chance = np.random.default_rng(0)
    assert {Sampler(top_k=2).choose(np.zeros(9), chance) for _ in range(99)} == {0, 1}


def test_greedy_text_is_that_of_the_full_pass_and_of_top_p_0(model):
    tokens = model.tokenizer.encode(["a few words"])[0].tolist()
    given = len(tokens)
    while len(tokens) < given + 20 and tokens[-1] != model.tokenizer.end:
        tokens.append(plain_logits(model, tokens)[-1].argmax())
    expected = model.tokenizer.decode(tokens[given:])
    assert "".join(stream(model, "a few words", GREEDY)) == expected
    assert generate(model, ["a few words"], Sampler(20, top_p=0)) == [expected]
    prompt, likely = next_tokens(model, "a few words")
    assert "".join(token.text for token in prompt) == "a few words"
    assert likely[0].id == tokens[given]


def test_a_batch_gives_what_each_prompt_gives_alone_also_past_the_context(model):
    prompts, sampler = ["", prose(40), "a", prose(20, 1)], Sampler(max_tokens=70)
    alone = [generate(model, [x], replace(sampler, seed=n))[0] for n, x in enumerate(prompts)]
    assert generate(model, prompts, sampler) == alone
    assert len(set(alone)) == 4


def test_a_new_prompt_length_compiles_nothing(model, caplog):
    generate(model, ["a few words"], GREEDY)
    with jax.log_compiles():
        for length in (0, 1, 7, 50):
            generate(model, [prose(length)], GREEDY)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
    assert "Compiling" in caplog.text


@given(
    st.text("ab 東🙂é▁\n", max_size=12),
    st.lists(st.text("ab東", min_size=1, max_size=3), max_size=1),
)
def test_streamed_text_is_the_whole_up_to_a_stop(corpus, text, stop):
    transcript, pieces = Transcript(corpus.tokenizer, [40], stop), []
    tokens = corpus.tokenizer.encode([text])[0].tolist()
    for n, token in enumerate(tokens, 1):
        if not transcript.stopped:
            pieces.append(transcript.add([token], last=n == len(tokens)))
    assert "".join(pieces) == (text.partition(stop[0])[0] if stop else text)


def test_the_end_token_ends_a_text(model):
    head = np.zeros_like(model.params["head"])
    head[:, model.tokenizer.end] = 1
    texts = {
        generate(model._replace(params=model.params | {"head": sign * head}), ["a"], GREEDY)[0]
        for sign in (1, -1)
    }
    assert "" in texts and len(texts) == 2


def test_bad_requests_are_refused(model):
    with pytest.raises(InputError, match=r"prompt has \d+ tokens.* context is 48"):
        stream(model, prose(500))
    for option in ({"temperature": -1}, {"top_p": 1.5}, {"temperature": np.nan}, {"stop": [""]}):
        with pytest.raises(InputError):
            Sampler(**option)
    broken = model._replace(
        params=model.params | {"head": model.params["head"].at[0, 9].set(np.nan)}
    )
    with pytest.raises(InputError, match="NaN"):
        generate(broken, ["a"])
