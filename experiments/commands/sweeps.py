"""The commands that take a spec of a text sweep."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from experiments.commands.options import Out, Settings
from experiments.exits import clear_errors
from lab.errors import InputError

SpecArgument = Annotated[
    str, typer.Argument(metavar="[SPEC]", help="A TOML file, or the name of a built-in spec.")
]
DataOption = Annotated[
    str | None,
    typer.Option(
        metavar="SOURCE",
        help="A file, folder or glob of text, JSON Lines or Parquet; tfds:NAME; or tokens:PATH.",
    ),
]


def sweep(
    spec: SpecArgument = "quickstart",
    data: DataOption = None,
    settings: Settings = None,
    out: Out = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan, and train nothing.")
    ] = False,
    other_machine: Annotated[
        str | None,
        typer.Option("--machine", metavar="CHIPS", help="A dry run for, say, 8xh100 or 32xv5e."),
    ] = None,
    callback: Annotated[
        str | None,
        typer.Option(metavar="FILE:FUNCTION", help="Call this with each record of the logs."),
    ] = None,
    coordinator: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS:PORT", help="The first of several hosts started by hand."),
    ] = None,
    host_count: Annotated[
        int | None, typer.Option("--hosts", metavar="N", help="How many those are.")
    ] = None,
    host_index: Annotated[
        int | None, typer.Option(metavar="I", help="Which of them this is, from 0.")
    ] = None,
) -> None:
    """Train a ladder, fit its law, and forecast its held-out rung.

    Run the same command again to go on after an interruption.
    """
    from experiments.console import stdout
    from experiments.spec import default_folder, load_spec

    with clear_errors():
        loaded = load_spec(spec, data, settings or [])
        out = out or default_folder(spec, data)
        function = _load_function(callback) if callback else None

        from experiments.plan import make_plan, refuse_a_full_disk
        from experiments.plan_summary import describe_plan
        from lab.train import hosts, machine

        if other_machine:
            stdout.print(describe_plan(make_plan(loaded, out, machine.named(other_machine))))
            return
        count = hosts.join(coordinator, host_count, host_index)
        machine.configure(loaded.mesh.size if loaded.mesh else 0, count)
        hosts.meet()  # The first exchange times out unless all come to it together.
        plan = make_plan(loaded, out)
        if not dry_run:
            from experiments.answers import describe_sweep
            from experiments.sweep import run_sweep

            if finished := run_sweep(plan, function):
                stdout.print(describe_sweep(finished, out))
            return
        hosts.meet()
        if hosts.leads():
            stdout.print(describe_plan(plan))
            refuse_a_full_disk(plan)


def prepare(
    spec: SpecArgument = "quickstart", data: DataOption = None, settings: Settings = None
) -> None:
    """Tokenize a sweep's text ahead of time, with no accelerator."""
    from experiments.console import stdout
    from experiments.spec import default_folder, load_spec
    from experiments.text import describe_corpus, request_for
    from experiments.variants import trials_of
    from lab.data import corpus

    with clear_errors():
        loaded, out = load_spec(spec, data, settings or []), default_folder(spec, data)
        for table in {repr(x.spec.data): x.spec.data for x in trials_of(loaded)}.values():
            stdout.print(describe_corpus(table, corpus.prepare(request_for(loaded, table, out))))


def report(
    folder: Annotated[Path, typer.Argument(metavar="SWEEP", help="The folder of a sweep.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the report there instead.")
    ] = None,
) -> None:
    """Draw a sweep's report again, from its tables alone."""
    from experiments.answers import describe_sweep
    from experiments.console import stdout
    from experiments.results import write_sweep

    with clear_errors():
        stdout.print(describe_sweep(write_sweep(folder, out), out or folder))


def _load_function(name: str) -> Callable[..., Any]:
    from lab import own

    if not own.is_own(name):
        raise InputError(f"--callback {name}: give a file and a function, such as track.py:log.")
    return own.get(own.refer(name))
