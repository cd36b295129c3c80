"""Reads a spec from TOML and the command line, and writes one back."""

import difflib
import glob
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import pydantic
import tomli_w
from pydantic_core import ErrorDetails

from experiments.schema import (
    ALTERNATIVES,
    BUILT_IN_SPECS,
    EPISODES,
    QUICK_START,
    Emergence,
    Spec,
    Table,
)
from experiments.text import short_name
from lab import files
from lab.data.sources import BUILT_IN, TFDS, TOKENS
from lab.errors import InputError

Kind = TypeVar("Kind", bound=Table)


def load_spec(
    name: str | Path = QUICK_START, data: str | None = None, settings: Sequence[str] = ()
) -> Spec:
    """Read a TOML file or a built-in spec, then apply `data` and `KEY=VALUE` settings."""
    return _load(Spec, BUILT_IN_SPECS, name, data, settings)


def load_emergence(name: str | Path = EPISODES, settings: Sequence[str] = ()) -> Emergence:
    return _load(Emergence, BUILT_IN_SPECS / "emergence", name, None, settings)


def _load(
    kind: type[Kind], folder: Path, name: str | Path, data: str | None, settings: Sequence[str]
) -> Kind:
    built_in = {path.stem: path for path in sorted(folder.glob("*.toml"))}
    path = Path(name) if Path(name).is_file() else built_in.get(str(name))
    if path is None:
        raise InputError(f"{name}: no such spec file. Built-in specs: {', '.join(built_in)}.")
    values = _read_toml(path)
    _start_paths_at(path.parent, values)
    changed = [_apply(values, setting) for setting in settings]
    if data is not None:
        _set(values, "data.source", data)
    try:
        return kind.model_validate(values)
    except pydantic.ValidationError as error:
        problems = (_explain(kind, problem, str(name), changed) for problem in error.errors()[:5])
        raise InputError("\n".join(problems)) from None


def default_folder(name: str, data: str | None) -> Path:
    """A folder under runs/, named for the spec and for any text that replaces its own."""
    return Path("runs", Path(name).stem + (f"-{short_name(data)}" if data else ""))


def to_toml(spec: Spec) -> str:
    """The spec with every default spelt out, and with paths that hold from any folder."""
    values = spec.model_dump(exclude_none=True)
    _start_paths_at(Path.cwd(), values)
    return tomli_w.dumps(values)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML. {error}.") from None


def _start_paths_at(folder: Path, values: dict[str, Any]) -> None:
    """Put a folder before each relative path of a spec, which has not been checked yet."""
    data, train = values.get("data"), values.get("train")
    if isinstance(given := values.get("fewshot"), dict):
        for key in given.keys() & {"models", "tasks"}:  # Each can be a name too.
            names = given[key] if isinstance(given[key], list) else [given[key]]
            given[key] = [str(folder / str(x)) if (folder / str(x)).exists() else x for x in names]
    mixture = data.get("mixture") if isinstance(data, dict) else None
    places = [(data, "source"), (data, "validation"), (data, "tokenizer"), (train, "checkpoints")]
    places += [(item, "source") for item in mixture] if isinstance(mixture, list) else []
    for table, key in places:
        if isinstance(table, dict) and isinstance(text := table.get(key), str):
            prefix = next((prefix for prefix in (TFDS, TOKENS) if text.startswith(prefix)), "")
            name = text.removeprefix(prefix)
            if not name or name == BUILT_IN or name.startswith("~") or files.is_url(name):
                continue
            if (folder / name).exists() or key == "checkpoints":
                table[key] = f"{prefix}{folder / name}"
            elif key != "tokenizer" and prefix != TFDS:  # Those can be names. This can be a glob.
                table[key] = f"{prefix}{Path(glob.escape(str(folder))) / name}"


def _apply(values: dict[str, Any], setting: str) -> str:
    """Apply one `KEY=VALUE`, and return its key."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not key or not equals:
        raise InputError(f"--set {setting}: write KEY=VALUE, such as train.seed=1.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith(("[", "{")):
            example = """--set 'ladder.tokens=["500k", "1M"]'"""
            raise InputError(
                f"--set {setting}: not valid TOML. Quote it as in {example}."
            ) from None
        value = text
    _set(values, key, value)
    return key


def _set(values: dict[str, Any], key: str, value: Any) -> None:
    *tables, last = key.split(".")
    for table in tables:
        values = values.setdefault(table, {})
        if not isinstance(values, dict):
            raise InputError(f"{key}: {table} is not a table. Set {table} as a whole.")
    for group in ALTERNATIVES.get(".".join(tables), []):
        for other in group if last in group else ():
            values.pop(other, None)
    values[last] = value


def _explain(kind: type[Table], problem: ErrorDetails, name: str, changed: Sequence[str]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
    key = "".join(parts).removeprefix(".")
    place = "--set" if any(key.startswith(c) or c.startswith(key) for c in changed) else name
    if problem["type"] == "extra_forbidden":
        known = _keys(kind, problem["loc"][:-1])
        close = difflib.get_close_matches(str(problem["loc"][-1]).lower(), known, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The keys there are {', '.join(known)}."
        return f"{place}: unknown key {key}. {hint}"
    if problem["type"] == "missing":
        return f"{place}: {key} is missing."
    if problem["type"] == "value_error":
        return ": ".join(filter(None, [place, key, f"{problem['ctx']['error']}."]))
    advice = "Give a table" if problem["type"] == "model_type" else problem["msg"]
    return f"{place}: {key} is {repr(problem['input'])[:60]}. {advice}."


def _keys(table: Any, location: Sequence[str | int]) -> list[str]:
    """The keys of the table at a location in a spec."""
    for part in location:
        if isinstance(part, str):
            annotation = table.model_fields[part].annotation
            while get_args(annotation):
                annotation = get_args(annotation)[0]
            table = annotation
    return list(table.model_fields)
