"""A plan, in a few lines of plain text."""

from analysis.counts import format_bytes, format_duration, format_flops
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
