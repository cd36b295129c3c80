"""The commands that ask what examples in the prompt are worth."""

from pathlib import Path
from typing import Annotated

import typer

from experiments.commands.options import (
    Choices,
    Code,
    Out,
    Settings,
    Template,
    listed,
    set_up,
    whole,
)
from experiments.exits import clear_errors


def fewshot(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...",
            help="Checkpoints, sweeps' folders, Hugging Face folders or hub names.",
        ),
    ],
    tasks: Annotated[
        list[str],
        typer.Option("--task", metavar="TASK", help="A file or a built-in name. Can be repeated."),
    ],
    shots: Annotated[str, typer.Option(metavar="K,...", help="Numbers of examples.")] = "0,1,5",
    limit: Annotated[str | None, typer.Option(metavar="N", help="Score the first N items.")] = None,
    out: Out = None,
    template: Template = None,
    choices: Choices = "",
    description: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Put this first, in place of the task's own.")
    ] = None,
    no_description: Annotated[
        bool, typer.Option("--no-description", help="Leave the task's description out.")
    ] = False,
    share: Annotated[
        str | None, typer.Option(metavar="N", help="Give N items in a row the same examples.")
    ] = None,
    finetune: Annotated[
        bool, typer.Option("--finetune", help="Also train on the examples, in place of a prompt.")
    ] = False,
    code: Code = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Another draws other examples.")] = 0,
) -> None:
    """Score models on tasks, with examples in the prompt.

    Run the same command again to go on after an interruption.
    """
    with clear_errors():
        from experiments.fewshot import Trial, run_fewshot
        from experiments.task_files import read_task

        options = listed(choices)
        trial = Trial(
            [read_task(x, template, options, "" if no_description else description) for x in tasks],
            [whole("--shots", count) for count in shots.split(",")],
            None if limit is None else whole("--limit", limit),
            seed,
            None if share is None else whole("--share", share),
            finetune,
        )
        out = out or Path("runs", f"fewshot-{trial.tasks[0].name}")
        set_up(code)
        run_fewshot(models, trial, out)
        _report(out, out)


def emergence(
    source: Annotated[
        str,
        typer.Argument(
            metavar="[SPEC | SCORES.csv]",
            help="A TOML file, a table of scores, or one of episodes, gpt2 and finetuning.",
        ),
    ] = "episodes",
    settings: Settings = None,
    out: Out = None,
) -> None:
    """Ask whether the gain from examples grows with size."""
    with clear_errors():
        path = Path(source)
        out = out or Path("runs", f"emergence-{path.stem}")
        if path.suffix.lower() in (".csv", ".tsv", ".txt") or (path / "scores.csv").is_file():
            _report(path, out)
            return
        from experiments.spec import load_emergence

        spec = load_emergence(source, settings or [])

        from experiments.emergence import run_emergence
        from lab.train import machine

        machine.configure()
        run_emergence(spec, out)
        _report(out, out)


def _report(scores: Path, out: Path) -> None:
    from experiments.answers import describe_shots
    from experiments.console import stdout
    from experiments.score_files import write_report

    stdout.print("\n\n".join(map(describe_shots, write_report(scores, out))))
    stdout.print(f"\nReport: {out / 'report.html'}")
