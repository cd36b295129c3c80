"""The fastest peer: the GPT-2 of transformers, with fused AdamW, autocast and `torch.compile`.

It runs in processes of its own.
"""

import json
import math
import multiprocessing
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments.rules import LEAST_BATCH
from experiments.schema import Spec
from experiments.spec import load_spec
from experiments.text import request_for
from lab.cores import count_cores
from lab.data.batches import Batch, training_batch, validation_batches
from lab.data.corpus import Corpus, prepare
from lab.model.config import default_heads
from lab.model.families import GPT2

WARMUP = 0.1  # Of the steps.


class Shape(NamedTuple):
    width: int
    depth: int
    heads: int
    vocab_size: int
    context: int
    batch_size: int = 16


class Way(NamedTuple):
    compiled: bool
    half: bool  # Under bfloat16 autocast.
    threads: int
    graphs: bool = False  # Whether a GPU replays the compiled passes as CUDA graphs.

    def __str__(self) -> str:
        precision = "bfloat16" if self.half else "float32"
        runs = "a run a core" if self.threads == 1 else "one run"
        mode = "CUDA graphs" if self.graphs else "compiled" if self.compiled else "eager"
        return f"{mode}, {precision}" + ("" if on_gpu() else f", {runs}")


@cache
def on_gpu() -> bool:
    return bool(shutil.which("nvidia-smi"))


def processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


@cache
def half_is_faster() -> bool:
    """Without hardware for it, bfloat16 is many times slower, and not worth a trial."""
    import torch

    def seconds(dtype: Any) -> float:
        x = torch.randn(512, 512, device=_device()).to(dtype)
        float((x @ x)[0, 0])
        started = time.perf_counter()
        float([x @ x for _ in range(5)][-1][0, 0])
        return time.perf_counter() - started

    return on_gpu() or seconds(torch.bfloat16) < seconds(torch.float32)


def turn(shape: Shape, way: Way) -> int:
    """Train for a moment on random tokens, and return how many."""
    import torch

    step, batch = _warm(shape, way)
    torch.set_num_threads(way.threads)
    count, started = 0, time.perf_counter()
    while time.perf_counter() - started < 0.2:
        burst = [step(batch, 1e-3) for _ in range(4 if on_gpu() else 1)]  # Keeps a GPU fed.
        count += sum(math.isfinite(float(loss)) for loss in burst)
    return count * batch.inputs.size


def forget() -> None:
    import torch

    _warm.cache_clear()
    torch.compiler.reset()


def main() -> None:
    """Takes JSON: a spec and its text, whether to compile, jobs, and the table to write.

    A job is a width, a depth, and pairs of tokens and rate. Jobs run side by side, on a GPU too,
    where one compiles or launches while another computes.
    """
    text, compiled, jobs, table = json.loads(sys.argv[1])
    _corpus(load_spec(text[0], data=text[1]))
    count = min(cores := count_cores(), len(jobs))
    order = sorted(range(len(jobs)), key=lambda n: -jobs[n][0])  # So that no core idles at the end.
    with processes(count) as pool:
        futures = {n: pool.submit(_job, text, compiled, cores // count, *jobs[n]) for n in order}
        losses = [loss for n in sorted(futures) for loss in futures[n].result()]
    Path(table).write_text("\n".join(map(str, ["loss", *losses])))


def _corpus(spec: Spec) -> Corpus:
    """The lab's own tokens."""
    return prepare(request_for(spec, spec.data))


def _job(
    text: list[str], compiled: bool, threads: int, width: int, depth: int, points: list
) -> list[float]:
    corpus = _corpus(spec := load_spec(text[0], data=text[1]))
    way = Way(compiled, half_is_faster(), threads, graphs=compiled and on_gpu())
    sizes = corpus.tokenizer.vocab_size, spec.data.context, spec.train.batch_size or LEAST_BATCH
    shape = Shape(width, depth, default_heads(width, GPT2), *sizes)
    return [_train(shape, way, corpus, tokens, rate) for tokens, rate in points]


def _train(shape: Shape, way: Way, corpus: Corpus, tokens: int, rate: float) -> float:
    """Afresh, with a warm-up and a cosine to a tenth. Returns the validation loss."""
    import torch

    step, loss = _new(shape, way)
    steps = tokens // (shape.batch_size * shape.context)
    for n in range(steps):
        factor = min(1, (n + 1) / (WARMUP * steps)) * (0.55 + 0.45 * math.cos(math.pi * n / steps))
        step(training_batch(corpus.train, shape.context, shape.batch_size, 0, n), rate * factor)
    [part] = corpus.validation
    batches = validation_batches(part.tokens, shape.context, shape.batch_size)
    with torch.no_grad():
        return sum(float(loss(batch)) for batch in batches) / part.targets


def _device() -> str:
    return "cuda" if on_gpu() else "cpu"


@cache
def _warm(shape: Shape, way: Way) -> tuple[Callable, Batch]:
    size = shape.batch_size, shape.context
    tokens = np.random.default_rng(0).integers(shape.vocab_size, size=size)
    return _new(shape, way)[0], Batch(tokens, tokens[::-1].copy(), np.ones(size, np.float32))


def _new(shape: Shape, way: Way) -> tuple[Callable, Callable]:
    """A new model's step, and its summed loss."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.set_num_threads(way.threads)
    torch.manual_seed(0)
    config = GPT2Config(
        **dict(
            zip(["n_embd", "n_layer", "n_head", "vocab_size", "n_positions"], shape, strict=False)
        ),
        **dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0),
        **dict.fromkeys(["bos_token_id", "eos_token_id"], 1),
        activation_function="gelu_pytorch_tanh",  # The same function as its default, in one kernel.
        use_cache=False,
    )
    model = GPT2LMHeadModel(config).to(_device())
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=0, fused=True)
    mode = "reduce-overhead" if way.graphs else None
    fast = torch.compile(_loss, dynamic=False, mode=mode) if way.compiled else _loss

    def call(function: Callable, batch: Batch) -> Any:
        parts = (torch.tensor(x) for x in batch)
        inputs, targets, weights = (
            x.pin_memory().cuda(non_blocking=True) if on_gpu() else x for x in parts
        )
        with torch.autocast(_device(), torch.bfloat16, way.half):
            return function(model, inputs.long(), targets.long(), weights)

    def step(batch: Batch, rate: float) -> Any:
        optimizer.param_groups[0]["lr"] = rate
        (loss := call(fast, batch) / batch.inputs.size).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step, lambda batch: call(_loss, batch)


def _loss(model: Any, inputs: Any, targets: Any, weights: Any) -> Any:
    from torch.nn.functional import cross_entropy

    logits = model(inputs).logits.flatten(0, 1)
    return (cross_entropy(logits, targets.flatten(), reduction="none") * weights.flatten()).sum()


if __name__ == "__main__":
    main()
