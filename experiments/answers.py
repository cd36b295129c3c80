"""A sweep, a fit, a forecast and a comparison of shots, in a few lines of plain text."""

import math
from pathlib import Path

import pandas as pd

from analysis.counts import format_count, format_flops
from analysis.design import levels
from analysis.gains import Comparison
from analysis.sheet import LEAST_COUNT
from analysis.study import Study
from analysis.sweep import Sweep
from experiments.console import columns

MOST_TASKS_SHOWN = 12


def describe_study(study: Study) -> str:
    fit, errors = study.fit, study.residuals["residual"].abs()
    rows = [["constant", "value", "95% interval"]]
    for name, value in study.parameters.items():
        interval = "{:.4g} to {:.4g}".format(*study.intervals[name])
        rows.append([name, f"{value:.4g}", "fixed" if name in fit.problem.fixed else interval])
    parts = [
        f"The {fit.law.name} law, on {len(fit.runs):,} runs: {fit}\n{columns(rows)}\n"
        f"Objective {study.objective:.7g}. The median residual is {errors.median():.2%}, and the "
        f"largest {errors.max():.2%}."
    ]
    if study.allocations:
        rows = [["by", "params", "tokens", "95% interval"]]
        for method, _, a, ends in study.allocations.values():
            interval = "{:.3f} to {:.3f}".format(*ends) if ends else ""
            rows.append([method, f"C^{a:.3f}", f"C^{1 - a:.3f}", interval])
        parts.append(f"The best split of a budget of C FLOPs grows as:\n{columns(rows)}")
    if len(test := study.backtest):
        parts.append(
            f"Backtest of the forecast, which is {study.forecaster}:\nfrom runs of up to "
            f"{format_flops(test['fitted_flops'].iloc[0])} FLOPs, the {len(test):,} larger ones "
            f"are off by {test['error'].abs().mean():.2%} on average, and {test['inside'].sum():,} "
            "are inside their 90% intervals."
        )
    return "\n\n".join([*parts, *study.caveats])


def describe_forecast(answer: pd.DataFrame) -> str:
    rows = [["params", "tokens", "flops", "loss", "90% interval"]]
    ranges = []
    for run in answer.to_dict("records"):
        sizes = format_count(run["params"]), format_count(run["tokens"]), format_flops(run["flops"])
        rows.append([*sizes, f"{run['loss']:.4f}", f"{run['low']:.3f} to {run['high']:.3f}"])
        if any(run.get(end, math.inf) < LEAST_COUNT for end in ("params_low", "tokens_low")):
            ranges.append("The table cannot bound the best size. Add sizes and budgets to it.")
        elif pd.notna(run.get("params_low")):
            ends = (
                run[f"{name}_{end}"] for name in ("params", "tokens") for end in ("low", "high")
            )
            ranges.append(
                "The best size is {} to {} parameters, on {} to {} tokens (90% intervals).".format(
                    *map(format_count, ends)
                )
            )
    return "\n".join([columns(rows), *ranges, f"This is {answer['method'].iloc[0]}."])


def describe_shots(comparison: Comparison) -> str:
    means, count = comparison.means(), len(comparison.tasks)
    subject = f"the mean of {count} tasks" if count > 1 else comparison.tasks[0]
    parts = [f"{comparison.family or 'Scores'}: {comparison.metric} in %, on {subject}"]
    rows = [[format_count(n), *(f"{100 * x:.1f}" for x in means.loc[n])] for n in means.index]
    parts.append(columns([["params", *(f"{setting}-shot" for setting in means)], *rows]))
    if 1 < len(gains := comparison.task_gains) <= MOST_TASKS_SHOWN:
        rows = [[task, *(f"{100 * x:+.1f}" for x in gains.loc[task])] for task in gains.index]
        parts.append(columns([["gain", *map(format_count, gains.columns.to_numpy())], *rows]))
    if len(tuned := comparison.finetuned.reset_index()):
        rows = [
            [format_count(n), f"{k:g}", f"{100 * a:.1f}", f"{100 * b:.1f}"]
            for n, k, a, b in tuned.to_numpy()
        ]
        parts.append(columns([["params", "examples", "in the prompt", "trained on"], *rows]))
    verdict = f"Does the gain from examples grow with size? {comparison.trend()}"
    return "\n\n".join([*parts, verdict, *comparison.notes])


def describe_sweep(sweep: Sweep, out: Path) -> str:
    variants = sweep.runs.groupby("variant", sort=False)
    parts = (
        [_trials(rows) for _, rows in sweep.tuning.groupby("variant", sort=False)]
        if len(sweep.tuning)
        else []
    )
    parts += [f"{name}. " * (len(variants) > 1) + _losses(runs) for name, runs in variants]
    if sweep.study:
        parts.append(f"The {sweep.study.fit.law.name} law: {sweep.study.fit}")
    if len(sweep.forecasts):
        rows = [["rung", "tokens", "forecast", "90% interval", "measured", "error", "naive error"]]
        for p in sweep.forecasts.to_dict("records"):
            forecast = _loss(p["loss"]), f"{p['low']:.3f} to {p['high']:.3f}"
            errors = ("" if pd.isna(p[k]) else f"{p[k]:+.2%}" for k in ("error", "naive_error"))
            tokens = format_count(p["tokens"])
            rung = f"{p['variant']} " * (len(variants) > 1) + p["rung"]
            rows.append([rung, tokens, *forecast, _loss(p["measured"]), *errors])
        method = sweep.forecasts["method"].iloc[-1]
        parts.append(f"Forecast before these points trained, by {method}:\n{columns(rows)}")
    verdicts = map(str, sweep.contest.verdicts) if sweep.contest else ()
    return "\n\n".join([*parts, *sweep.notes, *verdicts, f"Report: {out / 'report.html'}"])


def _trials(trials: pd.DataFrame) -> str:
    points = trials["rung"] + " at " + trials["tokens"].map(format_count)
    rows = [["trial", *points.unique(), ""]]
    for name, trial in trials.groupby("trial", sort=False):
        excesses = ("diverged" if pd.isna(x) else f"{x:+.2%}" for x in trial["excess"])
        rows.append([str(name), *excesses, "chosen" * bool(trial["chosen"].iloc[0])])
    return f"{trials['variant'].iloc[0]}. Loss on the tuning text, over the best:\n{columns(rows)}"


def _losses(runs: pd.DataFrame) -> str:
    """A row for each rung, and a column for each budget, in whichever unit has the fewest."""
    units = {
        "training tokens": (runs["tokens"], format_count),
        "tokens per parameter": (runs["tokens"] / runs["params"], format_count),
        "FLOPs": (runs["flops"], format_flops),
    }
    unit = min(units, key=lambda name: len(set(levels(units[name][0]))))
    values, show = units[unit]
    runs = runs.assign(budget=values.groupby(levels(values)).transform("max"))
    budgets = sorted(set(runs["budget"]))
    rows = [["rung", "params", *map(show, budgets), ""]]
    for (rung, role), points in runs.groupby(["rung", "role"], sort=False):
        losses = points.groupby("budget")["loss"].agg(lambda group: " ".join(map(_loss, group)))
        cells = (losses.get(budget, "") for budget in budgets)
        mark = "held out" if role == "held_out" else ""
        rows.append([str(rung), format_count(points["params"].iloc[0]), *cells, mark])
    return f"Validation loss in nats per token, by {unit}:\n{columns(rows)}"


def _loss(loss: float) -> str:
    return "diverged" if pd.isna(loss) else f"{loss:.4f}"
