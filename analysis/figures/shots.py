"""The figures of a comparison of shots."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analysis.counts import format_count
from analysis.figures.style import (
    ACCENT,
    BESIDE,
    BLUE,
    GREEN,
    GREY,
    INK,
    Picture,
    log_axis,
    picture,
    plain,
    shades,
)
from analysis.gains import CONTROL, Comparison

COLOURS = {"zero": BLUE, "one": GREEN, "few": ACCENT}
ACCURACY = "Accuracy (%)"
MOST_PANELS, ACROSS = 9, 3


def draw(comparison: Comparison, prefix: str) -> Iterator[Picture]:
    few_tasks = len(comparison.tasks) <= MOST_PANELS
    plots = {
        "size": (_size, len(comparison.means().columns) > 0, False),
        "tasks": (_tasks, few_tasks, True),
        "examples": (_examples, True, True) if few_tasks else (_mean_examples, True, False),
        "gains": (_gains, len(comparison.gains) > 0, False),
        "finetuned": (_finetuned, len(comparison.finetuned) > 0, False),
        "smooth": (_smooth, len(_logprobs(comparison)) > 0, True),
        "training": (
            _training,
            few_tasks and len(comparison.history) > len(comparison.scores),
            True,
        ),
    }
    for name, (plot, wanted, wide) in plots.items():
        if wanted:
            yield picture(f"{prefix}-{name}", plot, comparison, wide)


def _size(figure: Figure, comparison: Comparison) -> str:
    axes, count = figure.add_subplot(), len(comparison.tasks)
    for setting, means in comparison.means().items():
        axes.plot(100 * means, "o-", color=COLOURS[str(setting)], label=f"{setting}-shot")
    if comparison.suspect:
        for setting, means in comparison.means(comparison.unsuspected).items():
            axes.plot(100 * means, ":", color=COLOURS[str(setting)])
        axes.plot([], ":", color=INK, label=plain(f"without {', '.join(comparison.suspect)}"))
    log_axis(axes.xaxis, "params")
    axes.set_ylabel(ACCURACY)
    axes.legend(**BESIDE)
    subject = f"The mean of {count} tasks" if count > 1 else "Accuracy"
    return f"{subject} against size. Few-shot is the most examples that a task was given."


def _tasks(figure: Figure, comparison: Comparison) -> str:
    for axes, rows in _panels(figure, comparison, comparison.accuracy):
        for setting, colour in COLOURS.items():
            if len(chosen := rows[rows["setting"] == setting]):
                _line(axes, chosen, "params", color=colour, label=f"{setting}-shot")
        log_axis(axes.xaxis, "params")
    _legend(figure)
    return "Each task against size. Lines are means, and a dot is one run."


def _examples(figure: Figure, comparison: Comparison) -> str:
    scores, colours = comparison.scores, shades(comparison.accuracy["params"])
    largest = scores[(scores["metric"] == comparison.metric) & (scores["params"] == max(colours))]
    for axes, rows in _panels(figure, comparison, comparison.accuracy):
        for params, size in rows.groupby("params"):
            _line(
                axes, size, "shots", color=colours[params], label=format_count(float(str(params)))
            )
        if len(best := rows.groupby("shots")["best"].mean().dropna()):
            axes.plot(100 * best, "--", color=INK, label="best possible")
        if len(control := largest[largest["task"] == rows["task"].iloc[0] + CONTROL]):
            _line(axes, control, "shots", color=ACCENT, label="control, largest size")
        axes.set_xlabel("Examples in the prompt")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _legend(figure)
    control = " A control's examples have random labels." * any(
        scores["task"].str.endswith(CONTROL)
    )
    return f"Accuracy against the number of examples, for each size.{control}"


def _mean_examples(figure: Figure, comparison: Comparison) -> str:
    axes, means = figure.add_subplot(), comparison.means()
    for params, colour in shades(means.index).items():
        values = 100 * means.loc[params].to_numpy()
        axes.plot(means.columns, values, "o-", color=colour, label=format_count(params))
    axes.set(xlabel="Examples in the prompt", ylabel=ACCURACY)
    axes.legend(title="Parameters", **BESIDE)
    return "The mean over tasks against the number of examples, for each size."


def _gains(figure: Figure, comparison: Comparison) -> str:
    gains = comparison.task_gains
    gains = 100 * gains.sort_values(gains.columns[-1])
    figure.set_figheight(max(3.0, 1 + 0.19 * len(gains)))
    axes, places = figure.add_subplot(), np.arange(len(gains))
    for params, colour in shades(gains.columns).items():
        axes.plot(gains[params], places, "o", color=colour, label=format_count(params))
    axes.axvline(0, color=GREY, linewidth=1, zorder=1)
    axes.set_yticks(places, map(plain, gains.index), size=8.5)
    axes.set(xlabel="Gain from examples (points of accuracy)", ylim=(-0.7, len(gains) - 0.3))
    axes.legend(title="Parameters", **BESIDE)
    return "The gain on each task: accuracy with the most examples, less that with none."


def _finetuned(figure: Figure, comparison: Comparison) -> str:
    axes, table = figure.add_subplot(), 100 * comparison.finetuned
    if "zero" in (means := comparison.means()):
        axes.plot(100 * means["zero"], ".-", color=GREY, label="no examples")
    for shots, colour in zip(table.index.unique("shots"), cycle(COLOURS.values())):
        rows = table.xs(shots, level="shots")
        axes.plot(rows["prompted"], "o-", color=colour, label=f"{shots:g} in the prompt")
        axes.plot(rows["finetuned"], "s--", color=colour, label=f"{shots:g} trained on")
    log_axis(axes.xaxis, "params")
    axes.set_ylabel(ACCURACY)
    axes.legend(**BESIDE)
    return "Fine-tuning on some examples, beside prompting with the very same ones."


def _smooth(figure: Figure, comparison: Comparison) -> str:
    left, right = figure.subplots(1, 2)
    both = _logprobs(comparison)
    for task in both["task"].unique()[:MOST_PANELS]:
        means = both[both["task"] == task].groupby("params")[["value", "logprob"]].mean()
        left.plot(100 * means["value"], "o-", label=plain(task))
        right.plot(means["logprob"], "o-")
    for axes, label in [(left, ACCURACY), (right, "Log-probability of the right answer")]:
        log_axis(axes.xaxis, "params")
        axes.set_ylabel(label)
    _legend(figure)
    return (
        "The same answers, with the most examples, by two measures. Accuracy can jump where the "
        "probability of the right answer rises smoothly (Schaeffer et al. 2023)."
    )


def _training(figure: Figure, comparison: Comparison) -> str:
    history, colours = comparison.history, shades(comparison.history["params"])
    asked = comparison.accuracy.query("most")[["task", "shots", "metric"]].drop_duplicates()
    for axes, rows in _panels(figure, comparison, history.merge(asked)):
        for params, colour in colours.items():
            for _, run in rows[rows["params"] == params].sort_values("tokens").groupby("seed"):
                label = format_count(params)
                axes.plot(run["tokens"], 100 * run["value"], ".-", color=colour, label=label)
        log_axis(axes.xaxis, "tokens")
    _legend(figure)
    return (
        "Accuracy with the most examples as training goes on, with a line for each size and seed. "
        "Where a line still climbs, a threshold in size may be only one in steps."
    )


def _logprobs(comparison: Comparison) -> pd.DataFrame:
    """The accuracies that have a log-probability, or a perplexity, beside them."""
    scores, key = comparison.scores, ["model", "seed", "params", "task", "shots"]
    given = scores[scores["metric"] == "logprob"]
    rows = given if len(given) else scores[(scores["metric"] == "ppl") & (scores["value"] > 0)]
    smooth = rows[key].assign(logprob=rows["value"] if len(given) else -np.log(rows["value"]))
    return comparison.accuracy.query("most").merge(smooth)


def _panels(
    figure: Figure, comparison: Comparison, rows: pd.DataFrame
) -> Iterator[tuple[Axes, pd.DataFrame]]:
    """One for each task, with its rows."""
    count = len(comparison.tasks)
    across = 2 if count == 4 else min(ACROSS, count)
    down = -(-count // across)
    figure.set_figheight(0.9 + 2.6 * down)
    for place, task in enumerate(comparison.tasks):
        axes, chosen = figure.add_subplot(down, across, place + 1), rows[rows["task"] == task]
        axes.set_title(plain(task), size=10)
        axes.set_ylabel(ACCURACY * (place % across == 0))
        yield axes, chosen
        if pd.notna(chance := chosen["chance"].mean()):
            axes.axhline(100 * chance, linestyle=":", color=GREY, label="chance")
        top = max(axes.get_ylim()[1], 5)
        axes.set_ylim(-0.03 * top, top)


def _line(axes: Axes, rows: pd.DataFrame, along: str, label: str, color: Any) -> None:
    axes.plot(100 * rows.groupby(along)["value"].mean(), color=color, label=label)
    axes.plot(rows[along], 100 * rows["value"], ".", color=color)


def _legend(figure: Figure) -> None:
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    named = {label: line for label, line in lines.items() if not label.startswith("_child")}
    figure.legend(named.values(), named, loc="outside right upper")
