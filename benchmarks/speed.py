"""The lab beside the fastest peer, a GPT-2 in PyTorch: the step, a ladder, and the time to a loss.

    python -m benchmarks.speed [step] [ladder] [loss] [--rounds N] [--books FOLDER]

It runs on the CPU or GPU that it finds. `loss` needs the books, and so does `ladder` on a GPU. The
two sides take turns, and a ratio is the median of the rounds, with their range. Run nothing else.
On a TPU, which this peer does not use, it runs `benchmarks.gpu`, whose peer is plain Flax.
"""

import argparse
import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from benchmarks import gpu, speed_of_runs, speed_of_step

PARTS = ("step", "ladder", "loss")


def rows(part: str, rounds: int, books: Path) -> Iterator[str]:
    if part == "step":
        return speed_of_step.table(rounds)
    return (speed_of_runs.ladder if part == "ladder" else speed_of_runs.loss)(rounds, books)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=[*PARTS, []])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--books", type=Path, default=Path(os.getenv("SCALELAB_REFERENCE", ""), "books")
    )
    options = parser.parse_args()
    if find_spec("libtpu"):
        gpu.run(rehearse=False)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # A GPU holds both sides.
    for part in options.parts or PARTS:
        for row in rows(part, options.rounds, options.books):
            print(row, flush=True)


if __name__ == "__main__":
    main()
