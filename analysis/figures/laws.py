"""The figures of any table."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from analysis import design
from analysis.allocation import best_size
from analysis.counts import format_flops
from analysis.figures.style import (
    ACCENT,
    BESIDE,
    BLUE,
    GREEN,
    GREY,
    HELD_OUT,
    INK,
    MEASURED,
    Picture,
    dot_size,
    footnote,
    log_axis,
    picture,
    shades,
)
from analysis.study import Study

NAMES = ("power_laws", "isoflop", "contours", "optimal", "residuals", "backtest")
POWER_LAWS = {"params": "params", "tokens": "tokens", "flops": "compute"}


def draw(study: Study) -> Iterator[Picture]:
    """Every figure that the table has the runs for."""
    yield picture("power_laws", _power_laws, study, wide=True)
    if study.isoflop_curves:
        yield picture("isoflop", _isoflop, study)
    if len(study.fit.law.inputs) > 1:
        yield picture("contours", _contours, study)
    if study.allocations:
        yield picture("optimal", _optimal, study, wide=True)
    yield picture("residuals", _residuals, study, wide=True)
    if len(study.backtest):
        yield picture("backtest", _backtest, study, wide=True)


def _power_laws(figure: Figure, study: Study) -> str:
    runs, panels = study.table.runs, figure.subplots(1, 3, sharey=True)
    size = dot_size(len(runs))
    for axes, (column, name) in zip(panels, POWER_LAWS.items(), strict=True):
        best = design.frontier(runs, column)
        axes.plot(runs[column], runs["loss"], color="#c4c7ce", ms=size, mew=0, **MEASURED)
        axes.plot(best[column], best["loss"], color=INK, ms=max(size, 3), mew=0, **MEASURED)
        x = np.geomspace(best[column].min(), best[column].max(), 100)
        for law, colour in ((name, BLUE), (f"{name}-floor", ACCENT)):
            if fit := study.fits.get(law):
                label = str(fit).partition("= ")[2].replace("^", "$^{") + "}$"
                axes.plot(x, fit.loss({column: x}), color=colour, label=label, zorder=4)
                axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
        log_axis(axes.xaxis, column)
    log_axis(panels[0].yaxis, "loss")
    return (
        "Power laws in parameters, tokens and compute, without a floor (blue) and with one "
        "(orange). Each is fitted to the dark runs: those that no run to their left beats."
    )


def _isoflop(figure: Figure, study: Study) -> str:
    axes, curves = figure.add_subplot(), study.isoflop_curves
    colours, handles = shades(curve.flops for curve in curves), []
    for flops, runs, curve, best in curves:
        axes.plot(runs["params"], runs["loss"], color=colours[flops], ms=3.5, **MEASURED)
        label = format_flops(flops)
        handles += axes.plot(curve["params"], curve["loss"], color=colours[flops], label=label)
        if best is not None:
            axes.plot(best["params"], best["loss"], "*", color=ACCENT, ms=9, zorder=4)
    log_axis(axes.xaxis, "params")
    log_axis(axes.yaxis, "loss")
    star = Line2D([], [], marker="*", linestyle="", color=ACCENT, ms=9, label="Minimum")
    axes.legend(handles=[*handles[:: 1 + len(handles) // 15], star], title="FLOPs", **BESIDE)
    return (
        "IsoFLOP curves: loss against size, at each budget that several runs share. The lines "
        "interpolate the runs, and come from no law."
    )


def _contours(figure: Figure, study: Study) -> str:
    axes, fit, runs = figure.add_subplot(), study.fit, study.fit.runs
    least, most = runs["flops"].min(), runs["flops"].max()
    flops = np.geomspace(least / 2, 30 * most, 120)
    sizes = np.geomspace(runs["params"].min() / 2, runs["params"].max() * 8, 120)[:, None]
    losses = fit.loss({"params": sizes, "tokens": flops / (6 * sizes)})
    levels = np.geomspace(losses.min(), runs["loss"].max(), 11)[1:]
    lines = axes.contour(flops, sizes[:, 0], losses, np.unique(levels.round(2)), colors=GREY)
    lines.set_linewidth(0.7)

    best, inside = best_size(fit.loss, flops), (least <= flops) & (flops <= most)
    axes.plot(flops, best, "--", color=ACCENT)
    axes.plot(flops[inside], best[inside], color=ACCENT, label="Best size")
    area = dot_size(len(runs)) ** 2 + 4
    dots = axes.scatter(runs["flops"], runs["params"], area, runs["loss"], linewidths=0, zorder=3)
    figure.colorbar(dots, label="Measured loss (nats per token)")
    axes.set(xlim=flops[[0, -1]], ylim=sizes[[0, -1], 0])
    axes.grid(False)
    log_axis(axes.xaxis, "flops")
    log_axis(axes.yaxis, "params")
    axes.clabel(lines, fontsize=7.5, fmt="%g")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
    footnote(figure, f"Lines are the {fit.law.name} law.")
    return f"Contours of loss by the {fit.law.name} law, with its best size for each budget."


def _optimal(figure: Figure, study: Study) -> str:
    panels, budgets = figure.subplots(1, 2), study.budgets
    looks = {"envelope": (".", GREEN), "isoflop": ("*", INK), "parametric": ("-", BLUE)}
    for axes, column in zip(panels, ("params", "tokens"), strict=True):
        for name, found in study.allocations.items():
            exponent = found.exponent if column == "params" else 1 - found.exponent
            label = f"{found.method[0].upper()}{found.method[1:]}: C$^{{{exponent:.2f}}}$"
            mark, colour = looks[name]
            axes.plot(found.points["flops"], found.points[column], mark, color=colour, label=label)
        if len(budgets):
            flops, inside = budgets["flops"], budgets["flops"] <= study.table.runs["flops"].max()
            band = budgets[f"{column}_low"], budgets[f"{column}_high"]
            axes.fill_between(flops, *band, color=ACCENT, alpha=0.15, linewidth=0)
            axes.plot(flops, budgets[column], "--", color=ACCENT)
            label = "The forecast, with its 90% interval"
            axes.plot(flops[inside], budgets[column][inside], color=ACCENT, label=label)
        log_axis(axes.xaxis, "flops")
        log_axis(axes.yaxis, column)
        axes.legend(loc="upper left")
    if study.forecaster:
        footnote(figure, f"The forecast is {study.forecaster}.")
    return "The best size and tokens for a budget, by each method that the table allows."


def _residuals(figure: Figure, study: Study) -> str:
    runs, panels = study.residuals, figure.subplots(1, 3, sharey=True)
    for axes, column in zip(panels, POWER_LAWS, strict=True):
        axes.axhline(0, color=GREY, linewidth=0.8)
        errors, size = np.expm1(runs["residual"]), dot_size(len(runs))
        axes.plot(runs[column], errors, color=BLUE, ms=size, mew=0, **MEASURED)
        log_axis(axes.xaxis, column)
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_ylabel(f"Error of the {study.fit.law.name} law")
    return (
        f"Residuals of the {study.fit.law.name} law. A trend in a panel is something that the law "
        "does not describe."
    )


def _backtest(figure: Figure, study: Study) -> str:
    test, runs, (left, right) = study.backtest, study.table.runs, figure.subplots(1, 2)
    seen, size = runs[runs["flops"] <= test["fitted_flops"].iloc[0]], dot_size(len(runs))
    left.plot(seen["flops"], seen["loss"], color=GREY, ms=size, mew=0, label="Fitted", **MEASURED)
    left.plot(test["flops"], test["measured"], color=INK, ms=size, label="Left out", **HELD_OUT)
    left.plot(test["flops"], test["loss"], "_", color=ACCENT, ms=8, label="Forecast", zorder=4)
    log_axis(left.yaxis, "loss")

    # Runs of one budget would hide each other, so they stand in order instead.
    test = test.sort_values(["flops", "params"])
    places = np.arange(1, len(test) + 1)
    low, high = (test[end].to_numpy() / test["loss"].to_numpy() - 1 for end in ("low", "high"))
    edges, label = np.arange(len(test) + 1) + 0.5, "90% interval"
    right.stairs(high, edges, baseline=low, fill=True, color=ACCENT, alpha=0.2, lw=0, label=label)
    right.axhline(0, color=ACCENT, linewidth=0.8)
    errors, size = test["measured"] / test["loss"] - 1, dot_size(len(test))
    right.plot(places, errors, color=INK, ms=size, label="Measured", **HELD_OUT)
    right.yaxis.set_major_formatter(PercentFormatter(1))
    right.locator_params("x", integer=True)
    right.set(xlabel="Left-out runs, by rising compute", ylabel="Measured loss over forecast")
    right.use_sticky_edges = False
    log_axis(left.xaxis, "flops")
    for axes in (left, right):
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, ncols=3)
    footnote(figure, f"The forecast is {study.forecaster}.")
    return "The largest runs, forecast from the smaller ones alone."
