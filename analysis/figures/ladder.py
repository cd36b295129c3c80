"""The figures of a sweep, which also has training curves and held-out points."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.counts import format_count
from analysis.design import frontier
from analysis.figures import laws, variants
from analysis.figures.style import (
    ACCENT,
    BESIDE,
    GREY,
    HELD_OUT,
    INK,
    LABELS,
    MEASURED,
    Picture,
    footnote,
    log_axis,
    picture,
    shades,
)
from analysis.sweep import Sweep

NAMES = ("params", "tokens", "compute", "forecast", "positions", *variants.NAMES, *laws.NAMES)


def draw(sweep: Sweep) -> Iterator[Picture]:
    """Every figure that the sweep has the points for."""
    yield from variants.draw(sweep)
    if len(sweep.ladder):
        yield picture("params", _params, sweep)
        yield picture("tokens", _tokens, sweep)
        yield picture("compute", _compute, sweep)
    if len(sweep.forecasts):
        yield picture("forecast", _forecast, sweep)
    if sweep.showcase:
        yield picture("positions", _positions, sweep)
    if sweep.study:
        yield from laws.draw(sweep.study)


def _params(figure: Figure, sweep: Sweep) -> str:
    lines = _slices(figure, sweep, along="params", by="tokens")
    return f"Validation loss against parameters, for each budget.{lines}"


def _tokens(figure: Figure, sweep: Sweep) -> str:
    lines = _slices(figure, sweep, along="tokens", by="params")
    return f"Validation loss against tokens, for each rung.{lines}"


def _slices(figure: Figure, sweep: Sweep, along: str, by: str) -> str:
    """Loss along one of params and tokens, with a colour for each value of the other."""
    axes, ladder, held_out = figure.add_subplot(), sweep.ladder, sweep.held_out
    both = pd.concat([ladder, held_out])
    forecaster = sweep.forecaster if sweep.forecaster and not sweep.forecaster.on_a_line else None
    colours = shades(both[by])
    for value, colour in colours.items():
        measured, unseen = ladder[ladder[by] == value], held_out[held_out[by] == value]
        axes.plot(measured[along], measured["loss"], color=colour, **MEASURED)
        axes.plot(unseen[along], unseen["loss"], color=colour, **HELD_OUT)
        if forecaster:
            x = np.geomspace(both[along].min(), both[along].max(), 200)
            y = forecaster.loss(
                {along: x, by: value, "unique_tokens": _unique(sweep, x, by, value)}
            )
            inside = (measured[along].min() <= x) & (x <= measured[along].max())
            axes.plot(x, y, "--", color=colour, linewidth=1)
            axes.plot(x[inside], y[inside], color=colour)
    log_axis(axes.xaxis, along)
    log_axis(axes.yaxis, "loss")
    _legend(axes, sweep, colours, "Tokens" if by == "tokens" else "Parameters")
    if not forecaster:
        return ""
    footnote(figure, f"Lines are {forecaster}.")
    return " Lines are the forecast, dashed where it extrapolates."


def _unique(sweep: Sweep, x: np.ndarray, by: str, value: float) -> np.ndarray:
    return np.minimum(value if by == "tokens" else x, sweep.runs["unique_tokens"].max())


def _compute(figure: Figure, sweep: Sweep) -> str:
    axes, both = figure.add_subplot(), pd.concat([sweep.ladder, sweep.held_out])
    colours = shades(both["params"])
    for _, curve in sweep.curves.groupby(["role", "rung", "seed", "branch"]):
        if colour := colours.get(curve["params"].iloc[0]):
            flops = curve["flops"].astype(float)
            axes.plot(flops, curve["loss"], color=colour, linewidth=0.6, alpha=0.45)
    for point in both.to_dict("records"):
        style = HELD_OUT if point["role"] == "held_out" else MEASURED
        axes.plot(point["flops"], point["loss"], color=colours[point["params"]], **style)

    best = frontier(sweep.ladder, "flops")
    extra = axes.step(best["flops"], best["loss"], where="post", color=GREY, label="Frontier")
    if fit := sweep.study and sweep.study.fits.get("compute"):
        x = np.array([best["flops"].min(), best["flops"].max(), both["flops"].max()])
        y, label = fit.loss({"flops": x}), f"L ∝ C$^{{-{fit.parameters['alpha']:.3f}}}$"
        extra += axes.plot(x[:2], y[:2], color=ACCENT, label=label)
        axes.plot(x[1:], y[1:], "--", color=ACCENT)
    axes.set_xlim(both["flops"].min() / 3, both["flops"].max() * 1.5)
    axes.set_ylim(both["loss"].min() * 0.92, both["loss"].max() * 1.15)
    log_axis(axes.xaxis, "flops")
    log_axis(axes.yaxis, "loss")
    _legend(axes, sweep, colours, "Parameters", *extra)
    return (
        "Validation loss against compute. Thin curves are training loss, along each trunk and "
        "cooldown. The frontier joins the points that no cheaper point beats"
        + (", and the straight line is the compute law, fitted to them." if fit else ".")
    )


def _forecast(figure: Figure, sweep: Sweep) -> str:
    axes, table, x = figure.add_subplot(), sweep.forecasts, np.arange(len(sweep.forecasts))
    errors = [table["loss"] - table["low"], table["high"] - table["loss"]]
    label = "Forecast, with its\n90% interval"
    bars = axes.errorbar(x, table["loss"], errors, fmt="_", ms=14, color=ACCENT, label=label)
    marks = axes.plot(x, table["measured"], color=INK, label="Measured", **HELD_OUT)
    marks += axes.plot(x - 0.15, table["naive"], "x", color=GREY, label="Naive extrapolation")
    for place, point in enumerate(table.to_dict("records")):
        if pd.notna(point["error"]):
            at = (place, point["loss"])
            text = f"{point['error']:+.2%}".replace("-", "−")
            axes.annotate(text, at, (10, 0), textcoords="offset points", va="center", color=ACCENT)
    names = table["params"].map(format_count) + "\n" + table["tokens"].map(format_count)
    several = table["variant"].nunique() > 1
    axes.set_xticks(x, table["variant"] + "\n" + names if several else names)
    axes.set(xlabel="Held-out point: parameters, and tokens", xlim=(-0.5, len(x) - 0.3))
    axes.set_ylabel(LABELS["loss"])
    axes.grid(False, axis="x")
    axes.legend(handles=[bars, *marks], **BESIDE)
    methods = " or ".join(table["method"].unique())
    footnote(figure, f"Forecasts are {methods}.")
    return "The forecast, which was made beforehand, beside what happened."


def _positions(figure: Figure, sweep: Sweep) -> str:
    axes, colours = figure.add_subplot(), shades(rung["params"] for rung in sweep.showcase)
    for rung in sweep.showcase:
        table = pd.DataFrame({"loss": rung["losses"]}).assign(seen=lambda table: table.index + 1)
        bins = table.groupby(np.floor(2 * np.log2(table["seen"]))).mean()
        label = format_count(rung["params"])
        axes.plot(bins["seen"], bins["loss"], "o-", color=colours[rung["params"]], label=label)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Tokens of context", ylabel=LABELS["loss"])
    axes.legend(title="Parameters", **BESIDE)
    return (
        "Validation loss by position in the context, for each rung at its largest budget. The fall "
        "is what a rung learns from the context. Early points rest on few tokens, the same for all."
    )


def _legend(axes: Axes, sweep: Sweep, colours: dict[Any, Any], title: str, *extra: Line2D) -> None:
    handles = [
        Line2D([], [], color=colour, label=format_count(value), **MEASURED)
        for value, colour in list(colours.items())[:: 1 + len(colours) // 15]
    ]
    if len(sweep.held_out):
        handles.append(Line2D([], [], color=INK, label="Held out", **HELD_OUT))
    axes.legend(handles=[*handles, *extra], title=title, **BESIDE)
