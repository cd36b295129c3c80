"""The files through which `analysis` learns what `lab` did, rebuilt from the units' results."""

import math
from collections import defaultdict
from typing import Any

from analysis.sweep import CURVE_COLUMNS
from experiments import isoflop
from experiments.folders import FORMAT
from experiments.sheets import write_csv
from experiments.spec import to_toml
from experiments.variants import dotted
from experiments.work import Plan, Point
from lab import files
from lab.data import ngrams
from lab.train import logs
from lab.train.unit import IMPORTED_CODE, Result

RUN_COLUMNS = (
    *("params", "tokens", "flops", "loss", "variant", "rung", "seed", "role", "status"),
    *("bits_per_byte", "perplexity", "checkpoint", "device_seconds", "flops_with_attention"),
    *("total_params", "non_embedding_params", "unique_tokens", "passes"),
    *("family", "width", "depth", "heads", "batch_size", "learning_rate", "steps", "precision"),
    *("kernels", "layout", "micro_batch", "remat", "tokens_per_second", "mfu"),
    *("tuned", "edge"),
)
CURVE_ROWS = 500  # At most, for each trunk or cooldown.


def write_runs(plan: Plan) -> None:
    results = ((point, point.result) for point in plan.points)
    rows = [_run_row(plan, point, result) for point, result in results if result]
    write_csv(plan.out / "runs.csv", [*RUN_COLUMNS, *_source_columns(plan)], rows)


def write_curves(plan: Plan) -> None:
    rows = []
    for point in plan.points:
        unit = point.unit
        branches = [logs.cooldown_branch(point.tokens)]
        if point.steps == unit.budgets[-1]:
            branches.append(logs.TRUNK)
        for branch in branches:
            # The trunk may be longer than this spec needs.
            log = [r for r in logs.read(unit.log_folder(branch)) if r["step"] <= point.steps]
            stride = 1 + len(log) // CURVE_ROWS
            for records in (log[start : start + stride] for start in range(0, len(log), stride)):
                tokens = records[-1]["tokens"]
                loss = sum(record["loss"] for record in records) / len(records)
                costs = (point.params, tokens, 6 * point.params * tokens)
                row = (
                    *costs,
                    round(loss, 5),
                    unit.variant,
                    unit.rung,
                    unit.seed,
                    point.role,
                    branch,
                )
                rows.append(dict(zip(CURVE_COLUMNS, row, strict=True)))
    write_csv(plan.out / "curves.csv", CURVE_COLUMNS, rows)


def write_tuning(plan: Plan) -> None:
    rows = [
        {
            "variant": unit.variant,
            "trial": _named(each.trial.settings),
            "chosen": any(each is x for x in plan.chosen),
        }
        | {"rung": unit.rung, "params": unit.config.params, "tokens": unit.tokens(steps)}
        | {"loss": (result := unit.result(steps)) and result.tuning_loss}
        for each in plan.candidates
        for unit in each.tuning
        for steps in unit.budgets
    ]
    if rows:
        write_csv(plan.out / "tuning.csv", list(rows[0]), rows)


def write_marks(plan: Plan) -> None:
    """An n-gram model, with the baseline's text and its largest budget."""
    if order := plan.spec.ngram:
        unit = max(plan.chosen[0].ladder, key=lambda unit: unit.tokens(unit.budgets[-1]))
        tokens = min(unit.tokens(unit.budgets[-1]), ngrams.MOST_TOKENS)
        loss = ngrams.validation_loss(unit.corpus, unit.config.context, tokens, order)
        bits = loss / math.log(2) / unit.corpus.bytes_per_token
        row = {"name": f"{order}-gram", "tokens": tokens, "loss": loss, "bits_per_byte": bits}
        write_csv(plan.out / "marks.csv", list(row), [row])


def _named(settings: dict[str, Any]) -> str:
    return " ".join(f"{key.rpartition('.')[2]}={value}" for key, value in settings.items())


def write_about(plan: Plan) -> None:
    """Write sweep.json: the spec, the text, and the versions and hardware that trained it."""
    corpus, environment = plan.corpus, defaultdict[str, set[str]](set)
    for result in filter(None, (point.result for point in plan.points)):
        for name, value in (result.environment | {"model code": IMPORTED_CODE}).items():
            environment[name].add(value)
    train = plan.spec.train.model_copy(
        update={"precision": plan.spec.train.precision or plan.machine.precision}
    )
    about = {
        "format": FORMAT,
        "spec": to_toml(plan.spec.model_copy(update={"train": train})),
        "text": {
            "source": plan.spec.data.description,
            "vocab_size": corpus.tokenizer.vocab_size,
            "train_tokens": sum(part.targets for part in corpus.train),
            "validation_tokens": sum(part.targets for part in corpus.validation),
            "chars_per_token": corpus.chars_per_token,
            "digest": corpus.digest,
        },
        "notes": list(isoflop.advice(plan)),
        # Variants that differ only in how much text they have follow one law, of repeated data.
        "one_law": {key for x in plan.spec.variants.values() for key in dotted(x)}
        == {"data.max_tokens"},
        "environment": {name: sorted(values) for name, values in environment.items()},
    }
    files.write_json(plan.out / "sweep.json", about)


def _run_row(plan: Plan, point: Point, result: Result) -> dict[str, Any]:
    unit, config = point.unit, point.unit.config
    trial = next(each.trial for each in plan.chosen if each.trial.variant == unit.variant)
    row = {
        "tuned": _named(trial.settings),
        "edge": " ".join(trial.edges),
        "params": point.params,
        "tokens": point.tokens,
        "flops": point.flops,
        "variant": unit.variant,
        "rung": unit.rung,
        "seed": unit.seed,
        "role": point.role,
        "status": result.status,
        "device_seconds": round(result.device_seconds, 3),
        "flops_with_attention": config.flops_per_token * point.tokens,
        "total_params": config.total_params,
        "non_embedding_params": config.non_embedding_params,
        "unique_tokens": point.unique_tokens,
        "passes": point.passes,
        "family": config.family.name,
        "width": config.width,
        "depth": config.depth,
        "heads": config.heads,
        "batch_size": unit.recipe.batch_size,
        "learning_rate": unit.recipe.learning_rate,
        "steps": point.steps,
        "precision": unit.precision,
        **result.placement,
        "tokens_per_second": round(result.tokens_per_second),
        "mfu": float(f"{result.mfu:.3g}"),
    }
    if result.loss is None or result.checkpoint is None:
        return row
    checkpoint = (unit.folder.relative_to(plan.out) / result.checkpoint).as_posix()
    return row | {
        "loss": result.loss,
        "bits_per_byte": result.loss / math.log(2) / unit.corpus.bytes_per_token,
        "perplexity": math.exp(result.loss),
        "checkpoint": result.checkpoint if files.is_url(result.checkpoint) else checkpoint,
        **dict(zip(_source_columns(plan), result.losses, strict=False)),
    }


def _source_columns(plan: Plan) -> list[str]:
    parts = plan.corpus.validation
    return [f"loss_{part.name}" for part in parts] if len(parts) > 1 else []
