import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from analysis.errors import TableError
from experiments.task_files import read_task
from lab.errors import InputError
from lab.tasks.task import Item

TEMPLATE = r"Review: {text}\nMood: {label}"
REVIEWS = (
    Item("Review: Good, {label} é\nMood: ", ("pos", "neg"), (0,)),
    Item("Review: Bad\nMood: ", ("pos", "neg"), (1,)),
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", 'text,label\n"Good, {label} é",pos\nBad,neg\n'),
        ("t.csv", "\ufeffMy reviews\r\n\r\nText;LABEL\r\nGood, {label} é;Pos\r\n;\r\nBad; neg\r\n"),
        ("t.tsv", "label\ttext\npos\tGood, {label} é\nneg\tBad"),
        (
            "t.jsonl",
            '{"text": "Good, {label} é", "label": "pos"}\n\n{"Text": "Bad", "label": "neg"}',
        ),
        (
            "t.json",
            '[{"text": "Good, {label} é", "label": "pos"}, {"text": "Bad", "label": "neg"}]',
        ),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_items(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_task(str(tmp_path / name), TEMPLATE, ["pos", "neg"]).items == REVIEWS


def test_choices_can_come_from_columns_or_from_a_list(tmp_path):
    path = tmp_path / "t.jsonl"
    row = {"q": "Q", "A": "1", "B": "0", "all": ["1", "0"], "letter": "b", "place": 1, "text": "0"}
    path.write_text(json.dumps(row))
    for answer, choices in [("letter", "{A},{B}"), ("text", "{A},{B}"), ("place", "{all}")]:
        task = read_task(str(path), f"{{q}} {{{answer}}}", choices.split(","))
        assert task.items == (Item("Q ", ("1", "0"), (1,)),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"text": "a b"}\n{"text": "a"}', "line 2: the text has only one word"),
        ('{"text": "a b"}\n{"text": ', "line 2: not a valid JSON object"),
        ('{"query": "q", "choices": ["a", "b"], "gold": 2}', 'line 1: "gold" must be'),
        ('{"query": "q", "choices": ["a", ""], "gold": 0}', "an answer is empty"),
        ('{"review": "a b", "label": 1}', 'fields are "review", "label".*--template'),
        ('{"examples": [{"input": "a", "target": "b"}], "output_regex": "("}', "output_regex"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "t.jsonl").write_text(text)
    with pytest.raises(InputError, match=message):
        read_task(str(tmp_path / "t.jsonl"))


KEYS = "text query choices gold context completion examples input target target_scores"
VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.text("a b", max_size=3),
    lambda x: st.lists(x, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), x),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(VALUES)
def test_any_json_gives_a_task_or_a_clear_error(tmp_path, value):
    (tmp_path / "t.json").write_text(json.dumps(value))
    try:
        assert all(item.solved for item in read_task(str(tmp_path / "t.json")).items)
    except (InputError, TableError) as error:
        assert "t.json" in str(error)


@pytest.mark.external
@pytest.mark.parametrize(
    ("name", "kind", "count", "end"),
    [
        ("lambada.jsonl", "greedy", 5153, "care about signs"),
        ("piqa.jsonl", "choice", 1838, "and a food dish."),
        ("arc_easy.jsonl", "choice", 2376, "food webs?\nAnswer: Sunlight is the"),
        ("two_digit_addition.jsonl", "greedy", 2000, "45?\n\nA: 143"),
        ("bigbench_disambiguation_qa.json", "choice", 258, "identification: The office was Sam's"),
        ("bigbench_operators.json", "generated", 211, "\nop i is i.\nop 17 = 17"),
    ],
)
def test_published_formats_are_read_as_they_are(reference, name, kind, count, end):
    task = read_task(str(reference / "tasks" / name))
    assert (task.name, task.kind, len(task.items)) == (name.partition(".")[0], kind, count)
    assert end in task.items[0].solved
    assert "\n\nAnswer" not in task.items[0].prompt
