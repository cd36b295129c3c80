"""Scoring with gpt2 beside lm-evaluation-harness, on the same prompts, both in float32.

    python -m benchmarks.fewshot FOLDER

FOLDER has arc_easy.jsonl and lambada.jsonl. Every item has examples of its own. The harness gets
its prompts ready-made, and its best batch size. Loading and compiling are not timed.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from experiments.task_files import read_task
from lab.infer import load_model
from lab.tasks.judging import fit, judge
from lab.train import machine

WORK = [("arc_easy", 5, 24), ("lambada", 0, 100)]  # Task, shots and items.
BATCH_SIZES = (1, 4, 16)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def main() -> None:
    machine.configure()
    model, peer = load_model("gpt2"), HFLM("gpt2", device="cpu", dtype="float32")
    print(f"{machine.detect()}\n\n| Task | Items | Harness, by batch size | scalelab | Ratio |")
    for name, shots, count in WORK:
        task = read_task(str(Path(sys.argv[1], f"{name}.jsonl")))
        requests, right = list[Instance](), []
        for index, item in enumerate(task.items[:count]):
            prompt = fit(model, task, item, task.examples(index, shots)).text.removesuffix(" ")
            right.append(len(requests) + item.right[0])
            requests += [Instance("loglikelihood", {}, (prompt, f" {x}"), 0) for x in item.answers]

        run_ours = partial(judge, model, task, {n: task.examples(n, shots) for n in range(count)})
        expected, ours, theirs = [record["logprob"] for record in run_ours()], [], []
        for peer.batch_size_per_gpu in BATCH_SIZES:
            seconds, found = timed(partial(peer.loglikelihood, requests, disable_tqdm=True))
            if not np.allclose([found[n][0] for n in right], expected, atol=1e-3, rtol=0):
                raise SystemExit(f"{name}: the scores differ.")
            theirs.append(seconds)
            ours.append(timed(run_ours)[0])
        times = ", ".join(f"{size}: {x:.1f} s" for size, x in zip(BATCH_SIZES, theirs, strict=True))
        print(
            f"| {name}, {shots}-shot | {count} | {times} | {np.median(ours):.1f} s "
            f"({min(ours):.1f} to {max(ours):.1f}) | {min(theirs) / np.median(ours):.2f}× |"
        )


if __name__ == "__main__":
    main()
