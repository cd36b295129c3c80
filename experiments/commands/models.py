"""The commands that take one model."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from experiments.commands.options import Choices, Code, Out, Template, listed, set_up, whole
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
    code: Code = None,
) -> None:
    """Stream a model's continuation of a prompt."""
    with clear_errors():
        from experiments.checkpoints import best_of
        from experiments.console import columns, stderr
        from lab import infer

        counts = whole("--max-tokens", max_tokens), whole("--top-k", top_k)
        sampler = infer.Sampler(counts[0], temperature, counts[1], top_p, seed, stop or ())
        set_up(code)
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
    """Write a model as a folder that transformers loads."""
    with clear_errors():
        from experiments.checkpoints import best_of
        from lab import infer
        from lab.train import machine

        machine.configure()
        infer.export(infer.load_model(best_of(model)), out)
        print(out)


def finetune(
    model: ModelArgument,
    task: Annotated[
        str,
        typer.Option(
            "--task",
            metavar="TASK",
            help="A file of prompt and answer; of prompt, chosen and rejected; or any other task.",
        ),
    ],
    out: Out = None,
    template: Template = None,
    choices: Choices = "",
    epochs: Annotated[int, typer.Option(metavar="N", help="Passes over the items.")] = 3,
    batch_size: Annotated[int, typer.Option(metavar="N", help="Items in a step.")] = 16,
    learning_rate: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="By default 0.1 / width, or a fifth for preferences."),
    ] = None,
    beta: Annotated[float, typer.Option(metavar="B", help="Of preference training.")] = 0.1,
    seed: Annotated[int, typer.Option(metavar="S", help="Of the order of the items.")] = 0,
    code: Code = None,
) -> None:
    """Train a model further, on answers or preferences."""
    with clear_errors():
        from experiments.checkpoints import best_of
        from experiments.console import columns, stdout
        from experiments.finetune import Tuning, run_finetune
        from experiments.task_files import read_task

        tuning = Tuning(epochs, batch_size, learning_rate, beta, seed)
        loaded = read_task(task, template, listed(choices))
        out = out or Path("runs", f"{Path(model).name}-{loaded.name}")
        set_up(code)
        scores = run_finetune(best_of(model), loaded, tuning, out)
        rows = [(name, *(f"{value:.4f}" for value in pair)) for name, pair in scores.items()]
        stdout.print(columns([("held out", "before", "after"), *rows]) + f"\n\nCheckpoint: {out}")
