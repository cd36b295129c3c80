"""The laws. Each is a formula, with a word on what kind of number each of its constants is.

N is parameters, D tokens, C FLOPs, and U the unique tokens among D. To add a law, define it here
and list it in `LAWS`. Fits, intervals, `--law` and the report then have it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from analysis.solver import Floats

COLUMNS = {"N": "params", "D": "tokens", "C": "flops", "U": "unique_tokens"}


class Constant(NamedTuple):
    """A positive number: its bounds, and the values from which a search starts."""

    low: float
    high: float
    starts: tuple[float, ...]
    in_losses: bool = False  # The three above are multiples of the lowest loss.
    term: tuple[str, str] | None = None  # Of a scale: the input and the exponent that it goes with.


FLOOR = Constant(1e-6, 10, (0.2, 0.7), in_losses=True)
EXPONENT = Constant(1e-3, 3, (0.2, 0.6))
DECAY = Constant(1e-2, 1e4, (2, 15, 100))


def scale(of: str, exponent: str) -> Constant:
    """Such as A in A / N^alpha. The search is for that term's value in the middle of the runs."""
    return Constant(1e-30, 1e30, (0.3,), in_losses=True, term=(of, exponent))


@dataclass(frozen=True, eq=False)
class Law:
    name: str
    formula: str
    inputs: str  # Their letters, in the order in which `function` takes them.
    constants: Mapping[str, Constant]
    function: Callable[..., Floats]

    @property
    def columns(self) -> list[str]:
        return [COLUMNS[letter] for letter in self.inputs]


# Hoffmann et al. 2022.
CHINCHILLA = Law(
    "chinchilla",
    "E + A / N^alpha + B / D^beta",
    "ND",
    {
        "E": FLOOR,
        "A": scale("N", "alpha"),
        "B": scale("D", "beta"),
        "alpha": EXPONENT,
        "beta": EXPONENT,
    },
    lambda N, D, E, A, B, alpha, beta: E + A / N**alpha + B / D**beta,
)

# Gadre et al. 2024. The best ratio of tokens to parameters is the same at every budget.
TIED = Law(
    "tied",
    "E + A / N^alpha + B / D^alpha",
    "ND",
    {"E": FLOOR, "A": scale("N", "alpha"), "B": scale("D", "alpha"), "alpha": EXPONENT},
    lambda N, D, E, A, B, alpha: E + A / N**alpha + B / D**alpha,
)

# With gamma under one, more data helps a large model more than a small one.
COUPLED = Law(
    "coupled",
    "E + (A / N^alpha + B / D^beta)^gamma",
    "ND",
    {**CHINCHILLA.constants, "gamma": Constant(0.05, 5, (0.5, 1))},
    lambda N, D, E, A, B, alpha, beta, gamma: E + (A / N**alpha + B / D**beta) ** gamma,
)


def _repeated(N: Floats, D: Floats, U: Floats, R_D: Floats, R_N: Floats, **base: Floats) -> Floats:
    """Repeated tokens lose their worth, and so do parameters past the best size for U tokens."""

    def worth(total: Floats, fresh: Floats, decay: Floats) -> Floats:
        return fresh * (1 - decay * np.expm1((1 - total / fresh) / decay))

    A, B, alpha, beta = (base[name] for name in ("A", "B", "alpha", "beta"))
    best = np.exp(np.minimum(np.log(N), np.log(alpha * A / (beta * B) * U**beta) / alpha))
    return CHINCHILLA.function(worth(N, best, R_N), worth(D, U, R_D), **base)


# Muennighoff et al. 2023.
REPEATED = Law(
    "repeated",
    "E + A / N′^alpha + B / D′^beta, where repeats decay by R_D and excess size by R_N",
    "NDU",
    {**CHINCHILLA.constants, "R_D": DECAY, "R_N": DECAY},
    _repeated,
)


def _power_laws(name: str, letter: str) -> list[Law]:
    """Kaplan et al. 2020, and the same over a floor."""
    term, constants = f"A / {letter}^alpha", {"A": scale(letter, "alpha"), "alpha": EXPONENT}
    return [
        Law(name, term, letter, constants, lambda x, A, alpha: A / x**alpha),
        Law(
            f"{name}-floor",
            f"E + {term}",
            letter,
            {"E": FLOOR, **constants},
            lambda x, E, A, alpha: E + A / x**alpha,
        ),
    ]


LAWS = {
    law.name: law
    for law in [
        *(CHINCHILLA, TIED, COUPLED, REPEATED),
        *_power_laws("params", "N"),
        *_power_laws("tokens", "D"),
        *_power_laws("compute", "C"),
    ]
}
