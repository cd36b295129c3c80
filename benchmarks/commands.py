"""Seconds for every command on a small and a large input, and for its work without the start-up.

    python -m benchmarks.commands SWEEP

SWEEP is the folder of a finished quick start. SCALELAB_REFERENCE names the published tables and
tasks. Each command runs in a process of its own, and then twice in this one, where the second run
finds all imported and compiled, as a library call in a notebook does. Run nothing else.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np

from benchmarks.speed_of_runs import OURS
from benchmarks.verdicts import DESIGNS, simulate
from experiments.cli import app
from lab.train import machine


def commands(sweep: str, folder: Path) -> Iterator[tuple[str, list[str]]]:
    """OUT stands for a new folder."""
    data, chance = Path(os.environ["SCALELAB_REFERENCE"]), np.random.default_rng(1)
    small, large, one = (str(folder / f"{name}.csv") for name in ("small", "large", "one"))
    design = list(DESIGNS)[1]
    simulate(design, 1.5, 3, 0.003, chance).to_csv(small, index=False)
    (runs := simulate(design, 1.5, 250, 0.003, chance)).to_csv(large, index=False)
    runs.query("variant == 'a'").to_csv(one, index=False)
    out, lambada = ["--out", "OUT"], str(data / "tasks/lambada.jsonl")
    yield from {
        "`--help`": ["--help"],
        "`sweep`, when it is finished": ["sweep", "--out", sweep],
        "`sweep --dry-run`": ["sweep", "--dry-run", *out],
        "`fit`, 20 runs": ["fit", sweep],
        "`fit`, 5,000 runs, with its report": ["fit", one, *out],
        "`forecast`, 20 runs": ["forecast", sweep, "--flops", "1e15"],
        "`forecast`, 5,000 runs": ["forecast", one, "--flops", "1e22"],
        "`compare`, 120 runs": ["compare", small],
        "`compare`, 10,000 runs, with its report": ["compare", large, *out],
        "`emergence`, 1,488 scores": ["emergence", str(data / "scores/gpt3.csv"), *out],
        "`sample`, 100 tokens of 128x2": ["sample", sweep, "My fellow"],
        "`sample`, 100 of `gpt2` after 900": ["sample", "gpt2", " the" * 900],
        "`export gpt2`": ["export", "gpt2", "OUT"],
        "`fewshot`, 24 points on 102 items": ["fewshot", sweep, "--task", "label_mapping", *out],
        "`fewshot`, `gpt2` on 100 of LAMBADA": [
            *("fewshot", "gpt2", "--task", lambada, "--shots", "0", "--limit", "100", *out)
        ],
        "`finetune`, 128x2 on 900 items": ["finetune", sweep, "--task", "addition", *out],
    }.items()


def seconds(words: list[str], here: bool) -> float:
    with tempfile.TemporaryDirectory() as out:
        words, started = [out if word == "OUT" else word for word in words], time.perf_counter()
        if here:
            with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
                if app(words, standalone_mode=False):
                    raise RuntimeError(f"{words} failed.")
        else:
            subprocess.run([sys.executable, "-c", OURS, *words], check=True, capture_output=True)
        return time.perf_counter() - started


def main() -> None:
    machine.configure()
    print("| Command | Seconds | In a warm process |")
    with tempfile.TemporaryDirectory() as folder:
        for name, words in commands(sys.argv[1], Path(folder)):
            alone, _, warm = (seconds(words, here) for here in (False, True, True))
            print(f"| {name} | {alone:.1f} | {warm:.1f} |", flush=True)


if __name__ == "__main__":
    main()
