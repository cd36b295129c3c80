"""Against lm-evaluation-harness, which these tests import only when they run."""

import pytest

from experiments.task_files import read_task
from lab.infer import export, load_model, score
from tests.support import prose, random_model

pytestmark = pytest.mark.external


def requests(*arguments):
    from lm_eval.api.instance import Instance

    return [Instance("loglikelihood", {}, each, 0) for each in arguments]


def test_log_likelihoods_of_gpt2_on_arc_easy_are_the_harness_s(reference):
    from lm_eval.models.huggingface import HFLM

    items = read_task(str(reference / "tasks/arc_easy.jsonl")).items[:200]
    pairs = [(item.prompt[:-1], f" {choice}") for item in items for choice in item.answers]
    peer = HFLM("gpt2", device="cpu", dtype="float32", batch_size=8)
    theirs, ours = peer.loglikelihood(requests(*pairs)), score(load_model("gpt2"), pairs)
    assert [x.logprob for x in ours] == pytest.approx([x[0] for x in theirs], abs=1e-3)
    assert [x.greedy for x in ours] == [x[1] for x in theirs]


def test_the_adapter_answers_as_the_harness_s_own_model_does(corpus, tmp_path):
    from lm_eval.api.registry import get_model
    from lm_eval.models.huggingface import HFLM

    import lab.infer.harness  # noqa: F401

    export(random_model(corpus.tokenizer, "llama"), tmp_path)
    ours = get_model("scalelab").create_from_arg_string(f"pretrained={tmp_path}")
    theirs = HFLM(str(tmp_path), device="cpu", dtype="float32")
    asked = requests(("one two", " three"), (prose(200), " end"), ("", "start"))
    expected = [logprob for logprob, _ in theirs.loglikelihood(asked)]
    assert [x[0] for x in ours.loglikelihood(asked)] == pytest.approx(expected, abs=1e-3)
    asked = requests((prose(20),), (prose(300),))
    assert ours.loglikelihood_rolling(asked) == pytest.approx(theirs.loglikelihood_rolling(asked))
    asked = requests(("one two", {"until": ["zz"], "max_gen_toks": 1}))
    assert ours.generate_until(asked) == theirs.generate_until(asked)
