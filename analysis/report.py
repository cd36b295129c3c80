"""Reports: one page that opens offline, with its figures inside it."""

import base64
import re
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup, escape

from analysis.counts import format_count, format_flops
from analysis.figures import ladder, laws, shots, variants
from analysis.figures.style import Picture
from analysis.gains import Comparison
from analysis.study import Study, records
from analysis.sweep import Sweep
from analysis.verdicts import Contest

FILES = [
    "report.html",
    *(f"figures/{name}.{kind}" for name in ladder.NAMES for kind in ("png", "pdf")),
]


def of_study(study: Study) -> dict[str, bytes]:
    """The report and its figures, by their file names."""
    notes = study.table.notes + study.caveats
    return _files("table.html", list(laws.draw(study)), study, notes=notes)


def of_contest(contest: Contest) -> dict[str, bytes]:
    pictures = [variants.of_contest(contest)]
    return _files("contest.html", pictures, None, contest=contest, notes=contest.notes)


def of_sweep(sweep: Sweep) -> dict[str, bytes]:
    runs = sweep.runs
    if sweep.study:
        errors = sweep.study.fit.loss(runs) / runs["loss"] - 1
        described = (runs["variant"] == runs["variant"].iloc[0]) | sweep.about["one_law"]
        runs = runs.assign(residual=errors.where(described))
    forecasts = records(sweep.forecasts.dropna())
    return _files(
        "sweep.html",
        list(ladder.draw(sweep)),
        sweep.study,
        about=sweep.about,
        notes=sweep.notes,
        ladder=sweep.ladder,
        showcase=sweep.showcase,
        contest=sweep.contest,
        runs=records(runs),
        sources=[name.removeprefix("loss_") for name in runs.filter(regex="^loss_").columns],
        forecasts=forecasts,
        largest=max(forecasts, key=lambda point: point["flops"], default=None),
    )


def of_shots(comparisons: Sequence[Comparison]) -> dict[str, bytes]:
    sections = [
        (each, list(shots.draw(each, f"shots{number or ''}")), _size_stops(each))
        for number, each in enumerate(comparisons, len(comparisons) > 1)
    ]
    pictures = [picture for _, drawn, _ in sections for picture in drawn]
    return _files("shots.html", pictures, None, notes=[], sections=sections)


def _size_stops(comparison: Comparison) -> list[dict[str, Any]]:
    """What the slider shows at each size whose validation loss is known."""
    losses, rows = comparison.losses, comparison.accuracy.query("most")
    scores = rows[rows["task"].isin(comparison.tasks)].groupby("params")["value"].mean()
    sizes = losses.index.intersection(scores.index)
    return [
        {
            "params": format_count(params),
            "x": np.log(params / sizes[0]) / np.log(sizes[-1] / sizes[0]),
            "loss": round(losses[params], 3),
            "score": round(100 * scores[params], 1),
        }
        for params in sizes
        if len(sizes) > 1
    ]


def _files(
    template: str, pictures: Sequence[Picture], study: Study | None, **values: Any
) -> dict[str, bytes]:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        count=format_count,
        flops=format_flops,
        formula=_formula,
        base64=lambda data: base64.b64encode(data).decode(),
    )
    page = templates.get_template(template).render(
        study=study,
        stops=[_stop(budget) for budget in study.budgets.to_dict("records")] if study else [],
        pictures={picture.name: picture for picture in pictures},
        **values,
    )
    files = {
        f"figures/{p.name}.{kind}": getattr(p, kind) for p in pictures for kind in ("png", "pdf")
    }
    return files | {"report.html": page.encode()}


def _formula(text: object) -> Markup:
    return Markup(re.sub(r"\^([\w.]+)", r"<sup>\1</sup>", str(escape(text))))


def _stop(budget: dict[Any, float]) -> dict[str, str]:
    """What the slider shows at one budget. The page only looks it up, and predicts nothing."""
    stop = {
        "flops": format_flops(budget["flops"]),
        "loss": f"{budget['loss']:.3f}",
        "loss_range": f"{budget['low']:.3f} to {budget['high']:.3f}",
        "ratio": f"{budget['tokens'] / budget['params']:.3g}",
    }
    for name in ("params", "tokens"):
        ends = budget[f"{name}_low"], budget[f"{name}_high"]
        stop[name] = format_count(budget[name])
        stop[f"{name}_range"] = "" if np.isnan(ends[0]) else " to ".join(map(format_count, ends))
    return stop
