"""Trains a model further with the one step: on answers, or on which of two answers is preferred.

A row of a batch holds one answer, or two side by side. Targets that are not scored are −1.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from lab.data.batches import Batch, shuffle
from lab.errors import InputError
from lab.infer.scoring import Request
from lab.model.config import ModelConfig
from lab.model.trained import Model
from lab.model.transformer import Transformer
from lab.tasks.judging import fit
from lab.tasks.task import Item, Task
from lab.train import machine
from lab.train.compiling import trusted_kernels
from lab.train.placement import place
from lab.train.recipe import Recipe
from lab.train.step import Trainer

RATE_AT_WIDTH_1 = {"answers": 0.1, "preferences": 0.02}
LENGTH_STEP = 16
QUIET_SECONDS = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuning:
    epochs: int = 3
    batch_size: int = 16
    learning_rate: float | None = None  # Of Adam, at its peak. By default it falls with width.
    beta: float = 0.1  # How closely preference training keeps to the first model.
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "seed" and value is not None and not 0 < value <= 100_000:
                raise InputError(f"{name.replace('_', '-')} must be over 0, and at most 100,000.")


def finetune(model: Model, task: Task, items: Sequence[Item], tuning: Tuning) -> Model:
    """A new model. The loss is on each item's right answer, or for a preference on both."""
    paired = task.kind == "preference"
    data = _batch([requests_of(model, task, item) for item in items], model.config.context, paired)
    size = min(tuning.batch_size, 1 << (len(items) - 1).bit_length())
    rate = RATE_AT_WIDTH_1["preferences" if paired else "answers"] / model.config.width
    beta, length = tuning.beta if paired else None, data.inputs.shape[1]
    trainer = _trainer(model.config, size, length, tuning.learning_rate or rate, beta)
    state = trainer.state_of(Pair(model.params, model.params) if paired else model.params)

    per_epoch, spoke = math.ceil(len(items) / size), time.monotonic()
    steps = tuning.epochs * per_epoch
    schedule = Recipe(size, warmup_steps=steps // 10, schedule="cosine")
    for step in range(steps):
        places = step % per_epoch * size + np.arange(size)
        rows = shuffle(places % len(items), len(items), f"{tuning.seed} {step // per_epoch}")
        weights = data.weights[rows] * (places < len(items))[:, None]
        loaded = trainer.load([Batch(data.inputs[rows], data.targets[rows], weights)])
        state, metrics = trainer.train(state, loaded, [schedule.rate_factor(step, steps)])
        if not np.isfinite(metrics).all():
            raise InputError(f"Fine-tuning diverged at step {step + 1}. Lower the learning rate.")
        if time.monotonic() - spoke > QUIET_SECONDS:
            log.info("Step %d of %d: loss %.4f.", step + 1, steps, metrics[0, 0])
            spoke = time.monotonic()
    return model._replace(params=state.params.policy if paired else state.params)


def requests_of(model: Model, task: Task, item: Item) -> list[Request]:
    """As it is scored with no examples, and with the end token where the model must stop itself."""
    ends = (
        task.kind in ("generated", "preference") and model.tokenizer.end < model.config.vocab_size
    )
    wanted = (
        item if task.kind == "preference" else Item(item.prompt, (item.answers[item.right[0]],))
    )
    requests = fit(model, task, wanted, [], after=ends).requests
    if max(len(tokens) for tokens, _ in requests) + ends > model.config.context + 1:
        raise InputError(
            f"{task.name}: the answer to {item.prompt[:40]!r} is longer than the model's context "
            f"of {model.config.context:,} tokens."
        )
    return [Request(tokens + [model.tokenizer.end] * ends, given) for tokens, given in requests]


class Pair(NamedTuple):
    policy: PyTree
    reference: PyTree  # The first weights, which never move.


def preference_loss(
    model: Transformer, beta: float, params: Pair, inputs: Array, targets: Array, weights: Array
) -> Float[Array, ""]:
    """−ln σ(β × margin): direct preference optimisation (Rafailov et al. 2023)."""
    inputs, targets = (x.reshape(2 * len(x), -1) for x in (inputs, targets))

    def leads(of: PyTree) -> Float[Array, " pair"]:
        losses = model.kernels.cross_entropy(model.logits(of, inputs), targets.clip(0))
        chosen, rejected = jnp.where(targets >= 0, losses, 0).sum(1).reshape(-1, 2).T
        return rejected - chosen

    margins = leads(params.policy) - jax.lax.stop_gradient(leads(params.reference))
    return -(weights.sum(1) * jax.nn.log_sigmoid(beta * margins)).sum()


def _batch(rows: list[list[Request]], context: int, paired: bool) -> Batch:
    longest = max(len(tokens) - 1 for row in rows for tokens, _ in row)
    length = min(context, longest + -longest % LENGTH_STEP)
    inputs: np.ndarray = np.zeros((len(rows), 1 + paired, length), np.int32)
    targets = inputs - 1
    for index, row in enumerate(rows):
        for side, (tokens, given) in enumerate(row):
            inputs[index, side, : len(tokens) - 1] = tokens[:-1]
            targets[index, side, given - 1 : len(tokens) - 1] = tokens[given:]
    inputs, targets = inputs.reshape(len(rows), -1), targets.reshape(len(rows), -1)
    if paired:  # Each pair weighs the same, however long it is.
        return Batch(inputs, targets, np.ones(inputs.shape, np.float32))
    return Batch(inputs, targets.clip(0), (targets >= 0).astype(np.float32))


@cache
def _trainer(
    config: ModelConfig, size: int, length: int, rate: float, beta: float | None
) -> Trainer:
    """In float32, since the small steps of fine-tuning would drown in rounding."""
    here = machine.detect()
    if here.platform == "cpu":  # One device has all the cores, and one copy of the weights.
        here = replace(here, devices=1, memory=here.memory * here.devices)
    model = Transformer(config, trusted_kernels(config, "float32", here))
    placement = place(replace(config, context=length), size, "float32", here)
    assert placement, "One device of a host takes any batch."
    model = model.clone(remat=placement.remat)
    adam = optax.chain(optax.clip_by_global_norm(1), optax.adam(rate, b2=0.95))
    parts: tuple[Callable, Callable, optax.GradientTransformation] = (
        model.new_params,
        model.loss,
        adam,
    )
    if beta:
        frozen = optax.partition(
            {"train": adam, "keep": optax.set_to_zero()}, Pair("train", "keep")
        )
        parts = (
            lambda key: Pair(*[model.new_params(key)] * 2),
            partial(preference_loss, model, beta),
            frozen,
        )
    mesh = placement.layout.mesh(jax.devices()[: placement.layout.size])
    trainer = Trainer(*parts, mesh, (size, length), placement.micro_batch, steps=1)
    if trainer.program_bytes > here.memory:
        raise InputError(f"Fine-tuning this model does not fit in the memory of {here}.")
    return trainer
