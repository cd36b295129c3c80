"""What each variant is worth against a baseline: its compute multiplier, and whether that lasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis import design
from analysis.columns import matching, quote
from analysis.counts import format_flops
from analysis.errors import TableError
from analysis.frontiers import LEAST_POINTS, Frontier
from analysis.intervals import half_width
from analysis.sheet import Source
from analysis.solver import Floats
from analysis.variant_table import COSTS, Variant, read_variants

LEVEL = 0.9
STOPS = 21  # Along the losses that two variants share.
ROUNDING = 1e-9


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def side(self) -> int:
        """1 if it is surely over one, −1 if surely under, and else 0."""
        return int(self.low > 1) - int(self.high < 1)

    def __str__(self) -> str:
        return f"{self.value:.3g} ({self.low:.3g} to {self.high:.3g})"


@dataclass(frozen=True, eq=False)
class Verdict:
    variant: Variant
    baseline: Variant
    cost: str
    unit: str  # Of loss.

    @cached_property
    def frontiers(self) -> list[Frontier]:
        """The baseline's and the variant's, if both have one."""
        found = [Frontier.of(x.runs) for x in (self.baseline, self.variant) if len(x.runs)]
        return [x for x in found if x] if len(found) == 2 and all(found) else []

    @cached_property
    def losses(self) -> Floats | None:
        """Those that both reach, from high to low."""
        lows, highs = np.reshape([frontier.losses for frontier in self.frontiers], (-1, 2)).T
        shared = self.frontiers and lows.max() < highs.min()
        return np.linspace(highs.min(), lows.max(), STOPS) if shared else None

    @cached_property
    def path(self) -> pd.DataFrame:
        """The multiplier at each shared loss, with what the variant spends there."""
        if self.losses is None:
            return pd.DataFrame()
        table = pd.DataFrame([self._at(stop) for stop in range(STOPS)])
        return table.assign(loss=self.losses, cost=np.exp(self.frontiers[1].log_cost(self.losses)))

    @property
    def multiplier(self) -> Estimate | None:
        return None if self.losses is None else self._at(STOPS // 2)

    @cached_property
    def trend(self) -> Estimate | None:
        """The factor by which the multiplier changes with each tenfold of compute."""
        if not len(self.path):
            return None
        decades = np.log10(self.path["cost"].to_numpy())
        return self._estimate((decades - decades.mean()) / (decades.var() * STOPS))

    @property
    def crossing(self) -> float | None:
        """The compute at which the lead changes, if each is surely ahead at one end."""
        if not len(self.path) or self._at(0).side * self._at(-1).side >= 0:
            return None
        return float(self.path["cost"].iloc[np.abs(np.log(self.path["value"])).argmin()])

    @property
    def word(self) -> str | None:
        if self._objections():
            return None
        side = self.multiplier.side if self.multiplier else self._dominance()
        return ("cannot be told apart", "wins", "loses")[side]

    def __str__(self) -> str:
        name, baseline, unit = self.variant.name, self.baseline.name, COSTS[self.cost]
        link = {"wins": "against", "loses": "to"}.get(self.word or "", "from")
        words = self._objections() or [f"{name} {self.word} {link} {baseline}."]
        if not (self.multiplier and self.trend):
            if self.word:
                words.append("They share no range of losses, so there is no multiplier.")
            return " ".join(words)
        middle = self.path.iloc[STOPS // 2]
        start, end = (self._cost(self.path["cost"].iloc[n]) for n in (0, -1))
        change = ("does not surely change", "grows", "shrinks")[self.trend.side]
        words += [
            f"At {self._cost(middle['cost'])} {unit}, {baseline} needs {self.multiplier} times the "
            f"compute to reach its {middle['loss']:.4g} {self.unit}.",
            f"From {start} to {end} this {change}: a factor of {self.trend} for each tenfold.",
        ]
        if self.crossing:
            ahead = name if self._at(-1).side > 0 else baseline
            words.append(
                f"The curves cross near {self._cost(self.crossing)}, and then {ahead} leads."
            )
        elif self.path["value"].min() < 1 < self.path["value"].max():
            words.append("The curves may cross there.")
        else:
            words.append("The curves do not cross there.")
        if min(len(frontier.curves) for frontier in self.frontiers) == 1:
            words.append(
                "With one seed, seed noise is unmeasured: intervals rest on the scatter of points."
            )
        return " ".join(words)

    def to_dict(self) -> dict[str, Any]:
        """An entry of `compare --json`."""
        middle = self.path.iloc[STOPS // 2].to_dict() if len(self.path) else {}
        return {
            "variant": self.variant.name,
            "multiplier": middle.get("value"),
            **{key: middle.get(key) for key in ("low", "high", "loss")},
            self.cost: middle.get("cost"),
            "verdict": self.word,
            "trend": self.trend and self.trend._asdict(),
            "crossing": self.crossing,
            "text": str(self),
        }

    def _at(self, stop: int) -> Estimate:
        return self._estimate(np.eye(STOPS)[stop])

    def _estimate(self, weights: Floats) -> Estimate:
        assert self.losses is not None
        gaps = np.subtract(*(frontier.log_cost(self.losses) for frontier in self.frontiers))
        shift = gaps[STOPS // 2]
        noises = [x for each in self.frontiers for x in each.noises(self.losses, weights, shift)]
        half = half_width(noises, LEVEL) + ROUNDING
        return Estimate(
            *np.exp((weights @ gaps + np.array([0, -half, half])).clip(-99, 99)).tolist()
        )

    def _dominance(self) -> int:
        """Whether one is lower at its worst than the other at its best, for no more compute."""
        pair = [design.frontier(x.runs, "cost") for x in (self.variant, self.baseline)]

        def beats(one: pd.DataFrame, other: pd.DataFrame) -> bool:
            lower = one["loss"].max() < other["loss"].min()
            return bool(lower and one["cost"].min() <= other["cost"].max())

        return beats(*pair) - beats(*pair[::-1]) if min(map(len, pair)) > 1 else 0

    def _objections(self) -> list[str]:
        found, start = [], f"No verdict on {self.variant.name}:"
        for each in (self.variant, self.baseline):
            if each.runs.empty:
                return [f"{start} no run of {each.name} finished."]
            if each.edges:
                found.append(
                    f"{start} the best {' and '.join(each.edges)} of {each.name} is at the edge of "
                    "its grid. Extend the grid."
                )
        if not (found or self.frontiers or self._dominance()):
            found.append(f"{start} each needs {LEAST_POINTS} points that no cheaper one beats.")
        return found

    def _cost(self, cost: float) -> str:
        return format_flops(cost) if self.cost == "flops" else f"{cost:.3g}"


@dataclass(frozen=True, eq=False)
class Contest:
    verdicts: list[Verdict]
    unit: str  # Of loss.
    marks: dict[str, float]  # Losses to beat, by name.
    notes: list[str]

    @property
    def variants(self) -> list[Variant]:
        return [self.verdicts[0].baseline, *(verdict.variant for verdict in self.verdicts)]


def compare(
    table: Source,
    baseline: str | None = None,
    *,
    cost: str = "flops",
    columns: Mapping[str, str] | None = None,
    where: Sequence[str] = (),
) -> Contest:
    """Each variant of a table or a sweep's folder, against the first or `baseline`."""
    variants, unit, notes = read_variants(table, cost, columns or {}, where)
    names = [variant.name for variant in variants]
    if not (places := matching(names, names[0] if baseline is None else baseline)):
        raise TableError(f"--baseline {baseline}: the variants are {', '.join(map(quote, names))}.")
    first, marks = variants.pop(places[0]), {}
    if not isinstance(table, pd.DataFrame) and (path := Path(table, "marks.csv")).is_file():
        column = "bits_per_byte" if unit.startswith("bits") else "loss"
        marks = dict(pd.read_csv(path)[["name", column]].to_numpy())
    if unit.startswith("bits"):
        notes.append("The tokenizers differ, so losses are compared in bits per byte.")
    return Contest(
        [Verdict(variant, first, cost, unit) for variant in variants], unit, marks, notes
    )
