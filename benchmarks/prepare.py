"""The speed and memory of `scalelab prepare`, beside SentencePiece alone on all cores.

    python -m benchmarks.prepare [--megabytes 100 1000]

The text is the reference books with their lines shuffled, and their letters swapped anew for each
further copy. Our time is the whole command with an empty cache. SentencePiece's is its encoding
alone, of the same text, half before our run and half after.
"""

import argparse
import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import sentencepiece

from lab.cores import count_cores
from lab.data import formats
from lab.data.pieces import groups

FILE_CHARS = 25_000_000
SWAPS = (b"bv", b"fp", b"gk", b"mw", b"cd", b"jx")  # Rare letters: the text keeps its kind.


def write_text(folder: Path, megabytes: int) -> list[Path]:
    books = sorted(Path(os.environ["SCALELAB_REFERENCE"], "books").glob("*.jsonl.gz"))
    paths = [folder / f"{n:03}.jsonl" for n in range(max(2, megabytes * 10**6 // FILE_CHARS))]
    for number, path in enumerate(paths):
        copy, book = divmod(number, len(books))
        pairs = [pair for bit, pair in enumerate(SWAPS) if copy >> bit & 1]
        swap = bytes.maketrans(b"".join(pairs), b"".join(pair[::-1] for pair in pairs))
        with gzip.open(books[book], "rt", encoding="utf-8") as file:
            lines = [line for record in file for line in json.loads(record)["text"].split("\n")]
        random.Random(number).shuffle(lines)
        text = "\n".join(lines)[:FILE_CHARS].encode().translate(swap).decode()
        documents = (text[start : start + 5000] for start in range(0, len(text), 5000))
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    return paths


def ours(source: Path, cache: Path) -> tuple[float, int]:
    """Seconds, and peak bytes. The command reports its own: a child inherits its parent's peak."""
    program = (
        "import atexit; from experiments.cli import app;"
        "atexit.register(lambda: print(open('/proc/self/status').read())); app()"
    )
    command = [sys.executable, "-c", program, "prepare", "--data", str(source)]
    started, settings = time.perf_counter(), os.environ | {"SCALELAB_CACHE": str(cache)}
    output = subprocess.run(
        command, env=settings, capture_output=True, text=True, check=True
    ).stdout
    return time.perf_counter() - started, 1024 * int(output.partition("VmHWM:")[2].split()[0])


def theirs(paths: Sequence[Path], model: Path) -> float:
    processor, seconds = sentencepiece.SentencePieceProcessor(model_file=str(model)), 0.0
    for path in paths:
        for group in groups(formats.read(path, "text", named=True), FILE_CHARS):
            texts, started = [piece.text for piece in group], time.perf_counter()
            processor.encode(texts, return_type="numpy", num_threads=count_cores())
            seconds += time.perf_counter() - started
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    print("| Text | Ours | SentencePiece alone | Share of its speed | Peak memory |")
    print("|---|---|---|---|---|")
    for megabytes in parser.parse_args().megabytes:
        with tempfile.TemporaryDirectory() as name:
            (text := Path(name, "text")).mkdir()
            paths = write_text(text, megabytes)
            ours(paths[0], Path(name, "first"))  # For a model to start with.
            alone = theirs(paths[::2], next(Path(name, "first").rglob("tokenizer.model")))
            seconds, peak = ours(text, Path(name, "cache"))
            alone += theirs(paths[1::2], next(Path(name, "cache").rglob("tokenizer.model")))
        cells = (
            f"{seconds:.1f} s",
            f"{alone:.1f} s",
            f"{alone / seconds:.0%}",
            f"{peak / 1e6:.0f} MB",
        )
        print(f"| {megabytes:,} MB |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
