"""How often the 95% intervals of the Chinchilla law hold the truth, on small simulated tables.

    python -m benchmarks.coverage

A table has five rungs at four budgets. Its noise is partly shared by the points of a rung.
"""

import numpy as np
import pandas as pd

from analysis.fitting import fit_law
from analysis.laws import CHINCHILLA

TRUTH = {"E": 1.8, "A": 480.0, "B": 2100.0, "alpha": 0.35, "beta": 0.37}
NOISES = [(0.005, 0.001), (0.002, 0.002), (0.0, 0.003)]  # Of a rung, and of a point.
TABLES = 200


def covered(shared: float, own: float, chance: np.random.Generator) -> list[bool]:
    rung = np.repeat(range(5), 4)
    params, tokens = np.geomspace(1e7, 1e9, 5)[rung], np.tile(np.geomspace(1e9, 3e10, 4), 5)
    noise = chance.normal(0, shared, 5)[rung] + chance.normal(0, own, 20)
    loss = CHINCHILLA.function(params, tokens, **TRUTH) * np.exp(noise)
    runs = pd.DataFrame({"params": params, "tokens": tokens, "loss": loss, "rung": rung})
    intervals = fit_law(CHINCHILLA, runs.assign(flops=6 * params * tokens)).intervals
    return [intervals[name][0] <= value <= intervals[name][1] for name, value in TRUTH.items()]


def main() -> None:
    chance = np.random.default_rng(0)
    print("| Noise of a rung | Of a point |", " | ".join(TRUTH), "|\n" + "|---" * 7 + "|")
    for shared, own in NOISES:
        rates = np.mean([covered(shared, own, chance) for _ in range(TABLES)], 0)
        print(
            f"| {shared:.1%} | {own:.1%} |", " | ".join(f"{x:.0%}" for x in rates), "|", flush=True
        )


if __name__ == "__main__":
    main()
