"""What the report shows of each rung's longest point: a continuation, and loss by position."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from experiments.folders import FORMAT
from experiments.work import Plan, Point
from lab import files
from lab.cores import count_cores
from lab.errors import InputError
from lab.infer import Sampler, generate, load_model
from lab.infer.positions import loss_by_position

PROMPT_TOKENS = 12
SAMPLER = Sampler(max_tokens=60, temperature=0.8, top_k=40)

log = logging.getLogger(__name__)


def write(plan: Plan) -> None:
    first = plan.ladder[0]
    points = [
        p for p in plan.points if (p.unit.variant, p.unit.seed) == (first.variant, first.seed)
    ]
    longest = {p.unit.folder: p for p in points if p.result and p.result.status == "ok"}
    with ThreadPoolExecutor(count_cores() if plan.machine.platform == "cpu" else 1) as threads:
        rungs = list(filter(None, threads.map(_of_point, longest.values())))
    files.write_json(plan.out / "showcase.json", {"format": FORMAT, "rungs": rungs})


def _of_point(point: Point) -> dict[str, Any] | None:
    """Made once, and kept beside the point."""
    unit, path = point.unit, point.folder / "showcase.json"
    if stored := files.read_record(path):
        return dict(stored)
    room = unit.config.context // 2
    text = unit.corpus.validation[0].tokens
    prompt = unit.corpus.tokenizer.decode(text[1 : 1 + min(PROMPT_TOKENS, room)])
    sampler = replace(SAMPLER, max_tokens=min(SAMPLER.max_tokens, room))
    try:
        model = load_model(str(unit.checkpoint(point.steps)))
        continuation = generate(model, [prompt], sampler)[0]
    except InputError as error:
        log.warning("The report has no text from rung %s. %s", unit.rung, error)
        return None
    losses = loss_by_position(model, unit.corpus.validation)
    rung = {"rung": unit.rung, "params": point.params, "tokens": point.tokens, "prompt": prompt}
    rung |= {"continuation": continuation, "losses": losses.astype(float).round(4).tolist()}
    files.write_record(path, rung)
    return rung
