"""The command line. A command parses its arguments, imports what it needs, calls it and prints."""

import errno
import runpy
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from lab.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def main() -> None:
    """Train a ladder of transformers, fit its scaling law, and forecast larger runs."""


@app.command()
def sweep(
    spec: Annotated[
        str, typer.Argument(metavar="[SPEC]", help="A TOML file, or the name of a built-in spec.")
    ] = "quickstart",
    data: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="A file, folder or glob of text or JSON Lines."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key, such as train.seed=1."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder for results. By default, one under runs/."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan, and train nothing.")
    ] = False,
    callback: Annotated[
        str | None,
        typer.Option(metavar="FILE:FUNCTION", help="Call this with each record of the logs."),
    ] = None,
) -> None:
    """Train a ladder, fit its law, and forecast its held-out rung.

    Run the same command again to go on after an interruption.
    """
    from experiments.console import show_notes, stdout
    from experiments.spec import default_folder, load_spec

    with _clear_errors():
        show_notes()
        loaded = load_spec(spec, data, settings or [])
        out = out or default_folder(spec, data)
        function = _load_function(callback) if callback else None

        from experiments.plan import make_plan
        from experiments.summary import describe_plan, describe_sweep
        from lab.train import machine

        machine.configure(loaded.mesh.size if loaded.mesh else 1)
        plan = make_plan(loaded, out)
        if dry_run:
            stdout.print(describe_plan(plan))
            return

        from experiments.sweep import run_sweep

        stdout.print(describe_sweep(run_sweep(plan, function), out))


def _load_function(name: str) -> Callable[..., Any]:
    path, _, attribute = name.rpartition(":")
    if not Path(path).is_file():
        raise InputError(f"--callback {name}: give a file and a function, such as track.py:log.")
    function = runpy.run_path(path).get(attribute)
    if not callable(function):
        raise InputError(f"--callback: {path} has no function called {attribute}.")
    return function


@contextmanager
def _clear_errors() -> Iterator[None]:
    """End with a short message, and no traceback, where the user can mend the cause."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except InputError as error:
        _exit(2, str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " The disk is full. Finished points are kept: make room, and run this again."
        _exit(2, f"{place}{error.strerror or error}.{advice if full else ''}")
    except KeyboardInterrupt:
        _exit(130, "Stopped. The same command goes on from here.")


def _exit(status: int, message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(status)
