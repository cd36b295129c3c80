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

from experiments.emergence_schema import EPISODES, Emergence
from experiments.schema import ALTERNATIVES, BUILT_IN_SPECS, QUICK_START, Spec, Table
from experiments.text import short_name
from lab import files
from lab.data.sources import BUILT_IN, TFDS, TOKENS
from lab.errors import InputError
from lab.own import is_own

PATHS = {"source", "validation", "tokenizer", "checkpoints", "models", "tasks"}
CODE = {"activation", "block", "optimizer"}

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
        hint = " Text goes after --data." * (kind is Spec and Path(name).exists())
        raise InputError(f"{name}: no such spec file.{hint} Built-in specs: {', '.join(built_in)}.")
    values = _start_paths_at(path.parent, _read_toml(path))
    changed = [_apply(values, setting) for setting in settings]
    if data is not None:
        set_key(values, "data.source", data)
    return checked(kind, values, str(name), changed)


def checked(kind: type[Kind], values: Any, name: str, changed: Sequence[str] = ()) -> Kind:
    """An error names the spec, or `--set` if its key is among those `changed`."""
    try:
        return kind.model_validate(values)
    except pydantic.ValidationError as error:
        problems = (_explain(kind, problem, name, changed) for problem in error.errors()[:5])
        raise InputError("\n".join(problems)) from None


def default_folder(name: str, data: str | None) -> Path:
    """A folder under runs/, named for the spec and for any text that replaces its own."""
    return Path("runs", Path(name).stem + (f"-{short_name(data)}" if data else ""))


def to_toml(spec: Spec) -> str:
    """The spec with every default spelt out, and with paths that hold from any folder."""
    return tomli_w.dumps(_start_paths_at(Path.cwd(), spec.model_dump(exclude_none=True)))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML. {error}.") from None


def _start_paths_at(folder: Path, value: Any, key: str = "") -> Any:
    """Put a folder before each relative path of a spec, which has not been checked yet."""
    if isinstance(value, dict):
        return {
            name: _start_paths_at(folder, x, name.rpartition(".")[2]) for name, x in value.items()
        }
    if isinstance(value, list):
        return [_start_paths_at(folder, item, key) for item in value]
    if not isinstance(value, str) or key not in PATHS | CODE:
        return value
    if key in CODE:
        return str(folder / value) if is_own(value) and not value.startswith("~") else value
    prefix = next((prefix for prefix in (TFDS, TOKENS) if value.startswith(prefix)), "")
    name = value.removeprefix(prefix)
    if not name or name == BUILT_IN or name.startswith("~") or files.is_url(name):
        return value
    if (folder / name).exists() or key == "checkpoints":
        return f"{prefix}{folder / name}"
    if key in ("source", "validation") and prefix != TFDS:  # The others can be names, these globs.
        return f"{prefix}{Path(glob.escape(str(folder))) / name}"
    return value


def _apply(values: dict[str, Any], setting: str) -> str:
    """Apply one `KEY=VALUE`, and return its key."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not key or not equals:
        raise InputError(f"--set {setting}: write KEY=VALUE, such as train.seed=1.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        if text.startswith(("[", "{")):
            example = """--set 'ladder.tokens=["500k", "1M"]'"""
            raise InputError(
                f"--set {setting}: not valid TOML. Quote it as in {example}."
            ) from None
        value = text
    set_key(values, key, value)
    return key


def set_key(values: dict[str, Any], key: str, value: Any) -> None:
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
    key = "".join(parts).removeprefix(".")[:200]
    place = "--set" if any(key.startswith(c) or c.startswith(key) for c in changed) else name
    if problem["type"] == "extra_forbidden":
        known = _keys(kind, problem["loc"][:-1])
        word = str(problem["loc"][-1]).lower()
        inner = [f"{x}.{word}" for x in known if word in _keys(kind, [*problem["loc"][:-1], x])]
        close = difflib.get_close_matches(word, known, 1) or inner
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
    return list(getattr(table, "model_fields", ()))
