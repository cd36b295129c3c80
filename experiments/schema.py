"""The keys of a sweep's spec, with their defaults and limits."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from analysis.counts import parse_count
from lab.data.sources import BUILT_IN
from lab.data.tokenizer import MAX_VOCAB, MIN_VOCAB
from lab.files import is_url
from lab.model.families import FAMILIES, OWN, Activation
from lab.own import is_own

BUILT_IN_SPECS = Path(__file__).parent / "specs"
QUICK_START = "quickstart"
BUDGET_KEYS = ("tokens", "tokens_per_param", "flops")
FAMILY_NICKNAMES = {"gptneo": "gpt3", "gptneox": "neox", "pythia": "neox", "llama2": "llama"}
# To set one key of a group at the command line replaces the others.
ALTERNATIVES: dict[str, list[tuple[str, ...]]] = {
    "data": [("source", "mixture"), ("vocab_size", "tokenizer")],
    "ladder": [("rungs", "params"), BUDGET_KEYS],
}

Count = Annotated[int, BeforeValidator(lambda value: parse_count(str(value))), Field(ge=0)]
Positive = Annotated[Count, Field(ge=1, le=65_536)]
Tokens = Annotated[Count, Field(ge=1, le=10**15)]
Params = Annotated[Count, Field(ge=1000, le=3 * 10**12)]
Ratio = Annotated[float, Field(gt=0, le=1e9)]
Flops = Annotated[
    float, BeforeValidator(lambda value: float(parse_count(str(value)))), Field(ge=1e6, le=1e30)
]
Seeds = Annotated[Count, Field(ge=1, le=100)]
VariantName = Annotated[str, Field(pattern=r"^\w[\w.+-]*$", max_length=40)]
LISTED = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
SHORT = Field(min_length=1, max_length=100)


def _built_in_or_own(*names: str) -> AfterValidator:
    def check(name: str) -> str:
        if not (is_own(name) or name.lower() in names):
            raise ValueError(
                f'"{name}" is not {", ".join(names)}{" or " * bool(names)}FILE.py:NAME'
            )
        return name if is_own(name) else name.lower()

    return AfterValidator(check)


class Table(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, validate_default=True
    )

    def given(self, *keys: str) -> bool:
        """Whether one of some keys is given. More than one is an error."""
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        return bool(given)


class Ingredient(Table):
    source: str
    weight: Annotated[float, Field(gt=0, le=1e15)] = 1.0
    name: Annotated[str, Field(pattern=r"^\w[\w-]*$", max_length=100)] | None = None
    text_field: str | None = None


class Data(Table):
    source: str | None = None
    mixture: Annotated[list[Ingredient], SHORT] | None = None
    validation: str | None = None
    text_field: str = "text"
    max_tokens: Tokens | None = None
    vocab_size: Annotated[Count, Field(ge=MIN_VOCAB, le=MAX_VOCAB)] | None = None
    tokenizer: str | None = None
    context: Annotated[Count, Field(ge=2, le=131_072)] = 128

    @pydantic.model_validator(mode="after")
    def _defaults(self) -> Self:
        if not self.given("source", "mixture"):
            self.source = BUILT_IN
        if not self.given("vocab_size", "tokenizer"):
            self.vocab_size = 1024
        return self

    @property
    def ingredients(self) -> list[Ingredient]:
        return self.mixture or [Ingredient(source=self.source or "")]

    @property
    def description(self) -> str:
        return " + ".join(item.source for item in self.ingredients)


class Model(Table):
    family: str = OWN.name
    window: Annotated[Count, Field(ge=2)] | None = None
    activation: Annotated[str, _built_in_or_own(*get_args(Activation))] | None = None
    block: Annotated[str, _built_in_or_own()] | None = None

    @pydantic.field_validator("family")
    @classmethod
    def _is_known(cls, name: str) -> str:
        plain = re.sub(r"[\s_-]", "", name.lower())
        if (plain := FAMILY_NICKNAMES.get(plain, plain)) not in FAMILIES:
            raise ValueError(f'"{name}" is not one of {", ".join(FAMILIES)}')
        return plain


class Budgets(Table):
    tokens: Annotated[list[Tokens], LISTED, SHORT] | None = None
    tokens_per_param: Annotated[list[Ratio], LISTED, SHORT] | None = None
    flops: Annotated[list[Flops], LISTED, SHORT] | None = None

    @property
    def has_budgets(self) -> bool:
        return self.given(*BUDGET_KEYS)

    def tokens_for(self, params: int) -> list[int]:
        by_ratio = [round(ratio * params) for ratio in self.tokens_per_param or []]
        return self.tokens or by_ratio or [int(flops) // (6 * params) for flops in self.flops or []]


class Rung(Budgets):
    width: Annotated[Count, Field(ge=2, le=32_768, multiple_of=2)] | None = None
    depth: Annotated[Count, Field(le=256)] | None = None
    params: Params | None = None
    heads: Positive | None = None
    kv_heads: Positive | None = None
    hidden: Annotated[Count, Field(ge=1, le=262_144)] | None = None
    batch_size: Positive | None = None
    learning_rate: PositiveFloat | None = None

    @pydantic.model_validator(mode="after")
    def _has_a_shape(self) -> Self:
        self.given(*BUDGET_KEYS)
        if not self.given("width", "params"):
            raise ValueError("give a width or params")
        if self.depth == 0 and not self.width:
            raise ValueError("give a width for a rung of no layers")
        return self


class Ladder(Budgets):
    rungs: list[Rung] = Field(default=[], max_length=1000)
    params: Annotated[list[Params], LISTED, SHORT] | None = None
    held_out: list[Rung] = Field(default=[], max_length=1000)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _as_in_the_quick_start(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        quick = tomllib.loads((BUILT_IN_SPECS / f"{QUICK_START}.toml").read_text())["ladder"]
        if not values.keys() & set(BUDGET_KEYS):
            values = values | {"tokens": quick["tokens"]}
        if not values.keys() & {"rungs", "params", "flops"}:
            values = values | {"rungs": quick["rungs"]}
        return values

    @pydantic.model_validator(mode="after")
    def _has_rungs(self) -> Self:
        self.given(*BUDGET_KEYS)
        if not (self.rungs or self.params or self.flops):
            raise ValueError("give at least one rung")
        return self


class Train(Table):
    batch_size: Positive | None = None
    learning_rate: PositiveFloat = 0.03
    optimizer: Annotated[str, _built_in_or_own("muon", "adamw")] = "muon"
    weight_decay: NonNegativeFloat = 0.0
    warmup_steps: Count = 20
    schedule: Literal["trunk", "cosine"] = "trunk"
    cooldown: Annotated[float, Field(gt=0, le=1)] = 0.2
    seed: Annotated[Count, Field(lt=2**31)] = 0
    precision: Literal["float32", "bfloat16"] | None = None
    save_every: NonNegativeFloat = 60.0
    checkpoints: Annotated[str, Field(min_length=1)] | None = None

    @pydantic.field_validator("checkpoints")
    @classmethod
    def _orbax_takes_it(cls, path: str | None) -> str | None:
        if path and is_url(path) and not path.startswith("gs://"):
            raise ValueError("Orbax writes to folders and to gs:// alone. Mount other buckets")
        return path


class Mesh(Table):
    data: Positive = 1
    fsdp: Positive = 1
    tensor: Positive = 1

    @property
    def size(self) -> int:
        return self.data * self.fsdp * self.tensor


class Tuning(Table):
    rungs: Positive = 2  # How many of the smallest a grid is tried on.


class Spec(Table):
    seeds: Seeds = 1
    ngram: Annotated[Count, Field(ge=1, le=10)] | None = None  # The order of a mark to beat.
    data: Data = Field(default_factory=Data)
    model: Model = Model()
    ladder: Ladder = Field(default_factory=Ladder)
    train: Train = Train()
    mesh: Mesh | None = None
    # These two hold keys of the tables above, which `experiments.variants` applies and checks.
    variants: dict[VariantName, dict[str, Any]] = Field(default={}, max_length=20)
    grid: dict[str, Any] = {}
    tuning: Tuning = Tuning()
