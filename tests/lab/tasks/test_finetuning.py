import jax
import numpy as np
import pytest
from scipy.special import log_expit, log_softmax

from lab.errors import InputError
from lab.model.transformer import Transformer
from lab.tasks.finetuning import Pair, Tuning, _batch, finetune, preference_loss, requests_of
from lab.tasks.task import Item, Task
from tests.support import plain_logits, random_model

ITEMS = Item("one two ", ("yes", "not at all")), Item("x ", ("a longer one", "no"))


@pytest.fixture(scope="module")
def model(corpus):
    return random_model(corpus.tokenizer, depth=1)


def logprobs(model, prompt, answer):
    """Of the answer's tokens, and of the end."""
    start, whole = model.tokenizer.encode([prompt.rstrip(), prompt + answer])
    tokens = [*whole, model.tokenizer.end]
    found = log_softmax(plain_logits(model, tokens), -1)
    return [found[n - 1, tokens[n]] for n in range(len(start), len(tokens))]


def batch(model, kind):
    rows = [requests_of(model, Task("t", kind, ITEMS), item) for item in ITEMS]
    inputs, targets, weights = _batch(rows, 48, kind == "preference")
    return inputs, targets, weights / weights.sum()


def test_the_loss_is_on_the_answers_alone(model):
    expected = -np.mean(
        [x for item in ITEMS for x in logprobs(model, item.prompt, item.answers[0])]
    )
    loss = jax.jit(Transformer(model.config).loss)(model.params, *batch(model, "generated"))
    assert loss == pytest.approx(expected, rel=1e-5)


def test_the_preference_loss_is_the_paper_s(model, corpus):
    reference = random_model(corpus.tokenizer, depth=1, seed=1)

    def ratio(prompt, answer):
        return sum(logprobs(model, prompt, answer)) - sum(logprobs(reference, prompt, answer))

    margins = [ratio(prompt, good) - ratio(prompt, bad) for prompt, (good, bad), _ in ITEMS]
    loss = jax.jit(preference_loss, static_argnums=(0, 1))(
        Transformer(model.config),
        0.3,
        Pair(model.params, reference.params),
        *batch(model, "preference"),
    )
    assert loss == pytest.approx(-log_expit(0.3 * np.array(margins)).mean(), rel=1e-4)


def test_an_answer_past_the_context_is_refused(model):
    with pytest.raises(InputError, match="longer than the model's context"):
        finetune(model, Task("t", "generated", ITEMS), [Item("a ", ("b " * 60,))], Tuning())
