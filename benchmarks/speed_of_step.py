"""The step alone, with GPT-2's architecture and AdamW on both sides, each in its fastest way."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks import contest, torch_peer
from benchmarks.torch_peer import Shape, Way
from lab.model.config import ModelConfig
from lab.model.families import GPT2
from lab.train import machine
from lab.train.recipe import Recipe

SHAPES = {
    "cpu": [
        Shape(64, 2, 1, 1024, 128),
        Shape(128, 4, 2, 1024, 128),
        Shape(256, 4, 4, 4096, 256),
        Shape(512, 4, 8, 4096, 256),
        Shape(128, 4, 2, 1024, 1024),
    ],
    "gpu": [Shape(768, 12, 12, 50_304, 1024, batch_size=32)],
}


def table(rounds: int) -> Iterator[str]:
    machine.configure()
    here = machine.detect()
    devices = jax.devices() if here.platform == "cpu" else jax.devices()[:1]
    peak, pools = here.peak_flops * len(devices), [torch_peer.processes(1) for _ in devices]
    halves = {False, pools[0].submit(torch_peer.half_is_faster).result()}
    ways = [Way(*x) for x in itertools.product((False, True), halves, {1, len(devices)})]
    if torch_peer.on_gpu():
        ways = [Way(False, True, 1), Way(True, True, 1), Way(True, True, 1, graphs=True)]

    def turn(pool: Any, shape: Shape, way: Way) -> int:
        return int(pool.submit(torch_peer.turn, shape, way).result())

    yield f"{here}, in {here.precision}, with a peak of {peak / 1e9:,.0f} GFLOP/s.\n"
    yield "| Shape, vocabulary, context | The peer's best way | Its speed | Ours | Of the peak |"
    for shape in SHAPES.get(here.platform, SHAPES["gpu"]):
        peers: dict[str, list[contest.Run]] = {
            str(way): [
                partial(turn, pool, shape, way) for pool in pools[: len(devices) // way.threads]
            ]
            for way in ways
        }
        trials = contest.speeds(peers, 1)
        best = max(trials, key=lambda way: trials[way][0])
        ours, flops = zip(*(_ours(shape, [device]) for device in devices), strict=True)
        speeds = contest.speeds({"ours": list(ours), "peer": peers[best]}, rounds)
        yield (
            f"| {shape.width}x{shape.depth}, {shape.vocab_size}, {shape.context} | {best} "
            f"| {np.median(speeds['peer']) / 1e3:,.1f}k | {contest.ratio(*speeds.values())} "
            f"| {np.median(speeds['ours']) * flops[0] / peak:.0%} |"
        )
        for pool in pools:
            pool.submit(torch_peer.forget).result()


def _ours(shape: Shape, devices: Sequence) -> tuple[contest.Run, int]:
    """A run, and the FLOPs of a token."""
    config = ModelConfig(shape.vocab_size, shape.context, *shape[:3], family=GPT2)
    run = contest.placed_run(config, devices, Recipe(shape.batch_size, method="adamw"))
    return run, config.flops_per_token
