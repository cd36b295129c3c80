"""A fit, a forecast and a comparison of shots, in a few lines of plain text."""

import pandas as pd

from analysis.counts import format_count, format_flops
from analysis.gains import Comparison
from analysis.study import Study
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
        if pd.notna(run.get("params_low")):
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
