"""Names the rung to add where an IsoFLOP budget is lowest at its smallest or largest size."""

from collections.abc import Iterator

from experiments import rules
from experiments.ladders import MIN_STEPS
from experiments.work import Plan

LEAST_SHARE = 1 - 1 / MIN_STEPS  # Of its budget that a point has, once rounded down to steps.


def advice(plan: Plan) -> Iterator[str]:
    ladder = plan.spec.ladder
    budgets = {flops for table in (ladder, *ladder.rungs) for flops in table.flops or []}
    losses = [
        (point, result.loss)
        for point in plan.points
        if point.role == "ladder" and (result := point.result) and result.loss
    ]
    for flops in sorted(budgets):
        curve = {p.params: loss for p, loss in losses if LEAST_SHARE * flops <= p.flops <= flops}
        best = min(curve, key=curve.__getitem__, default=0)
        if len(curve) > 1 and best in (min(curve), max(curve)):
            edge, size = ("largest", best * 2) if best == max(curve) else ("smallest", best // 2)
            config = plan.ladder[0].config
            width, depth = rules.shape_for(size, config.vocab_size, family=config.family)
            yield (
                f"At {flops:g} FLOPs the lowest loss is at an edge, the {edge} size. Add this to "
                f"ladder.rungs: {{ width = {width}, depth = {depth}, flops = [{flops:g}] }}"
            )
