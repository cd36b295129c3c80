"""A sweep's report: one page that opens offline, with its figures inside it."""

import base64
from collections.abc import Sequence

import jinja2

from analysis.counts import format_count, format_flops
from analysis.figures import Picture
from analysis.forecast import METHOD
from analysis.sweep import Sweep


def render(sweep: Sweep, pictures: Sequence[Picture]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        count=format_count, flops=format_flops, base64=lambda data: base64.b64encode(data).decode()
    )
    runs = sweep.runs
    if sweep.forecaster:
        law = sweep.forecaster.law
        runs = runs.assign(residual=law.loss(runs["params"], runs["tokens"]) / runs["loss"] - 1)
    forecasts = sweep.forecasts.dropna().to_dict("records")
    return templates.get_template("report.html").render(
        about=sweep.about,
        law=sweep.forecaster.law if sweep.forecaster else None,
        method=METHOD,
        notes=sweep.notes,
        ladder=sweep.ladder,
        runs=runs.to_dict("records"),
        forecasts=forecasts,
        largest=max(forecasts, key=lambda point: point["flops"], default=None),
        pictures={picture.name: picture for picture in pictures},
    )
