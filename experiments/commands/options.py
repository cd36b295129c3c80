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
