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
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.torch_peer import on_gpu
from experiments.schema import QUICK_START
from experiments.spec import load_spec
from lab import files

GPU_LADDER = Path(__file__).with_name("gpu_ladder.toml")
FIRST_RATE = 0.004
TUNING_TOKENS = 1_000_000
LOSS_RUNG, LOSS_TOKENS = (96, 3), 16_000_000  # 430k parameters.
OUR_BUDGETS = ["2M", "2.5M", "3M", "4M", "5M", "6M", "8M", "12M", "16M"]
OURS = "from experiments.cli import app; app()"


class Text(NamedTuple):
    spec: str
    source: str | None = None


def ladder(rounds: int, books: Path) -> Iterator[str]:
    """The quick start, or on a GPU a larger ladder. The peer trains each point afresh."""
    text = Text(str(GPU_LADDER), str(books)) if on_gpu() else Text(QUICK_START)
    spec = load_spec(text.spec).ladder
    rungs, budgets = [(x.width, x.depth) for x in [*spec.rungs, *spec.held_out]], spec.tokens or []
    yield f"The peer's rates: {(rates := _tuned(text, rungs, budgets[1]))}"
    jobs = [[*rung, [[n, rates[rung]] for n in budgets]] for rung in rungs]
    times: dict[str, list[tuple[float, float]]] = {"empty": [], "warm": []}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as caches:
            for state, pairs in times.items():
                (ours, runs), (theirs, points) = _sweep(caches, text), _peer(caches, text, jobs)
                yield f"With {state} caches: {ours:.0f} s against {theirs:.0f} s."
                if on_gpu() and state == "empty":  # There, compiling may not repay its time.
                    eager = _peer(caches, text, jobs, compiled=False)[0]
                    yield f"The peer, eager and with its text tokenized: {eager:.0f} s."
                    theirs = min(theirs, eager)
                pairs.append((ours, theirs))
    yield from (f"With {state} caches: {_ratio(pairs)}" for state, pairs in times.items())
    gaps = 1 - runs["loss"].to_numpy() / points["loss"].to_numpy()
    yield f"Our losses are lower by {gaps.min():.1%} to {gaps.max():.1%}."


def loss(rounds: int, books: Path) -> Iterator[str]:
    """To the peer's loss, with its shape. Our least budget is found first, as its rate is."""
    text = Text(QUICK_START, str(books))
    rate, pairs = _tuned(text, [LOSS_RUNG], TUNING_TOKENS)[LOSS_RUNG], []
    rungs = "ladder.rungs=[{{width={},depth={}}}]".format(*LOSS_RUNG)
    keys = [rungs, "ladder.held_out=[]"]
    with tempfile.TemporaryDirectory() as caches, tempfile.TemporaryDirectory() as search:
        _peer(caches, text, [[*LOSS_RUNG, [[100_000, rate]]]])  # Both sides have warm caches.
        for _ in range(rounds):
            theirs, points = _peer(caches, text, [[*LOSS_RUNG, [[LOSS_TOKENS, rate]]]])
            for budget in OUR_BUDGETS:
                found = _sweep(caches, text, *keys, f"ladder.tokens={budget}", out=search)[1]
                if found["loss"].iloc[0] <= points["loss"].iloc[0]:
                    break
            ours, runs = _sweep(caches, text, *keys, f"ladder.tokens={budget}")
            pairs.append((ours, theirs))
            yield (
                f"The peer, at a rate of {rate}: {points['loss'].iloc[0]:.4f} in {theirs:.0f} s. "
                f"Ours, in {budget} tokens: {runs['loss'].iloc[0]:.4f} in {ours:.0f} s."
            )
    yield _ratio(pairs)


def _tuned(text: Text, rungs: list[Any], tokens: int) -> dict[Any, float]:
    """The peer's rate for each rung: one that is better than its half and its double."""
    best, losses = dict.fromkeys(rungs, FIRST_RATE / (2 if on_gpu() else 1)), dict[Any, float]()
    caches = str(files.cache_folder() / "peer")
    while untried := [
        (rung, rate)
        for rung in rungs
        for rate in (best[rung] / 2, best[rung], best[rung] * 2)
        if (rung, rate) not in losses
    ]:
        groups = groupby(untried, lambda trial: trial[0])
        jobs = [[*rung, [[tokens, rate] for _, rate in trials]] for rung, trials in groups]
        found = _peer(caches, text, jobs, compiled=not on_gpu())[1]["loss"]
        losses |= zip(untried, found.fillna(np.inf), strict=True)
        best = dict(sorted(losses, key=losses.__getitem__, reverse=True))
    return best


def _sweep(
    caches: str, text: Text, *keys: str, out: str | None = None
) -> tuple[float, pd.DataFrame]:
    words = [f"--set={key}" for key in keys] + [f"--data={text.source}"] * bool(text.source)
    with tempfile.TemporaryDirectory() as folder:
        table = Path(out or folder, "runs.csv")
        command = ["-c", OURS, "sweep", text.spec, *words, "--out", str(table.parent)]
        return _timed(command, Path(caches, "ours"), table)


def _peer(
    caches: str, text: Text, jobs: list[Any], compiled: bool = True
) -> tuple[float, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "runs.csv")
        command = ["-m", "benchmarks.torch_peer", json.dumps([text, compiled, jobs, str(table)])]
        return _timed(command, Path(caches, "peer"), table)


def _timed(command: list[str], cache: Path, table: Path) -> tuple[float, pd.DataFrame]:
    caches = {"SCALELAB_CACHE": str(cache), "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor")}
    caches["TRITON_CACHE_DIR"] = str(cache / "triton")
    started = time.time()
    done = subprocess.run([sys.executable, *command], env=os.environ | caches, capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    return table.stat().st_mtime - started, pd.read_csv(table)


def _ratio(pairs: list[tuple[float, float]]) -> str:
    ratios = [theirs / ours for ours, theirs in pairs]
    return f"{np.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
