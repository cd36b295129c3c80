"""A plan and a finished sweep, in a few lines of plain text."""

from pathlib import Path

import pandas as pd

from analysis.counts import format_count, format_flops
from analysis.sweep import Sweep
from experiments.console import columns
from experiments.plan import Plan


def describe_plan(plan: Plan) -> str:
    rows = [["rung", "role", "params", "tokens", "flops", "steps", "passes", "devices", "state"]]
    for point in plan.points:
        unit, result = point.unit, point.result
        costs = f"{point.params:,}", f"{point.tokens:,}", format_flops(point.flops)
        work = f"{point.steps:,}", f"{point.passes:.2f}", str(unit.placement.layout.size)
        state = "to train" if result is None else "done" if result.status == "ok" else result.status
        rows.append([unit.rung, point.role, *costs, *work, state])
    units, corpus = [*plan.ladder, *plan.held_out], plan.corpus
    left = sum(6 * unit.config.params * unit.tokens(unit.steps_left()) for unit in units)
    return "\n".join(
        [
            f"{plan.spec.data.source}: {len(corpus.train) - 1:,} training and "
            f"{corpus.validation_tokens:,} validation tokens, of a vocabulary of "
            f"{corpus.tokenizer.vocab_size:,}.\n",
            columns(rows),
            f"\n{len(plan.points)} points in {units[0].precision}. With shared trunks, "
            f"{format_flops(left)} FLOPs are left to train.",
        ]
    )


def describe_sweep(sweep: Sweep, out: Path) -> str:
    budgets = sorted(sweep.runs["tokens"].unique())
    rows = [["rung", "params", *map(format_count, budgets), ""]]
    for (rung, role), runs in sweep.runs.groupby(["rung", "role"], sort=False):
        losses = dict(zip(runs["tokens"], map(_loss, runs["loss"]), strict=True))
        cells = (losses.get(tokens, "") for tokens in budgets)
        mark = "held out" if role == "held_out" else ""
        rows.append([str(rung), format_count(runs["params"].iloc[0]), *cells, mark])
    parts = [f"Validation loss in nats per token, by training tokens:\n{columns(rows)}"]

    if sweep.study:
        parts.append(f"The {sweep.study.fit.law.name} law: {sweep.study.fit}")
    if len(sweep.forecasts):
        rows = [["rung", "tokens", "forecast", "90% interval", "measured", "error", "naive error"]]
        for p in sweep.forecasts.to_dict("records"):
            forecast = _loss(p["loss"]), f"{p['low']:.3f} to {p['high']:.3f}"
            errors = ("" if pd.isna(p[k]) else f"{p[k]:+.2%}" for k in ("error", "naive_error"))
            tokens = format_count(p["tokens"])
            rows.append([p["rung"], tokens, *forecast, _loss(p["measured"]), *errors])
        method = sweep.forecasts["method"].iloc[-1]
        parts.append(f"Forecast before these points trained, by {method}:\n{columns(rows)}")
    return "\n\n".join([*parts, *sweep.notes, f"Report: {out / 'report.html'}"])


def _loss(loss: float) -> str:
    return "diverged" if pd.isna(loss) else f"{loss:.4f}"
