"""The commands that take a table of runs."""

import json
from pathlib import Path
from typing import Annotated

import typer

from experiments.exits import clear_errors
from lab.errors import InputError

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
ReportFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write a report with figures there.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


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
    out: ReportFolder = None,
    as_json: AsJson = False,
) -> None:
    """Fit a scaling law to a table of runs, with intervals."""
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
    """Forecast the loss of a run, or the best run for a budget."""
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


def compare(
    table: TableArgument,
    baseline: Annotated[
        str | None, typer.Option(metavar="VARIANT", help="By default, the table's first.")
    ] = None,
    cost: Annotated[
        str, typer.Option(metavar="UNIT", help="flops, or seconds of devices.")
    ] = "flops",
    columns: Columns = None,
    where: Where = None,
    out: ReportFolder = None,
    as_json: AsJson = False,
) -> None:
    """Say what each variant is worth in compute."""
    import analysis
    from experiments.console import stderr, stdout

    with clear_errors():
        named = _pairs("--column", columns)
        contest = analysis.compare(table, baseline, cost=cost, columns=named, where=where or [])
        for note in contest.notes:
            stderr.print(note, style="yellow")
        if out:
            from experiments.results import write_contest

            stderr.print(f"Report: {write_contest(contest, out)}")
        words = "\n\n".join(map(str, contest.verdicts))
        (stderr if as_json else stdout).print(words)
        if as_json:
            print(json.dumps([verdict.to_dict() for verdict in contest.verdicts], indent=2))


def _count(option: str, text: str | None) -> float | None:
    from analysis.cells import number

    if text is not None and not 1000 <= number(text) <= 1e40:
        raise InputError(f"{option} {text}: give a count from 1k to 1e40, such as 1.5B or 2e9.")
    return None if text is None else number(text)


def _pairs(option: str, words: list[str] | None) -> dict[str, str]:
    if bad := [word for word in words or [] if "=" not in word]:
        raise InputError(f"{option} {bad[0]}: write it with an equals sign, as --help shows.")
    return {key.strip(): value.strip() for key, value in (w.split("=", 1) for w in words or [])}
