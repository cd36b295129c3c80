import math
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

from lab.data.batches import training_batch, validation_batches
from lab.model.accelerator_kernels import AcceleratorKernels
from lab.model.config import ModelConfig
from lab.model.cpu_kernels import CpuKernels
from lab.model.transformer import Transformer
from lab.train import costs
from lab.train.mesh import Layout
from lab.train.recipe import Recipe
from lab.train.step import Trainer
from tests.support import VOCAB_SIZE

CONFIG = ModelConfig(VOCAB_SIZE, context=16, width=16, depth=1, heads=2)
RECIPE = Recipe(batch_size=16)
CPU = CpuKernels()
# The accelerators' way, with XLA's attention in place of cuDNN's.
FLASH = AcceleratorKernels(flash="cudnn", emulate=True, chunk_logits=10 * VOCAB_SIZE)


def trainer(layout=None, micro_batch=16, kernels=CPU, remat=False, config=CONFIG, optimizer=None):
    model, layout = Transformer(config, kernels, remat), layout or Layout()
    optimizer = optimizer or RECIPE.optimizer(config.width, kernels)
    mesh, shape = layout.mesh(jax.devices()[: layout.size]), (16, config.context)
    return Trainer(model.new_params, model.loss, optimizer, mesh, shape, micro_batch, 10)


def train(trainer, corpus):
    state, losses = trainer.new_state(0), []
    for steps in (range(10), range(10, 20)):
        batches = [training_batch(corpus.train, trainer.batch_shape[1], 16, 0, n) for n in steps]
        factors = [RECIPE.rate_factor(n, 99) for n in steps]
        state, metrics = trainer.train(state, trainer.load(batches), factors)
        losses += metrics[:, 0].tolist()
    return state, losses


@pytest.fixture(scope="module")
def one_device(corpus):
    return train(trainer(), corpus)


def test_loss_falls_from_that_of_a_uniform_guess(one_device):
    _, losses = one_device
    assert losses[0] == pytest.approx(math.log(VOCAB_SIZE), rel=1e-5)
    assert losses[-1] < 0.8 * losses[0]


def test_the_step_is_a_plain_optax_loop(corpus):
    optimizer, model = optax.sgd(0.5, momentum=0.9), Transformer(CONFIG)
    ours = trainer(Layout(data=2), micro_batch=2, optimizer=optimizer)
    batches, factors = [training_batch(corpus.train, 16, 16, 0, n) for n in range(3)], [1, 0.5, 0.2]
    params = jax.device_get(ours.new_state(0).params)
    state, metrics = ours.train(ours.new_state(0), ours.load(batches), factors)

    gradient = jax.jit(jax.value_and_grad(lambda p, b: model.loss(p, *b) / b.weights.sum()))
    moments = optimizer.init(params)
    for batch, factor, measured in zip(batches, factors, metrics, strict=False):
        loss, grads = gradient(params, batch)
        np.testing.assert_allclose(measured, [loss, optax.tree.norm(grads)], rtol=1e-5)
        updates, moments = optimizer.update(grads, moments)
        params = optax.apply_updates(params, optax.tree.scale(factor, updates))
    assert optax.tree.allclose(jax.device_get(state.params), params, atol=1e-6)


@pytest.mark.parametrize(
    ("layout", "micro_batch", "kernels", "remat"),
    [
        (Layout(data=8), 1, FLASH, False),
        (Layout(fsdp=8), 1, CPU, True),
        (Layout(tensor=8), 16, CPU, False),
        (Layout(2, 2, 2), 2, FLASH, True),
    ],
    ids=["data", "fsdp", "tensor", "mixed"],
)
def test_layouts_agree_and_shard_their_state(
    corpus, one_device, layout, micro_batch, kernels, remat
):
    state, losses = train(trainer(layout, micro_batch, kernels, remat), corpus)
    np.testing.assert_allclose(losses, one_device[1], atol=1e-4)
    held = sum(array.addressable_shards[0].data.nbytes for array in jax.tree.leaves(state))
    whole = sum(array.nbytes for array in jax.tree.leaves(state))
    assert held == pytest.approx(whole / (layout.fsdp * layout.tensor), rel=0.001)
    assert held == pytest.approx(costs.state_bytes(CONFIG, layout), rel=0.001)


@pytest.mark.parametrize("layout", [Layout(), Layout(fsdp=2)], ids=str)
def test_micro_batches_change_no_gradient_even_when_one_is_masked(corpus, one_device, layout):
    params, batch = jax.device_get(one_device[0].params), training_batch(corpus.train, 16, 16, 0, 0)
    batch.weights[[0, 1, 8, 9]] = 0
    batch.weights[5, 3:] = 0

    def plain(params):
        logits = Transformer(CONFIG).logits(params, batch.inputs)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.targets)
        return losses[batch.weights > 0].mean()

    ours = jax.device_get(jax.jit(trainer(layout, micro_batch=2).gradient)(params, batch))
    assert optax.tree.allclose(ours, jax.jit(jax.value_and_grad(plain))(params), atol=1e-6)


def test_validation_loss_is_the_same_at_any_batch_size(corpus, one_device):
    def score(size):
        scorer = trainer(micro_batch=1)
        scorer.batch_shape = size, 16
        batches = validation_batches(corpus.validation[0].tokens, 16, size)
        return scorer.evaluate(one_device[0].params, batches)

    assert score(7) == pytest.approx(score(16), rel=1e-6)


@pytest.mark.parametrize(
    ("shape", "layout", "micro_batch"),
    [
        ({"width": 2, "heads": 1, "context": 2}, Layout(), 1),
        ({"width": 30, "heads": 3, "kv_heads": 1, "context": 7, "window": 3}, Layout(fsdp=4), 2),
        ({}, Layout(2, 2, 2), 4),
    ],
    ids=["least", "odd", "tensor"],
)
def test_bfloat16_trains_shapes_that_xla_treats_apart(corpus, shape, layout, micro_batch):
    ours = trainer(layout, micro_batch, CpuKernels("bfloat16"), config=replace(CONFIG, **shape))
    _, losses = train(ours, corpus)
    assert np.mean(losses[-5:]) < losses[0]
