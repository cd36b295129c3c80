"""The keys of a spec for `scalelab emergence`, with their defaults and limits."""

import tomllib
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from experiments.schema import (
    ALTERNATIVES,
    BUILT_IN_SPECS,
    LISTED,
    SHORT,
    Count,
    Ladder,
    Model,
    Positive,
    Seeds,
    Table,
    Train,
)

EPISODES = "episodes"


class Episodes(Table):
    tasks: Annotated[list[Literal["recall", "shift"]], LISTED, SHORT] = Field(
        default=["recall", "shift"]
    )
    # A prime. Of 32 symbols, a model can learn the shift only modulo 16 or 4, and stay there.
    symbols: Annotated[Count, Field(ge=2, le=1024)] = 31
    pairs: Annotated[Count, Field(ge=2, le=256)] = 16
    keys: Positive = 4
    train: Annotated[Count, Field(ge=1, le=10**7)] = 200_000
    test: Annotated[Count, Field(ge=2, le=10_000)] = 2000

    @pydantic.model_validator(mode="after")
    def _has_the_symbols(self) -> Self:
        self.tasks = list(dict.fromkeys(self.tasks))
        if max(self.keys, self.pairs * ("shift" in self.tasks)) > self.symbols:
            raise ValueError("give at least as many symbols as keys and, for shift, as pairs")
        if self.train * max(self.symbols, self.pairs) > 10**9:
            raise ValueError("train times symbols, or times pairs, can be 1B at most")
        return self


class FewShot(Table):
    models: Annotated[list[str], LISTED, SHORT]
    tasks: Annotated[list[str], LISTED, SHORT]
    shots: Annotated[list[Count], LISTED, SHORT] = Field(default=[0, 1, 5])
    limit: Annotated[Count, Field(ge=1)] | None = None
    share: Positive | None = None
    finetune: bool = False


class Emergence(Table):
    """A ladder to train on episodes, or else `fewshot`: models that exist, and their tasks."""

    seeds: Seeds = 3
    episodes: Episodes = Episodes()
    model: Model = Model()
    ladder: Ladder
    train: Train
    fewshot: FewShot | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _as_in_the_built_in_one(cls, values: Any) -> Any:
        if "fewshot" in values and (
            others := values.keys() & cls.model_fields.keys() - {"fewshot"}
        ):
            raise ValueError(f"a spec with fewshot trains nothing, so it has no {min(others)}")
        usual = tomllib.loads((BUILT_IN_SPECS / "emergence" / f"{EPISODES}.toml").read_text())
        for name in ("ladder", "train"):
            if isinstance(given := values.get(name, {}), dict):
                replaced = {
                    k for keys in ALTERNATIVES["ladder"] if given.keys() & keys for k in keys
                }
                kept = {key: value for key, value in usual[name].items() if key not in replaced}
                values = values | {name: kept | given}
        return values

    @pydantic.model_validator(mode="after")
    def _holds_nothing_out(self) -> Self:
        if self.ladder.held_out:
            raise ValueError("ladder.held_out is for forecasts of a sweep. List these in rungs")
        return self
