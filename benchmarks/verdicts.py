"""How often `compare` holds a known multiplier, and how often it tells identical variants apart.

    python -m benchmarks.verdicts [SWEEP]

SWEEP is the folder of a sweep with several seeds, each pair of which is compared as two variants.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import analysis

TABLES = 200
SIZES = np.geomspace(1e7, 1e9, 5)
DESIGNS = {
    "8 sizes at 20 tokens a parameter": [(n, 20 * n) for n in np.geomspace(1e7, 1e9, 8)],
    "5 sizes at 4 budgets": list(itertools.product(SIZES, [1e9, 3e9, 1e10, 3e10])),
}


def simulate(
    design: str, multiplier: float, seeds: int, noise: float, chance: np.random.Generator
) -> pd.DataFrame:
    """The variant is the baseline with √multiplier times the parameters and the tokens."""
    params, tokens = np.transpose(DESIGNS[design])
    runs = []
    for (variant, worth), seed in itertools.product(
        {"a": 1, "b": multiplier}.items(), range(seeds)
    ):
        loss = 1.8 + 480 / (worth**0.5 * params) ** 0.35 + 2100 / (worth**0.5 * tokens) ** 0.37
        loss *= np.exp(chance.normal(0, noise, len(loss)))
        values = {"params": params, "tokens": tokens, "loss": loss}
        runs.append(pd.DataFrame(values).assign(variant=variant, seed=seed))
    return pd.concat(runs, ignore_index=True)


def estimates(design: str, multiplier: float, seeds: int, count: int) -> pd.DataFrame:
    chance = np.random.default_rng(0)
    tables = (simulate(design, multiplier, seeds, 0.002, chance) for _ in range(count))
    return pd.DataFrame([analysis.compare(table).verdicts[0].multiplier for table in tables])


def main() -> None:
    for folder in sys.argv[1:]:
        runs = pd.read_csv(Path(folder, "runs.csv"))
        seeds = runs["seed"].unique()
        for size in (1, 2):
            groups = list(itertools.combinations(seeds, size))
            pairs = [(a, b) for a, b in itertools.combinations(groups, 2) if not {*a} & {*b}]
            tables = (
                pd.concat(runs[runs["seed"].isin(x)].assign(variant=str(x)) for x in pair)
                for pair in pairs
            )
            found = pd.DataFrame([analysis.compare(x).verdicts[0].multiplier for x in tables])
            apart, half = (
                (found["low"] > 1) | (found["high"] < 1),
                (found["high"] / found["low"]) ** 0.5,
            )
            print(
                f"{size} against {size}: {apart.sum()} of {len(pairs)} told apart. Multipliers "
                f"from {found['value'].min():.3f} to {found['value'].max():.3f}, "
                f"±{half.median() - 1:.1%}."
            )
    print(
        "| Design | Seeds | Median for 2 | Within 10% | Interval holds 2 | Identical told apart |"
    )
    for design, count in itertools.product(DESIGNS, (1, 3)):
        two, one = (estimates(design, multiplier, count, TABLES) for multiplier in (2, 1))
        rates = [
            two["value"].between(1.8, 2.2).mean(),
            ((two["low"] < 2) & (two["high"] > 2)).mean(),
            ((one["low"] > 1) | (one["high"] < 1)).mean(),
        ]
        cells = " | ".join(f"{rate:.0%}" for rate in rates)
        print(f"| {design} | {count} | {two['value'].median():.2f} | {cells} |")


if __name__ == "__main__":
    main()
