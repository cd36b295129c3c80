"""Counts as people type and read them: 124M, 1.5B, 2e9, 2,000,000."""

import re
from decimal import Decimal

SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
COUNT = re.compile(
    r"((?:[1-9]\d{0,2}(?:,\d{3})+|\d+(?:_\d+)*)(?:\.\d+)?(?:e[+-]?\d{1,2})?) ?([kmbgt]?)"
)


def parse_count(text: str) -> int:
    match = COUNT.fullmatch(text.strip().lower())
    value = Decimal(match[1].replace(",", "")) * SUFFIXES[match[2]] if match else None
    if value is None or value != int(value):
        raise ValueError(f'"{text}" is not a whole count, such as 500k, 1.5B, 2e9 or 2,000,000')
    return int(value)


def format_count(count: float) -> str:
    """Three significant digits and a suffix, such as 22.5k."""
    rounded = float(f"{count:.3g}")
    if rounded >= 1e15:
        return format_flops(rounded)
    suffix = next((s for s in "TBMk" if rounded >= SUFFIXES[s.lower()]), "")
    return f"{rounded / SUFFIXES[suffix.lower()]:g}{suffix}"


def format_flops(flops: float) -> str:
    return f"{flops:.2e}".replace("e+0", "e").replace("e+", "e")


def format_bytes(count: float) -> str:
    rounded = float(f"{count:.3g}")
    power = min((len(str(int(rounded))) - 1) // 3, 5)
    return f"{rounded / 1000**power:g} {['', *'kMGTP'][power]}B"


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 48 * 60:
        return f"{minutes / (24 * 60):,.1f} days"
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
