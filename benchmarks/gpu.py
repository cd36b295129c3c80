"""Everything that needs an accelerator, in one command: kernels, memory, speed and a short ladder.

    python -m benchmarks.gpu [--rehearse]

It runs from a checkout, offline, with the packages of `lab` and `analysis` alone. It ends with
status 1 if a check fails. `--rehearse` goes through the same code at toy sizes on a CPU.
"""

import argparse
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, NoReturn

import jax
import numpy as np

from analysis.counts import format_bytes, format_count
from benchmarks import contest
from lab.data import sources
from lab.data.build import Ingredient, Request
from lab.data.corpus import prepare
from lab.model import checks
from lab.model.accelerator_kernels import AcceleratorKernels, flash_for
from lab.model.config import ModelConfig, default_heads
from lab.train import machine, scheduler
from lab.train.compiling import make_trainer
from lab.train.mesh import Layout
from lab.train.placement import Placement, place
from lab.train.recipe import Recipe
from lab.train.unit import Unit

PLAN_SLACK = 3  # A plan may ask for up to this many times the real memory, and never for less.

Finding = tuple[bool, str]


class Sizes(NamedTuple):
    model: ModelConfig
    batch_size: int
    peer_batch_size: int  # The plain step holds every score and logit at once.
    rungs: list[tuple[int, int]]
    steps: int
    rounds: int


REAL = Sizes(
    model=ModelConfig(vocab_size=50_304, context=1024, width=768, depth=12, heads=12),
    batch_size=128,
    peer_batch_size=16,
    rungs=[(32, 2), (64, 2), (256, 4)],
    steps=600,
    rounds=5,
)
TOY = Sizes(ModelConfig(512, 32, 64, 2, 2), 16, 16, [(4, 1), (32, 1)], steps=40, rounds=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rehearse", action="store_true")
    run(parser.parse_args().rehearse)


def run(rehearse: bool) -> NoReturn:
    machine.configure()
    here = machine.detect()
    if here.platform == "cpu" and not rehearse:
        sys.exit("JAX found no accelerator. Add --rehearse to try this command on a CPU.")
    print(", ".join(f"{name} {value}" for name, value in machine.describe().items()))
    sizes, started, passed = TOY if rehearse else REAL, time.monotonic(), True
    here = replace(here, platform="gpu", precision="bfloat16") if rehearse else here
    flash = flash_for(here.platform, here.precision, sizes.model.head_dim, sizes.model.context)
    kernels = AcceleratorKernels(here.precision, flash, emulate=rehearse)
    for findings in (
        check_kernels(kernels, sizes),
        check_step(kernels, sizes, here),
        ladder(sizes),
    ):
        for ok, text in findings:
            print(
                f"{time.monotonic() - started:4.0f} s  {'ok    ' if ok else 'FAILED'}  {text}",
                flush=True,
            )
            passed &= ok
    sys.exit(0 if passed else 1)


def check_kernels(kernels: AcceleratorKernels, sizes: Sizes) -> Iterator[Finding]:
    config = sizes.model
    variants = {"": config, ", grouped, with a window": replace(config, kv_heads=1, window=64)}
    for name, variant in variants.items():
        fault = checks.fault(kernels, variant)
        yield not fault, f"{kernels}{name}: {fault or 'as the reference, in value and gradient'}"


def check_step(
    kernels: AcceleratorKernels, sizes: Sizes, here: machine.Machine
) -> Iterator[Finding]:
    config, devices = sizes.model, jax.local_devices()[:1]
    placement = _placement(config, sizes.batch_size, here)
    trainer = make_trainer(config, Recipe(sizes.batch_size), kernels, placement, devices)
    (ours := contest.our_run(config, trainer))()
    peak = (devices[0].memory_stats() or {}).get("peak_bytes_in_use")
    real, planned = peak or trainer.program_bytes, placement.memory
    yield (
        real <= planned <= PLAN_SLACK * real,
        f"Memory of {config.name}: planned {format_bytes(planned)}, compiled "
        f"{format_bytes(trainer.program_bytes)}, used {format_bytes(peak) if peak else 'unknown'}",
    )
    theirs = contest.plain_run(config, sizes.peer_batch_size, devices, here.precision)
    speeds = contest.speeds({"ours": [ours], "plain": [theirs]}, sizes.rounds)
    mfu = np.median(speeds["ours"]) * config.flops_per_token / here.peak_flops
    yield (
        True,
        f"Tokens a second, against plain Flax: {contest.ratio(*speeds.values())}. MFU {mfu:.1%}",
    )


def ladder(sizes: Sizes) -> Iterator[Finding]:
    """On the source of Python's own library, which is at hand wherever Python is."""
    text = sources.find(str(Path(sysconfig.get_path("stdlib"), "*.py")))
    corpus = prepare(Request([Ingredient("python", 1, text)], 1024))
    here, recipe = machine.detect(), Recipe(16)
    with tempfile.TemporaryDirectory() as folder:
        units = []
        for width, depth in sizes.rungs:
            config = ModelConfig(1024, 128, width, depth, default_heads(width))
            where = here, _placement(config, recipe.batch_size, here), Path(folder)
            budgets = sizes.steps // 2, sizes.steps
            units.append(Unit(config, recipe, 0, here.precision, corpus, budgets, *where))
        scheduler.train(units)
        smaller = np.inf
        for unit in units:
            results = [result for steps in unit.budgets if (result := unit.result(steps))]
            short, long = (result.loss or np.nan for result in results)
            yield (
                bool(long < min(short, smaller)),
                f"Rung {unit.rung}: loss {short:.4f} and then {long:.4f}, at "
                f"{format_count(results[-1].tokens_per_second)} tokens a second, with "
                f"{results[-1].placement['kernels']}",
            )
            smaller = long


def _placement(config: ModelConfig, batch_size: int, here: machine.Machine) -> Placement:
    placement = place(config, batch_size, here.precision, here, Layout())
    assert placement, "One device takes any batch."
    return placement


if __name__ == "__main__":
    main()
