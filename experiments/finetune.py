"""Fine-tunes a model on a task, and says what changed on items that it never trained on."""

import random
from pathlib import Path
from statistics import fmean

from lab import files
from lab.errors import InputError
from lab.infer import load_model
from lab.infer.scoring import likelihoods
from lab.model.trained import Model
from lab.tasks.finetuning import Tuning, finetune, requests_of
from lab.tasks.judging import judge
from lab.tasks.task import Task
from lab.train.checkpoint import Writer, check_room_for, save_model

HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 200


def run_finetune(
    name: str, task: Task, tuning: Tuning, out: Path | str
) -> dict[str, tuple[float, float]]:
    """Write a new checkpoint. Returns each held-out score, before and after."""
    out = Path(out)
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out}: is not empty. Give a new folder in --out.")
    if out.resolve().is_relative_to(Path(name).resolve()) and files.is_sealed(Path(name)):
        raise InputError(f"{out}: is inside the checkpoint. Give another folder in --out.")
    prompts = list(dict.fromkeys(item.prompt for item in task.items))
    if len(prompts) < 2:
        raise InputError(f"{task.name}: it needs two different prompts, since one is held out.")
    count = min(MOST_HELD_OUT, max(1, round(HELD_OUT_SHARE * len(prompts))))
    unseen = set(random.Random(0).sample(prompts, count))
    held_out = [index for index, item in enumerate(task.items) if item.prompt in unseen]

    model = load_model(name)
    (folder := files.absolute(out)).mkdir(parents=True, exist_ok=True)
    check_room_for(model.params, folder)  # Before the training, which would be lost.
    before = _scores(model, task, held_out)
    tuned = finetune(model, task, [x for x in task.items if x.prompt not in unseen], tuning)
    save_model(Writer(), folder, tuned)
    return {key: (before[key], after) for key, after in _scores(tuned, task, held_out).items()}


def _scores(model: Model, task: Task, indices: list[int]) -> dict[str, float]:
    if task.kind == "preference":
        requests = [x for index in indices for x in requests_of(model, task, task.items[index])]
        logprobs = [found.logprob for found in likelihoods(model, requests)]
        margins = [a - b for a, b in zip(logprobs[::2], logprobs[1::2], strict=True)]
        return {
            "chosen is likelier": fmean(x > 0 for x in margins),
            "margin, in nats": fmean(margins),
        }
    records = judge(model, task, {index: [] for index in indices})
    names = {"accuracy": "acc", "log-probability of the answer": "logprob"}
    return {label: fmean(record[key] for record in records) for label, key in names.items()}
