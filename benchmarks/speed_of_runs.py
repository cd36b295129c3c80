"""Whole runs, each side in a process of its own, from its start to its table of losses."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.spec import load_spec
from lab import files

FIRST_RATE = 0.004
TUNING_TOKENS = 1_000_000
LOSS_RUNG, LOSS_TOKENS = (96, 3), 16_000_000  # 430k parameters.
OUR_BUDGETS = ["2M", "2.5M", "3M", "4M", "5M", "6M", "8M", "12M", "16M"]
OURS = "from experiments.cli import app; app()"


def ladder(rounds: int) -> Iterator[str]:
    """The quick start, with its held-out rung. The peer trains each point afresh."""
    spec = load_spec().ladder
    rungs = [(rung.width, rung.depth) for rung in [*spec.rungs, *spec.held_out]]
    yield f"The peer's rates: {(rates := _tuned(None, rungs))}"
    jobs = [[*rung, [[n, rates[rung]] for n in spec.tokens or []]] for rung in rungs]
    times: dict[str, list[tuple[float, float]]] = {"empty": [], "warm": []}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as caches:
            for state, pairs in times.items():
                (ours, runs), (theirs, points) = _sweep(caches), _peer(caches, None, jobs)
                pairs.append((ours, theirs))
                yield f"With {state} caches: {ours:.0f} s against {theirs:.0f} s."
    yield from (f"With {state} caches: {_ratio(pairs)}" for state, pairs in times.items())
    gaps = 1 - runs["loss"].to_numpy() / points["loss"].to_numpy()
    yield f"Our losses are lower by {gaps.min():.1%} to {gaps.max():.1%}."


def loss(rounds: int, books: Path) -> Iterator[str]:
    """To the peer's loss, with its shape. Our least budget is found first, as its rate is."""
    rate, pairs = _tuned(str(books), [LOSS_RUNG])[LOSS_RUNG], []
    rungs = "ladder.rungs=[{{width={},depth={}}}]".format(*LOSS_RUNG)
    words = ["--data", str(books), "--set", rungs, "--set", "ladder.held_out=[]", "--set"]
    with tempfile.TemporaryDirectory() as caches, tempfile.TemporaryDirectory() as search:
        _sweep(caches, *words, "ladder.tokens=100k")  # Both sides start with the text tokenized.
        for _ in range(rounds):
            theirs, points = _peer(caches, str(books), [[*LOSS_RUNG, [[LOSS_TOKENS, rate]]]])
            for budget in OUR_BUDGETS:
                found = _sweep(caches, *words, f"ladder.tokens={budget}", out=search)[1]
                if found["loss"].iloc[0] <= points["loss"].iloc[0]:
                    break
            ours, runs = _sweep(caches, *words, f"ladder.tokens={budget}")
            pairs.append((ours, theirs))
            yield (
                f"The peer, at a rate of {rate}: {points['loss'].iloc[0]:.4f} in {theirs:.0f} s. "
                f"Ours, in {budget} tokens: {runs['loss'].iloc[0]:.4f} "
                f"in {ours:.0f} s."
            )
    yield _ratio(pairs)


def _tuned(source: str | None, rungs: list[Any]) -> dict[Any, float]:
    """The peer's rate for each rung: one that is better than its half and its double."""
    best, losses = dict.fromkeys(rungs, FIRST_RATE), dict[Any, float]()
    caches = str(files.cache_folder() / "peer")
    while untried := [
        (rung, rate)
        for rung in rungs
        for rate in (best[rung] / 2, best[rung], best[rung] * 2)
        if (rung, rate) not in losses
    ]:
        groups = groupby(untried, lambda trial: trial[0])
        jobs = [[*rung, [[TUNING_TOKENS, rate] for _, rate in trials]] for rung, trials in groups]
        losses |= zip(untried, _peer(caches, source, jobs)[1]["loss"].fillna(np.inf), strict=True)
        best = dict(sorted(losses, key=losses.__getitem__, reverse=True))
    return best


def _sweep(caches: str, *words: str, out: str | None = None) -> tuple[float, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(out or folder, "runs.csv")
        command = ["-c", OURS, "sweep", *words, "--out", str(table.parent)]
        return _timed(command, Path(caches, "ours"), table)


def _peer(caches: str, source: str | None, jobs: list[Any]) -> tuple[float, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "runs.csv")
        command = ["-m", "benchmarks.torch_peer", json.dumps([source, jobs, str(table)])]
        return _timed(command, Path(caches, "ours" if source else "peer"), table)


def _timed(command: list[str], cache: Path, table: Path) -> tuple[float, pd.DataFrame]:
    caches = {"SCALELAB_CACHE": str(cache), "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor")}
    started = time.time()
    done = subprocess.run([sys.executable, *command], env=os.environ | caches, capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    return table.stat().st_mtime - started, pd.read_csv(table)


def _ratio(pairs: list[tuple[float, float]]) -> str:
    ratios = [theirs / ours for ours, theirs in pairs]
    return f"{np.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
