"""Seconds to fit the Chinchilla law to its 240 published runs, beside the `chinchilla` package.

    python -m benchmarks.fit

The package gets the paper's 4,500 starts, its objective, and every core. It takes minutes.
"""

import tempfile
import time
import timeit

import numpy as np
import pandas as pd
from chinchilla import Chinchilla
from chinchilla._metrics import log_huber

from analysis.fitting import fit_law
from analysis.laws import CHINCHILLA
from analysis.solver import DELTA
from benchmarks import published

GRID = {
    "e": np.linspace(-1, 1, 5),
    "a": np.linspace(0, 25, 6),
    "b": np.linspace(0, 25, 6),
    "alpha": np.linspace(0, 2, 5),
    "beta": np.linspace(0, 2, 5),
}


def their_loss(measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return log_huber(measured, predicted, DELTA)


def theirs(runs: pd.DataFrame) -> tuple[float, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        peer = Chinchilla(folder, param_grid=GRID, loss_fn=their_loss, log_level=50)
        peer.database.df = runs.rename(columns={"params": "N", "tokens": "D", "flops": "C"})
        peer.visualizer.optim = lambda *_, **__: None  # Its figure is no part of the fit.
        started = time.perf_counter()
        peer.fit()
        return time.perf_counter() - started, peer.params


def ours(runs: pd.DataFrame) -> tuple[float, dict[str, float]]:
    seconds = timeit.repeat(lambda: fit_law(CHINCHILLA, runs), number=1, repeat=9)
    return float(np.median(seconds)), fit_law(CHINCHILLA, runs).parameters


def main() -> None:
    runs = published.runs("chinchilla", drop_highest=5)
    results = {"chinchilla": theirs(runs), "scalelab": ours(runs)}
    print("| Fitter | Seconds | Objective |\n|---|---|---|")
    for name, (seconds, constants) in results.items():
        predicted = CHINCHILLA.function(runs["params"], runs["tokens"], **constants)
        objective = their_loss(runs["loss"].to_numpy(), predicted).sum()
        print(f"| {name} | {seconds:.3g} | {objective:.9f} |")
    print(f"\n{results['chinchilla'][0] / results['scalelab'][0]:,.0f} times as fast.")


if __name__ == "__main__":
    main()
