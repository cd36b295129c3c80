"""Training tokens a second of our step, beside a plain Flax and Optax transformer of its shape.

    python -m benchmarks.step

Contestants take turns, so that a change in the machine's speed meets them all. A ratio is the
median over the rounds, against the peer in whichever precision is faster. Run nothing else.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
import optax

from benchmarks import contest
from lab.model.config import ModelConfig, default_heads
from lab.model.kernels import Kernels
from lab.train import machine
from lab.train.recipe import Recipe

SHAPES = [(64, 2, 1024, 128), (128, 4, 1024, 128), (256, 4, 4096, 256)]
BATCH_SIZE = 16


class AdamW(Recipe):
    def optimizer(self, width: int, kernels: Kernels) -> optax.GradientTransformation:
        return optax.adamw(1e-3)


def compare(config: ModelConfig, shares: Sequence[Sequence], rounds: int) -> list[str]:
    """A row of the table, with one run on each share of the devices."""
    makers: dict[str, Callable[..., contest.Run]] = {
        "float32": partial(contest.plain_run, config, BATCH_SIZE, dtype="float32"),
        "bfloat16": partial(contest.plain_run, config, BATCH_SIZE, dtype="bfloat16"),
        "adamw": partial(contest.placed_run, config, recipe=AdamW(BATCH_SIZE)),
        "default": partial(contest.placed_run, config, recipe=Recipe(BATCH_SIZE)),
    }
    contestants = {name: [make(share) for share in shares] for name, make in makers.items()}
    speeds = contest.speeds(contestants, rounds)
    peer = max("float32", "bfloat16", key=lambda name: np.median(speeds[name]))
    ratios = (contest.ratio(speeds[name], speeds[peer]) for name in ("adamw", "default"))
    return [f"{np.median(speeds[peer]) / 1e3:.1f}k in {peer}", *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    machine.configure()
    devices = jax.devices()
    together = max(n for n in (1, 2, 4, 8, 16) if n <= len(devices))
    ways = {"one run": [devices[:together]], "a run a device": [[device] for device in devices]}
    print(", ".join(f"{name} {value}" for name, value in machine.describe().items()), "\n")
    print("| Shape, vocabulary, context | Runs | Plain | Ours with AdamW | Ours with Muon |")
    print("|---|---|---|---|---|")
    for width, depth, vocab_size, context in SHAPES:
        config = ModelConfig(vocab_size, context, width, depth, default_heads(width))
        for way, shares in ways.items():
            cells = [
                f"{config.name}, {vocab_size}, {context}",
                way,
                *compare(config, shares, rounds),
            ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
