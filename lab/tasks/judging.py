"""A model's record on each item of a task, with the metrics of lm-evaluation-harness."""

import bisect
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from lab.infer import Sampler, generate
from lab.infer.reader import tokenize
from lab.infer.scoring import Likelihood, Request, likelihoods, requests_for
from lab.model.trained import Model
from lab.tasks.task import Item, Task

SPARE_TOKENS = 8  # That a model may write, beyond the longest right answer.


class Prompt(NamedTuple):
    text: str
    requests: list[Request]
    examples: int  # How many were kept.
    cut: bool  # Whether it was too long even with none.


def judge(model: Model, task: Task, examples: Mapping[int, list[Item]]) -> list[dict[str, Any]]:
    """`examples` has those of each item, by its index."""
    room = _room_to_write(model, task)
    items = [task.items[index] for index in examples]
    prompts = [fit(model, task, task.items[n], examples[n], room) for n in examples]
    found = iter(likelihoods(model, [request for x in prompts for request in x.requests]))
    sampler = Sampler(room, temperature=0, stop=task.stop)
    written = generate(model, [prompt.text.rstrip(" ") for prompt in prompts if room], sampler)
    return [
        {
            "item": index,
            "shots": len(examples[index]),
            "examples": prompt.examples,
            "cut": prompt.cut,
        }
        | _metrics(task, item, [next(found) for _ in item.answers], written[n] if room else "")
        for n, (index, item, prompt) in enumerate(zip(examples, items, prompts, strict=True))
    ]


def fit(
    model: Model, task: Task, item: Item, examples: list[Item], room: int = 0, after: int = 0
) -> Prompt:
    """The fullest prompt that fits: it loses its first examples, then the start of its question.

    It leaves `room` tokens after itself, and `after` tokens after each answer.
    """

    def without(count: int) -> Prompt:
        kept, cut = examples[count:], max(0, count - len(examples))
        text = task.description + task.separator.join(
            [*(x.solved for x in kept), item.prompt[cut:]]
        )
        return Prompt(text, requests_for(model, text, item.answers), len(kept), cut > 0)

    def fits(prompt: Prompt) -> bool:
        longest = max(max(len(tokens) + after, given + room) for tokens, given in prompt.requests)
        return longest <= model.config.context + 1  # The last token is only predicted.

    if fits(whole := without(0)):
        return whole
    counts = range(len(examples) + len(item.prompt))
    least = bisect.bisect_left(counts, True, key=lambda count: fits(without(count)))
    # An answer that is itself too long is scored in windows.
    return without(least) if least in counts else without(len(examples))._replace(cut=True)


def _room_to_write(model: Model, task: Task) -> int:
    if task.kind != "generated":
        return 0
    answers = sorted({answer for item in task.items for answer in item.answers}, key=len)[-100:]
    return min(max(map(len, tokenize(model, answers))) + SPARE_TOKENS, model.config.context // 2)


def _metrics(task: Task, item: Item, found: list[Likelihood], written: str) -> dict[str, Any]:
    logprobs, right = np.array([x.logprob for x in found]), list(item.right)
    logprob = float(logsumexp(logprobs[right]))
    record = {"target": item.answers[right[0]], "logprob": logprob}
    if task.kind in ("choice", "preference"):
        odds, lengths = softmax(logprobs), [max(1, len(answer)) for answer in item.answers]
        return record | {
            "answer": item.answers[logprobs.argmax()],
            "acc": int(logprobs.argmax() in right),
            "acc_norm": int((logprobs / lengths).argmax() in right),
            "brier": float((1 - odds[right].sum()) ** 2 + np.square(np.delete(odds, right)).sum()),
        }
    record["brier"] = float(np.expm1(logprob) ** 2)
    if task.kind == "greedy":
        return record | {"acc": int(any(x.greedy for x in found))}
    answer = written.strip()
    if task.pattern:
        match = re.search(task.pattern, answer)
        answer = (match[min(1, match.re.groups)] or "") if match else ""
    return record | {"answer": written, "acc": int(answer in [x.strip() for x in item.answers])}
