"""The command line."""

import typer

from experiments.commands import laws, models, shots, sweeps

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def main() -> None:
    """Train a ladder of transformers, fit its scaling law, and forecast larger runs."""


app.command()(sweeps.sweep)
app.command()(sweeps.prepare)
app.command()(laws.fit)
app.command()(laws.forecast)
app.command()(laws.compare)
app.command()(models.sample)
app.command()(models.export)
app.command()(models.finetune)
app.command()(shots.fewshot)
app.command()(shots.emergence)
