"""Training tokens a second of our step, beside a plain Flax and Optax transformer of its shape.

    python -m benchmarks.step

Contestants take turns, so that a change in the machine's speed meets them all. A ratio is the
median over the rounds, against the peer in whichever precision is faster. Run nothing else.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
import optax

from benchmarks import plain
from experiments.spec import Train
from lab.data.batches import Batch, training_batch
from lab.model.config import ModelConfig, default_heads
from lab.model.transformer import Transformer
from lab.train import machine
from lab.train.mesh import Layout
from lab.train.recipe import Recipe
from lab.train.step import Trainer

SHAPES = [(64, 2, 1024, 128), (128, 4, 1024, 128), (256, 4, 4096, 256)]
BATCH_SIZE = 16
TURN_SECONDS = 1.5

Run = Callable[[], int]  # Trains for a moment, and returns how many tokens that took.


def batches(config: ModelConfig, count: int) -> list[Batch]:
    tokens = np.random.default_rng(0).integers(config.vocab_size, size=1 << 20, dtype=np.uint32)
    return [training_batch(tokens, config.context, BATCH_SIZE, 0, step) for step in range(count)]


def our_run(config: ModelConfig, devices: Sequence, adamw: bool = False) -> Run:
    model = Transformer(config, machine.kernels(machine.fastest_precision()))
    recipe = Recipe(**Train().model_dump(include=set(Recipe.__annotations__)))
    optimizer = optax.adamw(1e-3) if adamw else recipe.optimizer(config.width, model.kernels)
    layout, micro_batch, steps = machine.place(config, BATCH_SIZE, Layout(data=len(devices)))
    shape, mesh = (BATCH_SIZE, config.context), layout.mesh(devices)
    trainer = Trainer(model.new_params, model.losses, optimizer, mesh, shape, micro_batch, steps)
    state, data = trainer.new_state(0), batches(config, steps)

    def run() -> int:
        nonlocal state
        state, _ = jax.block_until_ready(trainer.train(state, data, [1.0] * steps))
        return steps * BATCH_SIZE * config.context

    return run


def plain_run(config: ModelConfig, devices: Sequence, dtype: str) -> Run:
    """One jitted program on the first device. On a CPU, XLA spreads it over the free cores."""
    state, step = plain.make(config, dtype)
    data = batches(config, max(1, min(16, 2_000_000 // config.params)))
    state, data = jax.device_put((state, data), devices[0])

    def run() -> int:
        nonlocal state
        for batch in data:
            state = step(state, batch.inputs, batch.targets)
        jax.block_until_ready(state)
        return len(data) * BATCH_SIZE * config.context

    return run


def speed(runs: Sequence[Run]) -> float:
    """The tokens a second of runs that train at the same time."""

    def one(run: Run) -> float:
        tokens, started = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started) < TURN_SECONDS:
            tokens += run()
        return tokens / seconds

    with ThreadPoolExecutor(len(runs)) as threads:
        return sum(threads.map(one, runs))


def compare(config: ModelConfig, shares: Sequence[Sequence], rounds: int) -> list[str]:
    """A row of the table, with one run on each share of the devices."""
    makers: dict[str, Callable[..., Run]] = {
        "float32": partial(plain_run, dtype="float32"),
        "bfloat16": partial(plain_run, dtype="bfloat16"),
        "adamw": partial(our_run, adamw=True),
        "default": our_run,
    }
    contestants = {name: [make(config, s) for s in shares] for name, make in makers.items()}
    for runs in contestants.values():
        for run in runs:
            run()  # Compiles it.
    turns = [[speed(runs) for runs in contestants.values()] for _ in range(rounds)]
    speeds = dict(zip(contestants, np.array(turns).T, strict=True))
    peer = max("float32", "bfloat16", key=lambda name: np.median(speeds[name]))
    cells = [f"{np.median(speeds[peer]) / 1e3:.1f}k in {peer}"]
    for name in ("adamw", "default"):
        low, middle, high = np.quantile(speeds[name] / speeds[peer], [0, 0.5, 1])
        cells.append(
            f"{np.median(speeds[name]) / 1e3:.1f}k, {middle:.2f}× ({low:.1f} to {high:.1f})"
        )
    return cells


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
