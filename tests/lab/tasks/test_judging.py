import math
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.errors import InputError
from lab.infer import Sampler, generate, score
from lab.infer.scoring import Likelihood
from lab.tasks import judging
from lab.tasks.built_in import TASKS
from lab.tasks.judging import fit, judge
from lab.tasks.task import Item, Task
from tests.support import random_model

LETTERS = Task("letters", "greedy", tuple(Item(f"{x} ", ("y",)) for x in "AABC"), "Do:\n", "\n")


@pytest.fixture(scope="module")
def model(corpus):
    return random_model(corpus.tokenizer)


@given(st.integers(0, 3), st.integers(0, 99), st.integers(1, 4))
def test_an_item_is_never_among_its_own_examples_and_k_means_k(index, seed, share):
    examples = LETTERS.examples(index, 2, seed, share)
    assert len(examples) == 2
    assert LETTERS.items[index] not in examples
    assert LETTERS.examples(index, 1, seed, share) == examples[1:]


def test_too_many_shots_are_refused():
    with pytest.raises(InputError, match="2 examples at most"):
        LETTERS.examples(0, 3)


def test_a_long_prompt_loses_whole_examples_and_keeps_its_description(model):
    def fitted(context):
        short = model._replace(config=replace(model.config, context=context))
        return fit(short, LETTERS, Item("one two ", ("y",)), list(LETTERS.items[2:]))

    needed = len(fitted(48).requests[0].tokens) - 1
    assert fitted(needed)[::2] == ("Do:\nB y\nC y\none two ", 2)
    assert fitted(needed - 1)[::2] == ("Do:\nC y\none two ", 1)
    bare = len(fit(model, LETTERS, Item("one two ", ("y",)), []).requests[0].tokens) - 1
    assert re.fullmatch("Do:\nn?e two ", fitted(bare - 1).text)
    assert fitted(bare - 1).cut and not fitted(bare).cut


def test_choices_are_judged_as_the_harness_does_and_normalised_by_characters(model, monkeypatch):
    task = Task("t", "choice", (Item("Q ", ("é", "a", "abc"), (1,)), Item("R ", ("éé", "a", "b"))))
    found = [Likelihood(x, False) for x in (-1.5, -1, -9, -3, -2, -9)]
    monkeypatch.setattr(judging, "likelihoods", lambda *_: found)
    first, second = judge(model, task, {0: [], 1: []})
    assert (first["acc"], first["acc_norm"], first["logprob"]) == (1, 1, -1)  # In bytes, é wins.
    assert (second["acc"], second["acc_norm"], second["answer"]) == (0, 1, "a")
    wrong = 1 / (1 + math.exp(0.5))
    assert first["brier"] == pytest.approx(2 * wrong**2, abs=1e-3)


def test_a_generated_answer_is_what_the_model_writes_up_to_the_stop(model):
    written = generate(model, ["one"], Sampler(9, temperature=0))[0]
    answer = re.search(r"[!-~]", written)[0]
    items = Item("one ", ("no", answer), (0, 1)), Item("one ", ("never",))
    task = Task("t", "generated", items, stop="stop", pattern="([!-~])")
    right, wrong = judge(model, task, {0: [], 1: []})
    assert (right["acc"], wrong["acc"]) == (1, 0)
    assert wrong["logprob"] == pytest.approx(score(model, [("one", " never")])[0].logprob, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "is_right"),
    [
        ("addition", lambda x, y: sum(map(int, re.findall(r"\d+", x))) == int(y)),
        ("subtraction", lambda x, y: eval("-".join(re.findall(r"\d+", x))) == int(y)),
        ("cycled_letters", lambda x, y: x[:-3] != y and x[:-3] in y + y),
        ("anagrams", lambda x, y: x[:-3] != y and sorted(x[:-3]) == sorted(y) and x[0] == y[0]),
        ("reversed_words", lambda x, y: x[:-3] == y[::-1]),
        ("symbol_removal", lambda x, y: re.sub("[^a-z]", "", x) == y),
    ],
)
def test_built_in_answers_are_right(name, is_right):
    task = TASKS[name](name)
    assert len({item.prompt for item in task.items}) > 990
    assert all(is_right(item.prompt, item.answers[0]) for item in task.items)
