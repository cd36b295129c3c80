import numpy as np
import pytest
from scipy.special import softmax

from lab.tasks.episodes import Episodes, judge
from tests.support import plain_logits, random_model

EPISODES = Episodes(("recall", "shift"), symbols=31, pairs=16, keys=4, train=500, test=3000)
TESTS = EPISODES.tests()


def recall(keys, labels, key):
    return dict(zip(keys, labels, strict=True)).get(key, 0)


def shift(keys, labels, key):
    return (key + labels[0] - keys[0]) % 31 + 31 if keys else 31


@pytest.mark.parametrize("task", TESTS)
@pytest.mark.parametrize("shots", [0, 1, 5, 15])
def test_the_best_possible_accuracy_is_that_of_a_plain_solver(task, shots):
    solve = recall if "recall" in task else shift
    shown, labels = TESTS[task]
    at = 2 * shots
    answers = [solve(row[:at:2], row[1:at:2], row[at]) for row in shown.tolist()]
    assert np.mean(answers == labels[:, shots]) == pytest.approx(
        EPISODES.best(task, shots), abs=0.03
    )


def test_a_query_of_the_rule_was_never_shown_and_no_test_episode_was_trained_on():
    assert all(len(set(row[::2])) == 16 for row in TESTS["shift"][0].tolist())
    for part in EPISODES.corpus().train:
        trained = set(map(tuple, part.tokens[:-1].reshape(-1, 32).tolist()))
        assert len(trained) == 500
        assert not trained & set(map(tuple, TESTS[part.name][0].tolist()))


def test_a_score_at_k_shots_rests_on_k_examples_alone():
    model = random_model(EPISODES.corpus().tokenizer, context=32)
    shown, labels = (part[:3] for part in TESTS["shift"])
    odds, label = softmax(plain_logits(model, shown[2, :11])[-1]), labels[2, 5]
    brier = np.square(odds - np.eye(63)[label]).sum()
    expected = float(odds.argmax() == label), np.log(odds[label]), brier
    assert judge(model, shown, labels)[:, 2, 5] == pytest.approx(expected, abs=1e-4)
