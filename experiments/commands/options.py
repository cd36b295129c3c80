"""Options that mean the same in several commands."""

from pathlib import Path
from typing import Annotated

import typer

from lab.errors import InputError

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The folder for results. By default, one under runs/."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key, such as train.seed=1."),
]


def whole(option: str, text: str) -> int:
    from analysis.counts import parse_count

    try:
        return parse_count(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}.") from None


Code = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Your file with the block or activation that a model has."),
]
Template = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help=r"For your own file, such as 'Q: {question}\nA: {answer}'."),
]
Choices = Annotated[
    str, typer.Option(metavar="A,B,...", help="With a template: texts, or fields such as {a}.")
]


def listed(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def set_up(code: list[Path] | None) -> None:
    """Ready JAX, and run the files that the user names."""
    from lab import own
    from lab.train import machine

    machine.configure()
    for file in code or []:
        own.run(file)
