"""Trains a ladder on generated episodes with several seeds, and scores it on unseen ones."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from experiments import folders, ladders, score_files
from experiments.emergence_schema import Emergence
from experiments.fewshot import Trial, run_fewshot
from experiments.plan import unit_of
from experiments.progress import Progress
from experiments.schema import Data, Spec
from experiments.task_files import read_task
from experiments.variants import DEFAULT
from experiments.work import Point
from lab.cores import count_cores
from lab.infer import load_model
from lab.tasks.episodes import CONTROL, METRICS, Episodes, judge
from lab.train import scheduler
from lab.train.compiling import check_own_code
from lab.train.machine import detect
from lab.train.unit import Unit, check_code_is_current

log = logging.getLogger(__name__)


def run_emergence(spec: Emergence, out: Path | str) -> None:
    """Write scores.csv, items.csv and, for the smaller budgets, training.csv."""
    out = Path(out)
    if given := spec.fewshot:
        tasks = [*map(read_task, given.tasks)]
        trial = Trial(tasks, given.shots, given.limit, 0, given.share, given.finetune)
        return run_fewshot(given.models, trial, out)
    check_code_is_current()
    folders.check_for_scores(out)
    episodes = Episodes(**spec.episodes.model_dump())
    units = _units(spec, episodes, out)
    folders.claim_for_scores(out)
    with Progress(units) as progress:
        scheduler.train(units, progress, spec.train.save_every)

    tests, tables = episodes.tests(), {"scores": list[Any](), "items": [], "earlier": []}
    with ThreadPoolExecutor(count_cores()) as threads:
        for rows in threads.map(lambda unit: list(_rows(unit, episodes, tests)), units):
            for table, row in rows:
                tables[table].append(row)
    with FileLock(out / ".lock"):
        return score_files.write(out, **tables)


def _units(spec: Emergence, episodes: Episodes, out: Path) -> list[Unit]:
    data = Data(context=episodes.context)
    sweep = Spec(data=data, model=spec.model, ladder=spec.ladder, train=spec.train)
    corpus, machine = episodes.corpus(), detect()
    drafts, _ = ladders.resolve(sweep, corpus.tokenizer.vocab_size)
    for draft in drafts:
        ladders.refuse_few_steps(draft)
    check_own_code(*drafts[0][:2])
    units = [
        replace(unit_of(draft, sweep, corpus, machine, out, DEFAULT), seed=seed)
        for seed in range(spec.train.seed, spec.train.seed + spec.seeds)
        for draft in drafts
    ]
    if (passes := max(Point(u, u.budgets[-1], "ladder").passes for u in units)) > 1:
        log.warning("Warning: episodes repeat up to %.1f times. Raise episodes.train.", passes)
    return units


def _rows(unit: Unit, episodes: Episodes, tests: dict[str, Any]) -> Iterator[tuple[str, dict]]:
    """Each with the name of its table."""
    for steps in unit.budgets:
        if not (result := unit.result(steps)) or result.status != "ok":
            log.warning("Rung %s diverged with seed %d, and has no score.", unit.rung, unit.seed)
            return
        model, last = load_model(str(unit.checkpoint(steps))), steps == unit.budgets[-1]
        facts = {"family": unit.config.family.name, "model": unit.rung, "seed": unit.seed}
        more = {"params": unit.config.params, "tokens": unit.tokens(steps), "loss": result.loss}
        more |= {"items": episodes.test, "chance": 1 / episodes.symbols}
        for task in (task for task in tests if last or not task.endswith(CONTROL)):
            found = judge(model, *tests[task]).astype(float)
            for shots in range(episodes.pairs):
                where = facts | {"task": task, "shots": shots}
                row = where | more | {"best": episodes.best(task, shots)}
                for metric, value in zip(METRICS, found[..., shots].mean(1), strict=True):
                    yield "scores" if last else "earlier", row | {"metric": metric, "value": value}
                if last and shots in (0, episodes.pairs - 1) and not task.endswith(CONTROL):
                    for item, values in enumerate(np.round(found[..., shots].T, 4).tolist()):
                        yield "items", where | dict(zip(METRICS, values, strict=True), item=item)
