"""The figures of a sweep. Marks are measured, lines are fitted, and dashes extrapolate."""

import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from analysis.counts import format_count
from analysis.forecast import METHOD
from analysis.laws import fit_power_law, frontier
from analysis.sweep import Sweep

NAMES = ("params", "tokens", "compute", "forecast")
INK, GREY, ACCENT = "#1f2430", "#8a8f99", "#d55e00"
STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e9ed",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.title_fontsize": 9,
    "lines.linewidth": 1.3,
    "lines.markersize": 5,
    "pdf.fonttype": 42,
}
LABELS = {
    "params": "Parameters, N",
    "tokens": "Training tokens, D",
    "flops": "Compute, C = 6ND (FLOPs)",
}
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
HELD_OUT: dict[str, Any] = {"marker": "D", "linestyle": "", "markerfacecolor": "white", "zorder": 3}


class Picture(NamedTuple):
    name: str
    caption: str
    png: bytes
    pdf: bytes


def draw(sweep: Sweep) -> Iterator[Picture]:
    """Every figure that the sweep has the points for."""
    law = f" Lines are {METHOD}, dashed where it extrapolates." if sweep.forecaster else ""
    if len(sweep.ladder):
        yield _picture("params", f"Loss against parameters, for each budget.{law}", _params, sweep)
        yield _picture("tokens", f"Loss against tokens, for each rung.{law}", _tokens, sweep)
        caption = (
            "Loss against compute. Thin curves are training loss, along each trunk and cooldown. "
            "The frontier joins the points that no cheaper point beats."
        )
        yield _picture("compute", caption, _compute, sweep)
    if len(sweep.forecasts):
        caption = "The forecast, made before the held-out points trained, beside what happened."
        yield _picture("forecast", caption, _forecast, sweep)


def _picture(name: str, caption: str, plot: Callable[[Axes, Sweep], None], sweep: Sweep) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(6.4, 3.9), layout="constrained")
        plot(figure.add_subplot(), sweep)
        figure.savefig(png, format="png", dpi=180)
        figure.set_layout_engine("none")  # It is laid out now, which is half of the work.
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, caption, png.getvalue(), pdf.getvalue())


def _params(axes: Axes, sweep: Sweep) -> None:
    _slices(axes, sweep, along="params", by="tokens")


def _tokens(axes: Axes, sweep: Sweep) -> None:
    _slices(axes, sweep, along="tokens", by="params")


def _slices(axes: Axes, sweep: Sweep, along: str, by: str) -> None:
    """Loss along one of params and tokens, with a colour for each value of the other."""
    ladder, held_out = sweep.ladder, sweep.held_out
    both = pd.concat([ladder, held_out])
    colours = _colours(both[by])
    for value, colour in colours.items():
        measured, unseen = ladder[ladder[by] == value], held_out[held_out[by] == value]
        axes.plot(measured[along], measured["loss"], "o", color=colour, zorder=3)
        axes.plot(unseen[along], unseen["loss"], color=colour, **HELD_OUT)
        if sweep.forecaster:
            x = np.geomspace(both[along].min(), both[along].max(), 200)
            y = sweep.forecaster.law.loss(**{along: x, by: value})
            inside = (measured[along].min() <= x) & (x <= measured[along].max())
            axes.plot(x, y, "--", color=colour, linewidth=1)
            axes.plot(x[inside], y[inside], color=colour)
    _log_axes(axes, along)
    _legend(axes, sweep, colours, "Tokens" if by == "tokens" else "Parameters")


def _compute(axes: Axes, sweep: Sweep) -> None:
    both = pd.concat([sweep.ladder, sweep.held_out])
    colours = _colours(both["params"])
    for _, curve in sweep.curves.groupby(["role", "rung", "branch"]):
        if colour := colours.get(curve["params"].iloc[0]):
            flops = curve["flops"].astype(float)
            axes.plot(flops, curve["loss"], color=colour, linewidth=0.6, alpha=0.45)
    for point in both.to_dict("records"):
        style = HELD_OUT if point["role"] == "held_out" else {"marker": "o", "zorder": 3}
        axes.plot(point["flops"], point["loss"], color=colours[point["params"]], **style)

    best = frontier(sweep.ladder)
    extra = axes.step(best["flops"], best["loss"], where="post", color=GREY, label="Frontier")
    if len(best) > 2:
        law = fit_power_law(best["flops"], best["loss"])
        x = np.array([best["flops"].min(), best["flops"].max(), both["flops"].max()])
        label = f"$L \\propto C^{{-{law.exponent:.3f}}}$"
        extra += axes.plot(x[:2], law.loss(x[:2]), color=ACCENT, label=label)
        axes.plot(x[1:], law.loss(x[1:]), "--", color=ACCENT)
    _log_axes(axes, "flops")
    axes.set_ylabel("Loss (nats per token)")
    axes.set_xlim(both["flops"].min() / 3, both["flops"].max() * 1.5)
    axes.set_ylim(both["loss"].min() * 0.92, both["loss"].max() * 1.15)
    _legend(axes, sweep, colours, "Parameters", *extra)


def _forecast(axes: Axes, sweep: Sweep) -> None:
    table, x = sweep.forecasts, np.arange(len(sweep.forecasts))
    errors = [table["loss"] - table["low"], table["high"] - table["loss"]]
    label = "Forecast, with its\n90% interval"
    bars = axes.errorbar(x, table["loss"], errors, fmt="_", ms=14, color=ACCENT, label=label)
    marks = axes.plot(x, table["measured"], color=INK, label="Measured", **HELD_OUT)
    marks += axes.plot(x - 0.15, table["naive"], "x", color=GREY, label="Naive extrapolation")
    for place, point in enumerate(table.to_dict("records")):
        if pd.notna(point["error"]):
            at = (place, point["loss"])
            text = f"{point['error']:+.1%}".replace("-", "−")
            axes.annotate(text, at, (10, 0), textcoords="offset points", va="center", color=ACCENT)
    names = table["params"].map(format_count) + "\n" + table["tokens"].map(format_count)
    axes.set_xticks(x, names)
    axes.set(xlabel="Held-out point: parameters, and tokens", xlim=(-0.5, len(x) - 0.3))
    axes.set_ylabel("Validation loss (nats per token)")
    axes.grid(False, axis="x")
    axes.legend(handles=[bars, *marks], **BESIDE)


def _colours(values: pd.Series) -> dict[Any, Any]:
    """Light to dark as the value grows, on a scale that the colour-blind can read."""
    levels = sorted(values.unique())
    shades = matplotlib.colormaps["viridis"](np.linspace(0.88, 0, len(levels)))
    return dict(zip(levels, map(tuple, shades), strict=True))


def _log_axes(axes: Axes, column: str) -> None:
    axes.set(xscale="log", yscale="log", xlabel=LABELS[column])
    axes.set_ylabel("Validation loss (nats per token)")
    if column != "flops":
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 500 else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: format_count(x)))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_formatter(NullFormatter())


def _legend(axes: Axes, sweep: Sweep, colours: dict[Any, Any], title: str, *extra: Line2D) -> None:
    handles = [
        Line2D([], [], marker="o", linestyle="", color=colour, label=format_count(value))
        for value, colour in list(colours.items())[:: 1 + len(colours) // 15]
    ]
    if len(sweep.held_out):
        handles.append(Line2D([], [], color=INK, label="Held out", **HELD_OUT))
    axes.legend(handles=[*handles, *extra], title=title, **BESIDE)
