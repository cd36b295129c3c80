"""Good files, changed at random. A reader gives a result or a clear error, and nothing else."""

import json
import random
import re
from contextlib import suppress

import pandas as pd
import pytest

import analysis
from analysis.errors import TableError
from experiments import ladders
from experiments.plan import make_plan
from experiments.plan_summary import describe_plan
from experiments.schema import BUILT_IN_SPECS, Data, Ladder, Mesh, Model, Rung, Spec, Train
from experiments.spec import load_emergence, load_spec
from experiments.task_files import read_task
from experiments.variants import trials_of
from lab.errors import InputError
from tests.support import grid_of_runs

WORDS = [
    *(
        "",
        " ",
        "\n",
        "\r",
        "\t",
        "\0",
        '"',
        "'",
        ",",
        ";",
        ".",
        "=",
        "[",
        "]",
        "{",
        "}",
        "é",
        "\ufeff",
    ),
    *(
        "0",
        "1",
        "2",
        "-1",
        "0.5",
        "1e-300",
        "1e308",
        "1e999",
        "9" * 5000,
        "nan",
        "inf",
        "1,5",
        "7B",
    ),
    *("true", "null", "[]", "{}", "[[1]]", "[" * 2000, '""', '"x"', '"\\ud800"', "1979-05-27", "٣"),
    *("<script>", "$x^$", "=1+1", "%", "loss", "params", "variant", "held_out", "grid", "~no-one"),
]
RUNS = grid_of_runs(noise=0.002).round({"loss": 3}).assign(rung=lambda runs: runs["params"], seed=0)
VARIANTS = pd.concat([RUNS.assign(variant="a"), RUNS.assign(variant="b", loss=RUNS["loss"] - 0.02)])
SCORES = "family,model,params,task,shots,metric,value,items\n" + "".join(
    f"f,m{size},{10**size},{task},{shots},acc,{(size + shots) / 20},100\n"
    for size in (6, 7, 8)
    for task in "abc"
    for shots in (0, 5)
)
BIG_BENCH = {"output_regex": "a+", "examples": [{"input": "q", "target_scores": {"a": 1, "b": 0}}]}
TABLES = {
    "": Spec,
    "data.": Data,
    "model.": Model,
    "ladder.": Ladder,
    "train.": Train,
    "mesh.": Mesh,
}
KEYS = [prefix + key for prefix, table in TABLES.items() for key in table.model_fields]
VALUES = [
    *(
        "0",
        "1",
        "2",
        "3",
        "6",
        "100",
        "65536",
        "-1",
        "0.5",
        "1e-300",
        "1e15",
        "1e30",
        "1e308",
        "nan",
    ),
    *("true", "[]", "{}", "[0]", "[1, 1]", "[1e15]", "[1e-9]", "[[1]]", "[{}]", '""', '"gpt3"'),
    *('"a:b"', '"~no-one/x"', '"\\u0000"', '"tokens:"', '"cosine"', "1979-05-27"),
]


def fit(path):
    study = analysis.fit(path)
    json.dumps([study.parameters, study.objective], allow_nan=False)


def forecast(path):
    assert analysis.forecast(RUNS, runs=path)["loss"].gt(0).all()


def compare(path):
    json.dumps(
        [x.to_dict() | {"": str(x)} for x in analysis.compare(path).verdicts], allow_nan=False
    )


def shots(path):
    assert all(str(family.trend()) for family in analysis.compare_shots(path))


def rungs(path):
    for trial in trials_of(load_spec(path)):
        assert ladders.resolve(trial.spec, 1024)[0]


def task(path):
    assert read_task(str(path)).items


READERS = {
    "runs.csv": (fit, RUNS.to_csv(index=False)),
    "planned.csv": (forecast, "params,tokens\n1B,20B\n7e9,2T\n"),
    "variants.csv": (compare, VARIANTS.to_csv(index=False)),
    "scores.csv": (shots, SCORES),
    **{
        name: (rungs, re.sub("#.*", "", (BUILT_IN_SPECS / name).read_text()))
        for name in ("quickstart.toml", "recipes.toml", "tpu.toml")
    },
    "episodes.toml": (load_emergence, "seeds = 2\nepisodes = { pairs = 8, tasks = ['shift'] }\n"),
    "choices.jsonl": (task, '{"query": "q", "choices": ["a", "b"], "gold": 1}\n' * 2),
    "completions.jsonl": (task, '{"context": "q", "completion": " a"}\n' * 2),
    "answers.csv": (task, 'prompt,answer\n"one, two",three\nfour,five\n'),
    "task.json": (task, json.dumps(BIG_BENCH)),
}


def changed(text, chance):
    parts = re.findall(r'"[^"\n]*"|[\w.+-]+|.', text, re.DOTALL)
    for _ in range(chance.choice([1, 1, 2, 4])):
        place = chance.randrange(len(parts))
        if chance.random() < 0.8:  # Mostly a value, so that the file still parses.
            place = next(
                (n for n in range(place, len(parts)) if parts[n].strip('"').isalnum()), place
            )
        parts[place] = chance.choice(chance.choice([WORDS, WORDS, parts]))
    return "".join(parts[: chance.randrange(len(parts))] if chance.random() < 0.1 else parts)


@pytest.mark.parametrize("name", READERS)
def test_a_changed_file_gives_a_result_or_a_clear_error(name, tmp_path):
    (read, text), path, chance = READERS[name], tmp_path / name, random.Random(0)
    path.write_text(text)
    read(path)
    for _ in range(40):
        path.write_text(changed(text, chance), "utf-8")
        with suppress(InputError, TableError, OSError):  # The last is for a name that is too long.
            read(path)


def setting(chance):
    key, value = chance.choice(KEYS), chance.choice(VALUES)
    rung = {"width": 8, chance.choice(list(Rung.model_fields)): value}
    cells = ", ".join(f"{name} = {cell}" for name, cell in rung.items())
    ways = f"variants.a.{key}={value}", f"grid.{key}=[{value}, 2]", f"ladder.rungs=[{{{cells}}}]"
    return chance.choice([f"{key}={value}", *ways])


def test_any_setting_gives_a_plan_or_a_clear_error(spec, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    chance = random.Random(0)
    for _ in range(150):
        with suppress(InputError):
            plan = make_plan(load_spec(spec, settings=[setting(chance)]), tmp_path)
            assert "left to train" in describe_plan(plan)
