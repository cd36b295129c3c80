"""The command line. A command parses its arguments, imports what it needs, calls it and prints."""

import json
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from experiments.exits import clear_errors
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
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key, such as train.seed=1."),
]


@app.command()
def sweep(
    spec: SpecArgument = "quickstart",
    data: DataOption = None,
    settings: Settings = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder for results. By default, one under runs/."),
    ] = None,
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
        from experiments.summary import describe_plan, describe_sweep
        from lab.train import hosts, machine

        if other_machine:
            stdout.print(describe_plan(make_plan(loaded, out, machine.named(other_machine))))
            return
        count = hosts.join(coordinator, host_count, host_index)
        machine.configure(loaded.mesh.size if loaded.mesh else 0, count)
        hosts.meet()  # The first exchange times out unless all come to it together.
        plan = make_plan(loaded, out)
        if not dry_run:
            from experiments.sweep import run_sweep

            if finished := run_sweep(plan, function):
                stdout.print(describe_sweep(finished, out))
            return
        hosts.meet()
        if hosts.leads():
            stdout.print(describe_plan(plan))
            refuse_a_full_disk(plan)


@app.command()
def prepare(
    spec: SpecArgument = "quickstart", data: DataOption = None, settings: Settings = None
) -> None:
    """Tokenize the text of a sweep ahead of time, on every core and with no accelerator."""
    from experiments.console import stdout
    from experiments.spec import default_folder, load_spec
    from experiments.text import describe_corpus, request_for
    from lab.data import corpus

    with clear_errors():
        table = load_spec(spec, data, settings or []).data
        prepared = corpus.prepare(request_for(table, default_folder(spec, data)))
        stdout.print(describe_corpus(table, prepared))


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

    with clear_errors():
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

    with clear_errors():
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
