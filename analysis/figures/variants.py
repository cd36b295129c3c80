"""The figures that set variants, settings, shapes or passes side by side."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from analysis import design
from analysis.counts import format_count
from analysis.figures.style import (
    ACCENT,
    BESIDE,
    BLUE,
    COLOURS,
    GREY,
    LABELS,
    MEASURED,
    Picture,
    log_axis,
    picture,
    plain,
    shades,
)
from analysis.frontiers import Frontier
from analysis.sweep import Sweep
from analysis.verdicts import Contest

NAMES = ("variants", "tuning", "shape", "passes")
SAME_SIZE = 1.1


def draw(sweep: Sweep) -> Iterator[Picture]:
    if sweep.contest:
        yield of_contest(sweep.contest)
    if len(sweep.tuning):
        yield picture("tuning", _tuning, sweep, wide=True)
    if len(_one_size(sweep)):
        yield picture("shape", _shape, sweep, wide=True)
    if sweep.about["one_law"]:
        yield picture("passes", _passes, sweep, wide=True)


def of_contest(contest: Contest) -> Picture:
    return picture("variants", _variants, contest, wide=True)


def _variants(figure: Figure, contest: Contest) -> str:
    left, right = figure.subplots(1, 2, sharex=True)
    colours = dict(zip(contest.variants, cycle(COLOURS)))
    for variant, colour in colours.items():
        left.plot(variant.runs["cost"], variant.runs["loss"], ".", color=colour, alpha=0.45)
        left.plot([], color=colour, label=plain(variant.name))
        if len(variant.runs) and (frontier := Frontier.of(variant.runs)):
            losses = np.linspace(*frontier.losses)
            left.plot(np.exp(frontier.log_cost(losses)), losses, color=colour)
    for name, loss in contest.marks.items():
        left.axhline(loss, linestyle=":", color=GREY, label=plain(name))
    for verdict in (verdict for verdict in contest.verdicts if len(verdict.path)):
        path, colour = verdict.path, colours[verdict.variant]
        right.plot(
            path["cost"], path["value"], color=colour, marker="o", markevery=[len(path) // 2]
        )
        right.fill_between(path["cost"], path["low"], path["high"], color=colour, alpha=0.2, lw=0)
    right.axhline(1, color=COLOURS[0], linewidth=1)
    right.set(yscale="log", ylabel="Compute multiplier")
    low, high = right.get_ylim()
    right.set_ylim(np.clip(low, 0.01, 0.8), np.clip(high, 1.25, 100))
    right.yaxis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if high / low > 4 else (1, 1.5, 2, 3, 5, 7))
    )
    right.yaxis.set_major_formatter("{x:g}")
    right.yaxis.set_minor_formatter(NullFormatter())
    for axes in (left, right):
        log_axis(axes.xaxis, "flops")
        axes.set_xlabel(
            "Compute (FLOPs)" if contest.verdicts[0].cost == "flops" else "Device seconds"
        )
    log_axis(left.yaxis, "loss")
    left.set_ylabel(f"Loss ({contest.unit})")
    figure.legend(loc="outside right upper")
    return (
        "Left: every run, and the curve through each variant's frontier. Right: how many times "
        "more compute the baseline needs for the same loss, with its 90% interval. A dot marks "
        "the verdict."
    )


def _tuning(figure: Figure, sweep: Sweep) -> str:
    variants = sweep.tuning.groupby("variant", sort=False)
    across = min(len(variants), 3)
    down = -(-len(variants) // across)
    figure.set_figheight(3.6 * down)
    for place, (name, rows) in enumerate(variants):
        axes, trials = figure.add_subplot(down, across, place + 1), list(rows["trial"].unique())
        colours = shades(zip(rows["params"], rows["tokens"], strict=True))
        for point, colour in colours.items():
            line = rows[(rows["params"] == point[0]) & (rows["tokens"] == point[1])]
            label = " at ".join(map(format_count, point))
            axes.plot(range(len(trials)), 100 * line["excess"], "o-", color=colour, label=label)
        axes.axvline(trials.index(rows[rows["chosen"]]["trial"].iloc[0]), color=GREY, linestyle=":")
        pairs = [[word.partition("=") for word in trial.split()] for trial in trials]
        values = [plain(", ".join(pair[2] for pair in trial)) for trial in pairs]
        axes.set_xticks(range(len(trials)), values, rotation=90 * (len(trials) > 6))
        axes.set(title=plain(str(name)), xlabel=plain(", ".join(pair[0] for pair in pairs[0])))
        axes.set_ylabel("Loss over the best (%)" * (place % across == 0))
        axes.set_ylim(-0.2, min(axes.get_ylim()[1], 10))
        axes.legend(fontsize=7)
    return "Each trial's loss on the tuning text, at each point. The dotted line is the one chosen."


def _one_size(sweep: Sweep) -> pd.DataFrame:
    """The rungs of one size and budget that have the most depths, if they have three."""
    ladder = sweep.ladder[sweep.ladder["depth"] > 0]
    ladder = ladder[ladder["tokens"] == ladder["tokens"].max()]
    groups = [ladder[ladder["params"].between(n, SAME_SIZE * n)] for n in ladder["params"]]
    best = max(groups, key=lambda group: group["depth"].nunique(), default=ladder)
    return best if best["depth"].nunique() >= design.MIN_LEVELS else best[:0]


def _shape(figure: Figure, sweep: Sweep) -> str:
    left, right = figure.subplots(1, 2, sharey=True)
    fixed = _one_size(sweep)
    others = sweep.ladder[sweep.ladder["tokens"] == fixed["tokens"].max()].drop(fixed.index)
    left.plot(fixed["width"] / fixed["depth"], fixed["loss"], color=ACCENT, **MEASURED)
    left.set(
        xscale="log", xlabel=f"Width / depth, at {format_count(fixed['params'].mean())} parameters"
    )
    left.xaxis.set_major_formatter("{x:g}")
    left.xaxis.set_minor_formatter(NullFormatter())
    left.set_ylabel(LABELS["loss"])
    right.plot(fixed["params"], fixed["loss"], color=ACCENT, **MEASURED)
    right.plot(others["params"], others["loss"], color=BLUE, **MEASURED)
    for axes, rows in ((left, fixed), (right, others)):
        for rung, x in rows.groupby("rung")[["width", "depth", "params", "loss"]].mean().iterrows():
            at = (x["width"] / x["depth"] if axes is left else x["params"]), x["loss"]
            axes.annotate(str(rung), at, (0, 7), textcoords="offset points", ha="center", size=8)
    left.margins(0.1)
    log_axis(right.xaxis, "params")
    return "Shape at a fixed size, beside size, on one scale of loss. Labels are width x depth."


def _passes(figure: Figure, sweep: Sweep) -> str:
    runs = sweep.runs[sweep.runs["status"] == "ok"]
    runs = runs.assign(text=runs.groupby("variant")["unique_tokens"].transform("max"))
    sizes, colours = sorted(set(runs["params"]))[-3:], shades(runs["text"])
    panels = figure.subplots(1, len(sizes), sharey=True, squeeze=False)[0]
    for axes, params in zip(panels, sizes, strict=True):
        for text, colour in colours.items():
            rows = runs[(runs["params"] == params) & (runs["text"] == text)]
            axes.plot(
                rows["tokens"], rows["loss"], color=colour, label=format_count(text), **MEASURED
            )
            if sweep.study:
                tokens = np.geomspace(runs["tokens"].min(), runs["tokens"].max())
                where = {"params": params, "tokens": tokens, "unique_tokens": tokens.clip(max=text)}
                axes.plot(tokens, sweep.study.fit.loss(where), color=colour)
        axes.set_title(f"{format_count(params)} parameters", size=10)
        log_axis(axes.xaxis, "tokens")
    panels[0].set_ylabel(LABELS["loss"])
    panels[-1].legend(title="Unique tokens", **BESIDE)
    return "Loss as the same text is repeated. Lines are the repeated-data law, which cannot rise."
