import numpy as np
import pytest
from scipy.special import log_softmax

from lab.data.tokenizer import SentencePiece
from lab.errors import InputError
from lab.infer import score
from lab.infer.positions import loss_by_position
from lab.infer.scoring import Request, likelihoods, requests_for
from tests.support import plain_logits, prose, random_model


@pytest.fixture(scope="module")
def model(corpus):
    return random_model(corpus.tokenizer)


def plain(model, tokens, given):
    logprobs = log_softmax(plain_logits(model, tokens[:-1]), -1)
    return logprobs[np.arange(given - 1, len(tokens) - 1), tokens[given:]].sum()


def test_batching_and_padding_change_no_score(model):
    pairs = [(prose(5 + 3 * n, n % 3), " " + prose(1 + n % 7, n)) for n in range(14)]
    together = [found.logprob for found in score(model, pairs)]
    assert together == pytest.approx([score(model, [x])[0].logprob for x in pairs], abs=1e-4)
    expected = [plain(model, *requests_for(model, context, [rest])[0]) for context, rest in pairs]
    assert together == pytest.approx(expected, abs=1e-4)


def test_the_scored_tokens_are_those_of_the_joined_text_and_there_is_one(model):
    tokenizer = model.tokenizer
    larger = model._replace(tokenizer=SentencePiece.train(["Answer\n" * 99], 300))
    [whole] = larger.tokenizer.encode(["Answer"])[0]
    assert requests_for(larger, "Ans", ["wer"]) == [([larger.tokenizer.end, whole], 1)]
    assert requests_for(model, "Answer: ", ["yes"]) == requests_for(model, "Answer:", [" yes"])
    [(tokens, given)] = requests_for(model, "Answer:", [" yes"])
    assert tokenizer.decode(tokens[given:]) == " yes"
    assert tokens == tokenizer.encode(["Answer: yes"])[0].tolist()


def test_a_target_is_right_only_if_all_of_its_tokens_are(model):
    def best(tokens):
        return [*tokens, int(plain_logits(model, tokens)[-1].argmax())]

    texts = best(best([5, 6])), best([5, 6, best([5, 6])[-1] - 1])
    assert [x.greedy for x in likelihoods(model, [Request(x, 2) for x in texts])] == [True, False]


def test_a_text_past_the_context_is_scored_in_windows(model):
    tokens = list(range(10, 90))
    expected = plain(model, tokens[:49], 1) + plain(model, tokens[-49:], 18)
    assert likelihoods(model, [Request(tokens, 1)])[0].logprob == pytest.approx(expected, abs=1e-3)


def test_a_nan_is_an_error(model):
    params = model.params | {"head": model.params["head"].at[0, 9].set(np.nan)}
    with pytest.raises(InputError, match="NaN"):
        score(model._replace(params=params), [("a", " b")])


def test_loss_by_position_is_the_mean_over_sequences(model, corpus):
    part = corpus.validation[0]._replace(tokens=np.arange(2 * 48 + 5))
    logprobs = [log_softmax(plain_logits(model, range(n, n + 48)), -1) for n in (0, 48)]
    expected = -(logprobs[0].diagonal(1) + logprobs[1].diagonal(49)) / 2
    assert np.allclose(loss_by_position(model, [part]), expected, atol=1e-4)
