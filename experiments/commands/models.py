"""The commands that take one model."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from experiments.commands.options import whole
from experiments.exits import clear_errors

CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A checkpoint, a sweep's folder (its best point), a Hugging Face folder or hub name.",
    ),
]


def sample(
    model: ModelArgument,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT")],
    max_tokens: Annotated[str, typer.Option(metavar="N", help="The most to write.")] = "100",
    temperature: Annotated[float, typer.Option(metavar="T", help="0 is greedy.")] = 1.0,
    top_k: Annotated[str, typer.Option(metavar="K", help="Keep the K likeliest, or 0 all.")] = "0",
    top_p: Annotated[
        float, typer.Option(metavar="P", help="Keep the fewest that add up to P.")
    ] = 1.0,
    seed: Annotated[int, typer.Option(metavar="S", help="Another gives another text.")] = 0,
    stop: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="End before this. Can be repeated.")
    ] = None,
    show_tokens: Annotated[
        bool, typer.Option("--show-tokens", help="List the prompt's tokens and the likeliest next.")
    ] = False,
) -> None:
    """Stream a model's continuation of a prompt."""
    with clear_errors():
        from experiments.checkpoints import best_of
        from experiments.console import columns, stderr
        from lab import infer
        from lab.train import machine

        counts = whole("--max-tokens", max_tokens), whole("--top-k", top_k)
        sampler = infer.Sampler(counts[0], temperature, counts[1], top_p, seed, stop or ())
        machine.configure()
        loaded = infer.load_model(best_of(model))
        if show_tokens:
            given, likely = infer.next_tokens(loaded, prompt)
            rows = [("Prompt", "Id", ""), *((json.dumps(x.text), str(x.id), "") for x in given)]
            rows += [("",) * 3, ("Next", "Id", "Probability")]
            rows += [(json.dumps(x.text), str(x.id), f"{x.probability:.4f}") for x in likely]
            stderr.print(columns(rows) + "\n")
        for piece in infer.stream(loaded, prompt, sampler):
            shown = CONTROLS.sub("\ufffd", piece) if sys.stdout.isatty() else piece
            print(shown, end="", flush=True)
        print()


def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
) -> None:
    """Write a model and its tokenizer as a folder that transformers loads."""
    with clear_errors():
        from experiments.checkpoints import best_of
        from lab import infer
        from lab.train import machine

        machine.configure()
        infer.export(infer.load_model(best_of(model)), out)
        print(out)
