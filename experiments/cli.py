"""The command line. A command parses its arguments, imports what it needs, calls it and prints."""

import errno
import json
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
    from experiments.console import stdout
    from experiments.spec import default_folder, load_spec

    with _clear_errors():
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


TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="A CSV file of runs, or the folder of a sweep.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="ROLE=NAME", help="Name a column, such as loss=val_loss."),
]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="CONDITION", help="Select rows, such as setup=tuned or 'params>10M'."),
]
DropHighest = Annotated[int, typer.Option(metavar="K", help="Leave out the K highest losses.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def fit(
    table: TableArgument,
    law: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="chinchilla, tied, coupled or repeated; or params, tokens or compute, each also "
            "with -floor.",
        ),
    ] = "chinchilla",
    fix: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Hold a constant of the law, such as E=1.69."),
    ] = None,
    columns: Columns = None,
    where: Where = None,
    drop_highest: DropHighest = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a report with figures there.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fit a scaling law to a table of runs, with intervals, the best split and a backtest."""
    import analysis
    from analysis.cells import number
    from experiments.answers import describe_study
    from experiments.console import stderr, stdout

    with _clear_errors():
        study = analysis.fit(
            table,
            law,
            fix={name: number(value) for name, value in _pairs("--fix", fix).items()},
            columns=_pairs("--column", columns),
            where=where or [],
            drop_highest=drop_highest,
        )
        if out:
            from experiments.results import write_report

            stderr.print(f"Report: {write_report(study, out)}")
        if as_json:
            print(json.dumps(study.to_dict(), indent=2))
            for caveat in study.caveats:
                stderr.print(caveat, style="yellow")
        else:
            stdout.print(describe_study(study))


@app.command()
def forecast(
    table: TableArgument,
    params: Annotated[str | None, typer.Option(metavar="N", help="A size, such as 7B.")] = None,
    tokens: Annotated[str | None, typer.Option(metavar="D", help="Its tokens, such as 2T.")] = None,
    flops: Annotated[
        str | None, typer.Option(metavar="C", help="A budget to split, such as 1e21.")
    ] = None,
    runs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of planned params and tokens.")
    ] = None,
    columns: Columns = None,
    where: Where = None,
    drop_highest: DropHighest = 0,
    as_json: AsJson = False,
) -> None:
    """Forecast loss with a 90% interval: of one run, of planned runs, or of a budget's best run."""
    import analysis
    from analysis.study import records
    from experiments.answers import describe_forecast
    from experiments.console import stdout

    with _clear_errors():
        answer = analysis.forecast(
            table,
            params=_count("--params", params),
            tokens=_count("--tokens", tokens),
            flops=_count("--flops", flops),
            runs=runs,
            columns=_pairs("--column", columns),
            where=where or [],
            drop_highest=drop_highest,
        )
        stdout.print(
            json.dumps(records(answer), indent=2) if as_json else describe_forecast(answer)
        )


def _count(option: str, text: str | None) -> float | None:
    from analysis.cells import number

    if text is not None and not 1000 <= number(text) <= 1e40:
        raise InputError(f"{option} {text}: give a count from 1k to 1e40, such as 1.5B or 2e9.")
    return None if text is None else number(text)


def _pairs(option: str, words: list[str] | None) -> dict[str, str]:
    if bad := [word for word in words or [] if "=" not in word]:
        raise InputError(f"{option} {bad[0]}: write it with an equals sign, as --help shows.")
    return {key.strip(): value.strip() for key, value in (w.split("=", 1) for w in words or [])}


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
    """Show notes, and end with a short message where the user can mend the cause."""
    from analysis.errors import TableError
    from experiments.console import show_notes

    show_notes()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (InputError, TableError) as error:
        _exit(2, str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " The disk is full. Finished work is kept: make room, and run this again."
        _exit(2, f"{place}{error.strerror or error}.{advice if full else ''}")
    except KeyboardInterrupt:
        _exit(130, "Stopped. The same command goes on from here.")


def _exit(status: int, message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(status)
