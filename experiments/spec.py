"""The spec of a sweep: its keys, their defaults and limits, and how it is read."""

import difflib
import glob
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import pydantic
import tomli_w
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat
from pydantic_core import ErrorDetails

from analysis.counts import parse_count
from lab.data.sources import BUILT_IN
from lab.data.tokenizer import MIN_VOCAB
from lab.errors import InputError

BUILT_IN_SPECS = Path(__file__).parent / "specs"
QUICK_START = "quickstart"

Count = Annotated[int, BeforeValidator(lambda value: parse_count(str(value))), Field(ge=0)]
BatchSize = Annotated[Count, Field(ge=1, le=65_536)]
MeshAxis = Annotated[Count, Field(ge=1, le=65_536)]
Budgets = Annotated[
    list[Annotated[Count, Field(ge=1, le=10**15)]],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    Field(min_length=1, max_length=100),
]


class Table(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, validate_default=True
    )


class Data(Table):
    source: str = BUILT_IN
    validation: str | None = None
    text_field: str = "text"
    vocab_size: Annotated[Count, Field(ge=MIN_VOCAB, le=1_000_000)] = 1024
    context: Annotated[Count, Field(ge=2, le=131_072)] = 128


class Rung(Table):
    width: Annotated[Count, Field(ge=2, le=32_768, multiple_of=2)]
    depth: Annotated[Count, Field(ge=1, le=256)]
    heads: Annotated[Count, Field(ge=1)] | None = None
    tokens: Budgets | None = None
    batch_size: BatchSize | None = None
    learning_rate: PositiveFloat | None = None

    @pydantic.model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.heads and self.width % (2 * self.heads):
            raise ValueError(f"{self.heads} heads cannot each take an even share of the width")
        return self


def _quick_start(key: str) -> Any:
    return _read_toml(BUILT_IN_SPECS / f"{QUICK_START}.toml")["ladder"][key]


class Ladder(Table):
    rungs: list[Rung] = Field(
        default_factory=lambda: _quick_start("rungs"), min_length=1, max_length=1000
    )
    tokens: Budgets = Field(default_factory=lambda: _quick_start("tokens"))
    held_out: list[Rung] = Field(default=[], max_length=1000)


class Train(Table):
    batch_size: BatchSize = 16
    learning_rate: PositiveFloat = 0.03
    weight_decay: NonNegativeFloat = 0.0
    warmup_steps: Count = 20
    cooldown: Annotated[float, Field(gt=0, le=1)] = 0.2
    seed: Annotated[Count, Field(lt=2**31)] = 0
    precision: Literal["float32", "bfloat16"] | None = None
    save_every: NonNegativeFloat = 60.0


class Mesh(Table):
    data: MeshAxis = 1
    fsdp: MeshAxis = 1
    tensor: MeshAxis = 1

    @property
    def size(self) -> int:
        return self.data * self.fsdp * self.tensor


class Spec(Table):
    data: Data = Data()
    ladder: Ladder = Field(default_factory=Ladder)
    train: Train = Train()
    mesh: Mesh | None = None


def load_spec(
    name: str | Path = QUICK_START, data: str | None = None, settings: Sequence[str] = ()
) -> Spec:
    """Read a TOML file or a built-in spec, then apply `data` and `KEY=VALUE` settings."""
    built_in = {path.stem: path for path in BUILT_IN_SPECS.glob("*.toml")}
    path = Path(name) if Path(name).is_file() else built_in.get(str(name))
    if path is None:
        raise InputError(f"{name}: no such spec file. Built-in specs: {', '.join(built_in)}.")
    values = _read_toml(path)
    for key in ("source", "validation"):
        if isinstance(table := values.get("data"), dict) and isinstance(table.get(key), str):
            table[key] = _beside(path, table[key])
    changed = [_apply(values, setting) for setting in settings]
    if data is not None:
        _set(values, "data.source", data)
    try:
        return Spec.model_validate(values)
    except pydantic.ValidationError as error:
        problems = (_explain(problem, str(name), changed) for problem in error.errors()[:5])
        raise InputError("\n".join(problems)) from None


def default_folder(name: str, data: str | None) -> Path:
    """A folder under runs/, named for the spec and for any text that replaces its own."""
    words = re.findall(r"[\w-]+", Path(data).name.partition(".")[0] if data else "")
    suffix = "_".join(words) or "data"
    return Path("runs", Path(name).stem + (f"-{suffix}" if data else ""))


def to_toml(spec: Spec) -> str:
    """The spec with every default spelt out, and with paths that hold from any folder."""
    values = spec.model_dump(exclude_none=True)
    for key in ("source", "validation"):
        if values["data"].get(key, BUILT_IN) != BUILT_IN:
            values["data"][key] = str(Path(values["data"][key]).expanduser().absolute())
    return tomli_w.dumps(values)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML. {error}.") from None


def _beside(spec: Path, source: str) -> str:
    """A source whose relative path starts at the spec's folder."""
    if not source or source == BUILT_IN or source.startswith("~"):
        return source
    literal = spec.parent / source
    return str(literal if literal.exists() else Path(glob.escape(str(spec.parent))) / source)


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
    values[last] = value


def _explain(problem: ErrorDetails, name: str, changed: Sequence[str]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
    key = "".join(parts).removeprefix(".")
    place = "--set" if any(key.startswith(c) or c.startswith(key) for c in changed) else name
    if problem["type"] == "extra_forbidden":
        known = _keys(problem["loc"][:-1])
        close = difflib.get_close_matches(str(problem["loc"][-1]).lower(), known, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The keys there are {', '.join(known)}."
        return f"{place}: unknown key {key}. {hint}"
    if problem["type"] == "missing":
        return f"{place}: {key} is missing."
    if problem["type"] == "value_error":
        return f"{place}: {key}: {problem['ctx']['error']}."
    advice = "Give a table" if problem["type"] == "model_type" else problem["msg"]
    return f"{place}: {key} is {repr(problem['input'])[:60]}. {advice}."


def _keys(location: Sequence[str | int]) -> list[str]:
    """The keys of the table at a location in a spec."""
    table: Any = Spec
    for part in location:
        if isinstance(part, str):
            annotation = table.model_fields[part].annotation
            table = next(iter(get_args(annotation)), annotation)
    return list(table.model_fields)
