"""Reads a task: a built-in one, a file in a published format, or any table with a template."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pydantic

from analysis import cells
from analysis.columns import matching, quote
from lab.errors import InputError
from lab.tasks.built_in import TASKS
from lab.tasks.task import Item, Task

FIELD = re.compile(r"\{([^{}\n]+)\}")
ANSWERS = ("answer", "completion", "response")
EXAMPLE = r"--template 'Review: {text}\nSentiment: {label}'"

Row = dict[str, Any]


class BigBench(pydantic.BaseModel):
    """The keys of a task.json that shape its prompts, with BIG-bench's defaults."""

    examples: list[Row]
    task_prefix: str = ""
    example_input_prefix: str = "\nQ: "
    example_output_prefix: str = "\nA: "
    choice_prefix: str = "\n  choice: "
    few_shot_example_separator: str = "\n"
    append_choices_to_input: bool = True
    stop_string: str | None = None
    output_regex: re.Pattern[str] | None = None

    def item(self, row: Row) -> Item:
        prompt = self.example_input_prefix + _text(row, "input")
        if "target_scores" not in self.examples[0]:
            answers = _texts(row, "target")
            return Item(prompt + self.example_output_prefix, answers, tuple(range(len(answers))))
        scores = _value(row, "target_scores")
        if not isinstance(scores, dict) or {type(x) for x in scores.values()} - {int, float}:
            raise ValueError('"target_scores" must give a number for each choice')
        prompt += "".join(self.choice_prefix + x for x in scores) * self.append_choices_to_input
        right = (n for n, score in enumerate(scores.values()) if score == max(scores.values()))
        return Item(prompt + self.example_output_prefix, tuple(scores), tuple(right))


def read_task(
    name: str,
    template: str | None = None,
    choices: Sequence[str] = (),
    description: str | None = None,
) -> Task:
    """The last field of `template` is the answer. `choices` are texts, or templates themselves.

    A `description` replaces the task's own, and an empty one removes it.
    """
    if (path := Path(name)).is_file():
        task = _read_file(path, template and _unescaped(template), choices)
    elif name in TASKS:
        task = TASKS[name](name)
    else:
        raise InputError(f"{name}: no such file. Built-in tasks: {', '.join(TASKS)}.")
    if description is None:
        return task
    return replace(task, description=description and _unescaped(description).rstrip() + "\n\n")


def _read_file(path: Path, template: str | None, choices: Sequence[str]) -> Task:
    if choices and not template:
        raise InputError(f"--choices needs a template, such as {EXAMPLE}.")
    if template and not (FIELD.findall(template)[1:] and template.rstrip().endswith("}")):
        raise InputError(f"--template: name a field, and end with the answer's, as in {EXAMPLE}.")
    wanted = FIELD.findall("\n".join([template or "", *choices]))
    rows, bench = _rows(path, wanted)
    if not 0 < len(rows) <= cells.MAX_ROWS:
        raise InputError(f"{path}: a task needs from 1 to {cells.MAX_ROWS:,} items.")
    first = next(iter(rows.values()))
    fields = {key.lower() for key in first}

    def task(kind: Any, make: Callable[[Row], Item], **options: Any) -> Task:
        return Task(path.stem, kind, tuple(_items(path, rows, make, kind)), **options)

    if template:
        return task("choice" if choices else "generated", lambda x: _filled(x, template, choices))
    if bench:
        return task(
            "choice" if "target_scores" in fields else "generated",
            bench.item,
            description=bench.task_prefix,
            separator=bench.few_shot_example_separator,
            stop=bench.stop_string or "\n",
            pattern=bench.output_regex and bench.output_regex.pattern,
        )
    if {"query", "choices"} <= fields:
        return task("choice", _question)
    if {"context", "completion"} <= fields:
        parted = str(_value(first, "context")).startswith("\n")
        return task("greedy", _completion, separator="" if parted else "\n\n")
    if {"prompt", "chosen", "rejected"} <= fields:
        return task("preference", lambda row: _answered(row, "chosen", "rejected"))
    if answer := next((x for x in ANSWERS if {"prompt", x} <= fields), None):
        return task("generated", lambda row: _answered(row, answer))
    if fields == {"text"}:
        return task("greedy", _last_word)
    names = ", ".join(map(quote, list(first)[:10]))
    raise InputError(
        f"{path}: its fields are {names}. Say how they make a prompt, as in {EXAMPLE}."
    )


def _rows(path: Path, wanted: list[str]) -> tuple[dict[str, Row], BigBench | None]:
    """By their place in the file."""
    if path.suffix.lower() not in (".json", ".jsonl", ".ndjson"):
        names = wanted or ["context", "text", "prompt", "chosen", "rejected", *ANSWERS]
        table = cells.from_file(path, lambda row: sum(bool(matching(row, x)) for x in names), True)
        if twice := [name for name in names if len(matching(list(table.columns), name)) > 1]:
            raise InputError(f"{path}: two columns are called {quote(twice[0])}.")
        return {f"row {n}": dict(row.items()) for n, row in table.iterrows()}, None  # type: ignore[arg-type]
    text, bench = cells.read_text(path, exact=True), None
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):
        whole = None
    if isinstance(whole, dict) and "examples" in whole:
        try:
            whole = (bench := BigBench.model_validate(whole)).examples
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{path}: {problem['loc'][0]}: {problem['msg']}.") from None
    if isinstance(whole, list):
        rows = {f"example {n}": row for n, row in enumerate(whole, 1)}
    else:
        lines = enumerate(text.split("\n"), 1)
        rows = {f"line {n}": _parsed(line) for n, line in lines if line.strip()}
    if bad := next((place for place, row in rows.items() if not isinstance(row, dict)), None):
        raise InputError(f"{path}, {bad}: not a valid JSON object.")
    return rows, bench


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _items(
    path: Path, rows: dict[str, Row], make: Callable[[Row], Item], kind: str
) -> Iterable[Item]:
    for place, row in rows.items():
        try:
            item = make(row)
            "".join([item.prompt, *item.answers]).encode()
            if not all(answer.strip() for answer in item.answers or [""]):
                raise ValueError("an answer is empty")
            if kind == "choice" and len(item.answers) < 2:
                raise ValueError("it needs two choices or more")
        except ValueError as error:
            raise InputError(f"{path}, {place}: {error}.") from None
        yield item


def _question(row: Row) -> Item:
    query, choices, gold = _text(row, "query").rstrip(), _texts(row, "choices"), _value(row, "gold")
    if type(gold) is not int or not 0 <= gold < len(choices):
        raise ValueError(f'"gold" must be a number from 0 to {len(choices) - 1}')
    return Item(query.removesuffix("\nAnswer:") + "\nAnswer: ", choices, (gold,))


def _completion(row: Row) -> Item:
    return Item(_text(row, "context"), (_text(row, "completion"),))


def _answered(row: Row, *names: str) -> Item:
    """A space parts the prompt from its answers, unless they have white space between them."""
    prompt, answers = _text(row, "prompt"), tuple(_text(row, name) for name in names)
    parted = not prompt or prompt[-1].isspace() or all(x[:1].isspace() for x in answers)
    return Item(prompt if parted else prompt + " ", answers)


def _last_word(row: Row) -> Item:
    start, space, word = _text(row, "text").rstrip(" ").rpartition(" ")
    if not space:
        raise ValueError("the text has only one word")
    return Item(start + space, (word,))


def _filled(row: Row, template: str, choices: Sequence[str]) -> Item:
    def fill(text: str) -> str:
        return FIELD.sub(lambda field: _text(row, field[1]), text)

    last = list(FIELD.finditer(template))[-1]
    prompt, answer = fill(template[: last.start()]), _text(row, last[1]).strip()
    if not choices:
        return Item(prompt, (answer,))
    listed = FIELD.fullmatch(choices[0]) if len(choices) == 1 else None
    texts = _texts(row, listed[1]) if listed else tuple(map(fill, choices))
    # The answer is a choice's text, or else its column's name or its place in a list.
    names = [str(n) for n in range(len(texts))] if listed else [x.strip("{}") for x in choices]
    by_place = listed and type(_value(row, last[1])) is int
    for labels in (names, texts) if by_place else (texts, names):
        if right := matching(labels, answer):
            return Item(prompt, texts, tuple(right))
    raise ValueError(f"the answer {quote(answer)} is none of the choices")


def _value(row: Row, name: str) -> Any:
    if not (places := matching(list(row), name)):
        raise ValueError(f"no {quote(name)} among {', '.join(map(quote, list(row)[:10]))}")
    return list(row.values())[places[0]]


def _texts(row: Row, name: str) -> tuple[str, ...]:
    values = value if isinstance(value := _value(row, name), list) else [value]
    return tuple(_text({name: value}, name) for value in values)


def _text(row: Row, name: str) -> str:
    if not isinstance(value := _value(row, name), str | int | float):
        raise ValueError(f"{quote(name)} must be text or a number")
    return value if isinstance(value, str) else json.dumps(value)


def _unescaped(text: str) -> str:
    return text.replace("\\n", "\n").replace("\\t", "\t")
