"""Our step and the peer's as runs that can be timed side by side."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from benchmarks import plain
from lab.data.batches import Batch
from lab.model.config import ModelConfig
from lab.train import machine
from lab.train.compiling import make_trainer, trusted_kernels
from lab.train.mesh import Layout
from lab.train.placement import ways_to_run
from lab.train.recipe import Recipe
from lab.train.step import Trainer

TURN_SECONDS = 1.5

Run = Callable[[], int]  # Trains for a moment, and returns how many tokens that took.


def random_batches(config: ModelConfig, size: int, count: int) -> list[Batch]:
    shape = (count, size, config.context + 1)
    windows = np.random.default_rng(0).integers(config.vocab_size, size=shape, dtype=np.int32)
    return [Batch(x[:, :-1], x[:, 1:], np.ones(x[:, 1:].shape, np.float32)) for x in windows]


def our_run(config: ModelConfig, trainer: Trainer) -> Run:
    size, steps = trainer.batch_shape[0], trainer.steps
    state, data = trainer.new_state(0), random_batches(config, size, steps)

    def run() -> int:
        nonlocal state
        state, _ = jax.block_until_ready(trainer.train(state, trainer.load(data), [1.0] * steps))
        return steps * size * config.context

    return run


def placed_run(config: ModelConfig, devices: Sequence, recipe: Recipe) -> Run:
    here = machine.detect()
    placement = next(
        ways_to_run(config, recipe.batch_size, here.precision, here, Layout(len(devices)))
    )
    kernels = trusted_kernels(config, here.precision, here)
    return our_run(config, make_trainer(config, recipe, kernels, placement, devices))


def plain_run(config: ModelConfig, size: int, devices: Sequence, dtype: str) -> Run:
    """One jitted program on the first device. On a CPU, XLA spreads it over the free cores."""
    state, step = plain.make(config, dtype)
    count = 2_000_000 // config.params if devices[0].platform == "cpu" else 8
    data = random_batches(config, size, max(1, min(16, count)))
    state, data = jax.device_put((state, data), devices[0])

    def run() -> int:
        nonlocal state
        for batch in data:
            state = step(state, batch.inputs, batch.targets)
        jax.block_until_ready(state)
        return len(data) * size * config.context

    return run


def speeds(contestants: dict[str, list[Run]], rounds: int) -> dict[str, np.ndarray]:
    """Tokens a second in each round. Contestants take turns, and one's runs train together."""
    for runs in contestants.values():
        for run in runs:
            run()  # Compiles it.
    turns = [[_speed(runs) for runs in contestants.values()] for _ in range(rounds)]
    return dict(zip(contestants, np.array(turns).T, strict=True))


def ratio(ours: np.ndarray, theirs: np.ndarray) -> str:
    low, middle, high = np.quantile(ours / theirs, [0, 0.5, 1])
    return f"{np.median(ours) / 1e3:,.1f}k, {middle:.2f}× ({low:.1f} to {high:.1f})"


def _speed(runs: Sequence[Run]) -> float:
    def one(run: Run) -> float:
        tokens, started = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started) < TURN_SECONDS:
            tokens += run()
        return tokens / seconds

    with ThreadPoolExecutor(len(runs)) as threads:
        return sum(threads.map(one, runs))
