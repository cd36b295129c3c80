"""A t interval for a sum of independent noises, each estimated from few draws (Welch 1947)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import stdtrit


class Noise(NamedTuple):
    source: str
    variance: float
    freedom: float


def half_width(noises: Sequence[Noise], level: float) -> float:
    total = sum(noise.variance for noise in noises)
    spread = sum(noise.variance**2 / noise.freedom for noise in noises)
    return float(stdtrit(total**2 / spread if spread else 1e9, (1 + level) / 2)) * math.sqrt(total)
