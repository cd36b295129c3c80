import json

import jax
import numpy as np
import pandas as pd
import pytest

from experiments import fewshot
from lab import files
from lab.infer import Sampler, export, generate, load_model
from lab.train.checkpoint import Writer, save_model
from tests.support import random_model

ANSWERS = {"a": "x", "b": "y", "c": "z"}
PROMPTS = [f"{n:03d} {letter}" for n in range(70) for letter in ANSWERS]


@pytest.fixture
def source(corpus, tmp_path):
    save_model(
        Writer(), files.absolute(tmp_path / "source"), random_model(corpus.tokenizer, depth=1)
    )
    return tmp_path / "source"


def changes(result):
    rows = [line.rsplit(maxsplit=2) for line in result.stdout.splitlines()[1:3]]
    return {name.strip(): (float(before), float(after)) for name, before, after in rows}


def test_fine_tuning_raises_held_out_accuracy_and_leaves_its_source(scalelab, source, tmp_path):
    rows = [f"{prompt},{ANSWERS[prompt[-1]]}" for prompt in PROMPTS]
    (tmp_path / "t.csv").write_text("\n".join(["prompt,answer", *rows]))
    result = scalelab("finetune", source, "--task", "t.csv", "--epochs", 20, "--out", "tuned")
    before, after = changes(result)["accuracy"]
    assert before < 0.1 and after > 0.9
    assert generate(load_model("tuned"), ["071 b"], Sampler(temperature=0)) == [" y"]
    assert files.intact(source)
    for out in (source, source / "inside", "tuned"):
        assert scalelab("finetune", source, "--task", "t.csv", "--out", out).exit_code == 2
    assert files.intact(source)


def test_preference_training_raises_the_held_out_margin(scalelab, corpus, tmp_path):
    export(random_model(corpus.tokenizer, "llama", depth=1), tmp_path / "published")
    rows = [{"prompt": x, "chosen": ANSWERS[x[-1]], "rejected": "w"} for x in PROMPTS]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = scalelab("finetune", "published", "--task", "t.jsonl", "--out", "tuned")
    before, after = changes(result)["margin, in nats"]
    assert after > before + 1
    assert type(load_model("tuned").tokenizer) is type(load_model("published").tokenizer)


@pytest.mark.external
def test_fine_tuning_stands_beside_prompting_with_the_same_examples(scalelab, source, monkeypatch):
    trained, shown, finetune, judge = [], set(), fewshot.finetune, fewshot.judge

    def spy_on_training(model, task, items, tuning):
        trained.append(tuple(items))
        before = jax.tree.map(np.array, model.params)
        tuned = finetune(model, task, items, tuning)
        jax.tree.map(np.testing.assert_array_equal, model.params, before)
        return tuned

    def spy_on_prompts(model, task, examples):
        assert not {task.items[n] for n in examples if task.items[n] in examples[n]}
        shown.update(map(tuple, examples.values()))
        return judge(model, task, examples)

    monkeypatch.setattr(fewshot, "finetune", spy_on_training)
    monkeypatch.setattr(fewshot, "judge", spy_on_prompts)
    options = (
        "--task",
        "label_mapping",
        "--shots",
        "0,3",
        "--limit",
        50,
        "--finetune",
        "--out",
        "out",
    )
    assert "trained on" in scalelab("fewshot", source, *options).stdout
    assert len(trained) == 2 and set(trained) == shown - {()}
    assert set(pd.read_csv("out/scores.csv")["task"]) == {
        "label_mapping",
        "label_mapping_finetuned",
    }
