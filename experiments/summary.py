"""A plan and a finished sweep, in a few lines of plain text."""

from pathlib import Path

import pandas as pd

from analysis.counts import format_bytes, format_count, format_duration, format_flops
from analysis.design import levels
from analysis.sweep import Sweep
from experiments.console import columns
from experiments.text import describe_corpus
from experiments.work import Plan
from lab.train.costs import state_bytes
from lab.train.unit import Unit


def describe_plan(plan: Plan) -> str:
    def name(unit: Unit) -> str:
        return f"{unit.variant} " * (len(plan.chosen) > 1) + unit.rung

    points = [["rung", "role", "params", "tokens", "flops", "steps", "passes", "state"]]
    for point in plan.points:
        costs = f"{point.params:,}", f"{point.tokens:,}", format_flops(point.flops)
        seed = f", seed {point.unit.seed}" * (plan.spec.seeds > 1)
        result, work = point.result, (f"{point.steps:,}", f"{point.passes:,.2f}")
        state = "to train" if result is None else "done" if result.status == "ok" else result.status
        points.append([name(point.unit) + seed, point.role, *costs, *work, state])

    layout = "data×fsdp×tensor"
    rungs = [["rung", "heads", "batch", "rate", layout, "micro-batch", "state", "memory", "time"]]
    for unit in (unit for unit in plan.ladder + plan.held_out if unit.seed == plan.spec.train.seed):
        recipe, placed = unit.recipe, unit.placement
        settings = str(unit.config.heads), str(recipe.batch_size), f"{recipe.learning_rate:g}"
        way = str(placed.layout), f"{placed.micro_batch}{', remat' * placed.remat}"
        memory = map(format_bytes, (state_bytes(unit.config, placed.layout), placed.memory))
        time = format_duration(unit.seconds(unit.steps_left()))
        rungs.append([name(unit), *settings, *way, *memory, time])

    left = sum(6 * unit.config.params * unit.tokens(unit.steps_left()) for unit in plan.units)
    trials = f" after {len(plan.candidates)} trials" * bool(plan.tuning)
    kept, most = map(format_bytes, plan.disk_bytes)
    return "\n\n".join(
        [
            describe_corpus(plan.spec.data, plan.corpus),
            columns(points),
            f"On {plan.machine}, in {plan.units[0].precision}. State and memory are per device, "
            f"of {format_bytes(plan.machine.memory)}:\n{columns(rungs)}",
            f"{len(plan.points)} points{trials}, with {format_flops(left)} FLOPs left to train.\n"
            f"Time: about {format_duration(plan.seconds)}.\n"
            f"Disk: {kept} of checkpoints at the end, and at most {most} on the way.",
        ]
    )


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
