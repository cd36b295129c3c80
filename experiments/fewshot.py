"""Scores models on tasks, one model in memory at a time, and keeps each record as it is made."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from filelock import FileLock

from analysis.counts import format_count
from analysis.gains import FINETUNED
from experiments import folders, score_files
from experiments.checkpoints import points_of
from lab import files
from lab.errors import InputError
from lab.infer.loading import fingerprint, load_config, load_model
from lab.model.trained import Model
from lab.tasks.finetuning import Tuning, finetune
from lab.tasks.judging import judge
from lab.tasks.task import Item, Task
from lab.train.unit import code_digest

BLOCK = 100  # Items between saves.
METRICS = ["acc", "acc_norm", "logprob", "brier"]
TUNED_SHARE, TUNED_EPOCHS = 25, 10
QUIET_SECONDS = 10
SOURCES = ["model/*.py", "infer/*.py", "pretrained/*.py", "tasks/*.py"]

log = logging.getLogger(__name__)

Record = dict[str, Any]


class Entrant(NamedTuple):
    source: str
    facts: dict[str, Any]  # Its columns in scores.csv.


@dataclass(frozen=True)
class Trial:
    """What every model is asked."""

    tasks: Sequence[Task]
    shots: Sequence[int] = (0, 1, 5)
    limit: int | None = None
    seed: int = 0
    share: int | None = None  # How many items in a row have the same examples.
    finetune: bool = False  # Whether to also train on each draw of examples, in place of a prompt.

    @property
    def run(self) -> int:
        return self.share or (TUNED_SHARE if self.finetune else 1)

    def examples(self, task: Task, index: int, shots: int) -> list[Item]:
        return task.examples(index, shots, self.seed, self.run, apart=self.finetune)


def run_fewshot(models: Sequence[str], trial: Trial, out: Path | str) -> None:
    """Write scores.csv and items.csv. What the folder has from earlier is not scored again."""
    out = Path(out)
    folders.check_for_scores(out)
    if twice := [name for name, n in Counter(task.name for task in trial.tasks).items() if n > 1]:
        raise InputError(f"Two tasks are called {twice[0]}. Rename one file.")
    if not trial.shots or 0 in (trial.share, trial.limit):
        raise InputError("Give some --shots, and a --limit and a --share of 1 or more.")
    for task in trial.tasks:
        task.check_shots(max(trial.shots), trial.run if trial.finetune else 1)
    entrants = [entrant for name in dict.fromkeys(models) for entrant in _entrants(name)]

    folders.claim_for_scores(out)
    with FileLock(out / ".lock"):
        scores, items = [], []
        for entrant in entrants:
            for task, name, records in _records(entrant, trial, out / "records"):
                facts = entrant.facts | {"task": name}
                scores += _summary(facts, task, records)
                items += [facts | x | {"draw": x["item"] // trial.run} for x in records]
        score_files.write(out, scores, items)


def _entrants(name: str) -> Iterator[Entrant]:
    if not (points := points_of(name)):
        config = load_config(name)
        yield Entrant(name, {"family": config.family.name, "model": name, "params": config.params})
        return
    several = len({point["variant"] for point in points}) > 1
    for point in points:
        load_config(point["checkpoint"])
        facts = {key: point[key] for key in ("seed", "params", "tokens", "loss")}
        family = name.rstrip("/") + f" {point['variant']}" * several
        label = f"{point['rung']}@{format_count(point['tokens'])}"
        yield Entrant(point["checkpoint"], facts | {"family": family, "model": label})


def _records(
    entrant: Entrant, trial: Trial, root: Path
) -> Iterator[tuple[Task, str, list[Record]]]:
    """For each task and number of shots, with the name that they get in the tables."""
    model = cache(lambda: load_model(entrant.source))
    common = [fingerprint(entrant.source), _scoring_code(), trial.seed, trial.run, trial.finetune]
    ways = {"": judge, FINETUNED: _finetuned} if trial.finetune else {"": judge}
    for task in trial.tasks:
        folder, count = root / files.digest([*common, asdict(task)]), len(task.items[: trial.limit])
        for (ending, way), shots in product(ways.items(), sorted(set(trial.shots))):
            if ending and not shots:
                continue
            records, spoke, size = list[Record](), time.monotonic(), trial.run if ending else BLOCK
            place = f"{entrant.facts['model']} on {task.name}{ending}, {shots}-shot"
            for first in range(0, count, size):
                indices = range(first, min(first + size, count))
                block = files.read_record(path := folder / f"{shots}{ending}-{first}.json") or []
                if missing := {n: trial.examples(task, n, shots) for n in indices[len(block) :]}:
                    try:
                        files.write_record(path, block := block + way(model(), task, missing))
                    except InputError as error:
                        raise InputError(f"{place}: {error}") from None
                records += block[: len(indices)]
                if time.monotonic() - spoke > QUIET_SECONDS and len(records) < count:
                    log.info("%s: %d of %d items.", place, len(records), count)
                    spoke = time.monotonic()
            log.info(
                "%s: accuracy %.4f.%s", place, fmean(x["acc"] for x in records), _lost(records)
            )
            yield task, task.name + ending, records
    model.cache_clear()


@cache
def _scoring_code() -> str:
    return code_digest(SOURCES)


def _finetuned(model: Model, task: Task, examples: Mapping[int, list[Item]]) -> list[Record]:
    """All the items have the same examples."""
    shown = next(iter(examples.values()))
    tuned = finetune(model, task, shown, Tuning(epochs=TUNED_EPOCHS))
    records = judge(tuned, task, {index: [] for index in examples})
    return [record | {"shots": len(shown), "examples": len(shown)} for record in records]


def _lost(records: list[Record]) -> str:
    short, cut = sum(x["examples"] < x["shots"] for x in records), sum(x["cut"] for x in records)
    kept = fmean(record["examples"] for record in records)
    return (
        f" To fit the context, {short:,} prompts lost examples, leaving {kept:.1f} on average."
        * bool(short)
        + f" {cut:,} items are too long for the context, and lost their start." * bool(cut)
    )


def _summary(facts: Record, task: Task, records: list[Record]) -> list[Record]:
    names = [name for name in METRICS if name in records[0]]
    means = {name: fmean(record[name] for record in records) for name in names}
    means["ppl"] = math.exp(min(-means["logprob"], 700))
    items = task.items[: len(records)]
    facts = facts | {
        "shots": records[0]["shots"],
        "items": len(records),
        "examples": fmean(record["examples"] for record in records),
        "described": bool(task.description),
    }
    if task.kind == "choice":
        facts["chance"] = fmean(len(item.right) / len(item.answers) for item in items)
    return [facts | {"metric": name, "value": value} for name, value in means.items()]
