"""How well the largest runs of six published tables are forecast from their smaller ones.

    python -m benchmarks.forecast

Each table is scored by a method that was chosen on the other five: its laws and weighting by mean
error, and its spread to hold 90% of their runs. The same choice on all six gives
`analysis.forecasting.METHOD`.
"""

import itertools
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import pandas as pd

from analysis.fitting import fit_law
from analysis.forecasting import LEVEL, Forecaster, Method
from analysis.laws import CHINCHILLA, COUPLED, TIED, Law
from analysis.study import compare
from benchmarks import published

REACHES = (10, 100)
BLENDS = [c for n in (1, 2, 3) for c in itertools.combinations((TIED, CHINCHILLA, COUPLED), n)]
WEIGHTINGS = (0, 0.25, 0.5, 0.75, 1)
TIE = 1.05  # Among errors this close, the least weighting wins: it leans on more runs.

tables = cache(published.backtest_tables)


def split(name: str, reach: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    runs = tables()[name]
    small = runs["flops"] <= runs["flops"].max() / reach
    return runs[small], runs[~small]


@cache
def errors(name: str, reach: int, laws: Sequence[Law], weighting: float) -> pd.DataFrame:
    small, large = split(name, reach)
    forecaster = Forecaster.fit(small, Method(laws, weighting, spread=0))
    sizes = abs(forecaster.residuals(large))
    return pd.DataFrame({"error": sizes, "widening": forecaster.widening(large)})


def backtest(name: str, reach: int, method: Method) -> pd.DataFrame:
    small, large = split(name, reach)
    table = compare(Forecaster.fit(small, method).forecast(large).assign(measured=large["loss"]))
    return table.assign(half_width=(table["high"] - table["low"]) / 2 / table["loss"])


def choose(names: Iterable[str]) -> Method:
    """The best method for some tables, each of which counts equally at each reach."""
    cases = list(itertools.product(names, REACHES))
    blends = itertools.product(BLENDS, WEIGHTINGS)
    scores = {
        blend: sum(errors(*case, *blend)["error"].mean() for case in cases) for blend in blends
    }
    close = [blend for blend, score in scores.items() if score <= TIE * min(scores.values())]
    laws, weighting = min(close, key=lambda blend: (blend[1], scores[blend]))

    tests = [errors(*case, laws, weighting) for case in cases]
    runs = pd.concat([test.assign(weight=1 / len(test)) for test in tests])
    needed = runs["error"] / runs["widening"]
    spread = np.quantile(needed, LEVEL, weights=runs["weight"], method="inverted_cdf")
    return Method(laws, weighting, round(float(spread), 4))


@cache
def leave_one_out() -> pd.DataFrame:
    """A row for every run that is forecast, with the error of the plain Chinchilla law too."""
    parts = []
    for name in tables():
        method = choose(other for other in tables() if other != name)
        for reach in REACHES:
            small, large = split(name, reach)
            plain = fit_law(CHINCHILLA, small).loss(large) / large["loss"] - 1
            test = backtest(name, reach, method).assign(error=lambda t: t["error"].abs())
            parts.append(test.assign(table=name, reach=reach, plain=plain.abs(), by=_name(method)))
    return pd.concat(parts)


def _name(method: Method) -> str:
    laws = " + ".join(law.name for law in method.laws)
    return f"{laws}, weighting {method.weighting}, spread {method.spread}"


def main() -> None:
    def row(name: str, runs: pd.DataFrame) -> None:
        plain, error = runs.groupby("table")[["plain", "error"]].mean().mean()
        shares = f"{plain:.2%} | {error:.2%} | {runs['inside'].mean():.0%}"
        print(f"| {name} | {len(runs)} | {shares} | {runs['half_width'].median():.1%} |")

    results = leave_one_out()
    for reach, runs in results.groupby("reach"):
        print(f"| From 1/{reach} | Runs | Chinchilla | Ours | Inside | Median half-width |")
        print("|---|---|---|---|---|---|")
        for name, part in runs.groupby("table", sort=False):
            row(str(name), part)
        row("all", runs)
        print()
    for table, method in results.groupby("table", sort=False)["by"].first().items():
        print(f"Without {table}: {method}")
    print("With all six:", _name(choose(tables())))


if __name__ == "__main__":
    main()
