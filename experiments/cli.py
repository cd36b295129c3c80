"""The command line."""

from typing import Annotated

import typer

from experiments.commands import laws, models, shots, sweeps

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"scalelab {version('scalelab')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train a ladder of transformers, fit its scaling law, and forecast larger runs."""


app.command()(sweeps.sweep)
app.command()(sweeps.prepare)
app.command()(sweeps.report)
app.command()(laws.fit)
app.command()(laws.forecast)
app.command()(laws.compare)
app.command()(models.sample)
app.command()(models.export)
app.command()(models.finetune)
app.command()(shots.fewshot)
app.command()(shots.emergence)
