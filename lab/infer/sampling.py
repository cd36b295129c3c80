"""How the next token is chosen, and when a continuation stops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from lab.errors import InputError

MOST_TOKENS = 1_000_000


@dataclass(frozen=True)
class Sampler:
    """The temperature applies first, then top-k, then top-p (Holtzman et al. 2020)."""

    max_tokens: int = 100
    temperature: float = 1.0  # At 0, the most likely token is taken.
    top_k: int = 0  # 0 keeps all.
    top_p: float = 1.0
    seed: int = 0  # Of the first prompt. Each later prompt takes the next.
    stop: Sequence[str] = ()

    def __post_init__(self) -> None:
        ranges = {"max_tokens": MOST_TOKENS, "temperature": 1e6, "top_k": 1e9, "top_p": 1}
        for name, most in (ranges | {"seed": math.inf}).items():
            if not 0 <= (value := getattr(self, name)) <= most:
                limit = f"from 0 to {most:,.0f}" if most < math.inf else "0 or more"
                raise InputError(f"{name.replace('_', '-')} is {value}. It must be {limit}.")
        if isinstance(self.stop, str):
            object.__setattr__(self, "stop", (self.stop,))
        if "" in self.stop:
            raise InputError("A stop string is empty.")

    def choose(self, logits: Float[np.ndarray, " vocab"], chance: np.random.Generator) -> int:
        best = int(logits.argmax())  # A NaN counts as the largest.
        if not math.isfinite(logits[best]):
            raise InputError("The model's output is NaN or infinite. Its weights are damaged.")
        if self.temperature < 1e-30 or self.top_p == 0 or self.top_k == 1:
            return best
        odds = np.exp((logits - logits[best]) / self.temperature)
        if self.top_k or self.top_p < 1:
            ranked = np.sort(odds)[::-1][: self.top_k or None]
            mass = ranked.cumsum(dtype=float)
            count = min(int(mass.searchsorted(self.top_p * mass[-1])) + 1, len(ranked))
            least = ranked[count - 1]
            spare = np.flatnonzero(odds == least)[count - np.count_nonzero(odds > least) :]
            odds[odds < least], odds[spare] = 0, 0
        mass = odds.cumsum(dtype=float)
        return int(mass.searchsorted(chance.random() * mass[-1], "right"))
