import math

import jax
import numpy as np
import optax
import pytest

from lab.data.batches import training_batch, validation_batches
from lab.model.config import ModelConfig
from lab.model.cpu_kernels import CpuKernels
from lab.model.transformer import Transformer
from lab.train.mesh import Layout
from lab.train.recipe import Recipe
from lab.train.step import Trainer
from tests.support import VOCAB_SIZE

CONFIG = ModelConfig(VOCAB_SIZE, context=16, width=16, depth=1, heads=2)
RECIPE = Recipe(batch_size=8, learning_rate=0.03, weight_decay=0, warmup_steps=20, cooldown=0.2)


def trainer(layout=None, micro_batch=None, config=CONFIG, precision="float32", optimizer=None):
    model, layout = Transformer(config, CpuKernels(precision)), layout or Layout()
    optimizer = optimizer or RECIPE.optimizer(config.width, model.kernels)
    mesh, shape = layout.mesh(jax.devices()[: layout.size]), (8, config.context)
    return Trainer(model.new_params, model.losses, optimizer, mesh, shape, micro_batch, 10)


def train(trainer, corpus):
    state, losses = trainer.new_state(0), []
    for steps in (range(10), range(10, 20)):
        batches = [training_batch(corpus.train, trainer.batch_shape[1], 8, 0, n) for n in steps]
        state, metrics = trainer.train(state, batches, [RECIPE.rate_factor(n, 99) for n in steps])
        losses += metrics[:, 0].tolist()
    return state, losses


@pytest.fixture(scope="module")
def one_device(corpus):
    return train(trainer(), corpus)


def test_loss_falls_from_that_of_a_uniform_guess(one_device):
    _, losses = one_device
    assert losses[0] == pytest.approx(math.log(VOCAB_SIZE))
    assert losses[-1] < 0.8 * losses[0]


def test_the_step_is_a_plain_optax_loop(corpus):
    optimizer, model = optax.sgd(0.5, momentum=0.9), Transformer(CONFIG)
    ours = trainer(Layout(data=2), micro_batch=2, optimizer=optimizer)
    batches, factors = [training_batch(corpus.train, 16, 8, 0, n) for n in range(3)], [1, 0.5, 0.2]
    params = jax.device_get(ours.new_state(0).params)
    state, metrics = ours.train(ours.new_state(0), batches, factors)

    gradient = jax.jit(jax.value_and_grad(lambda p, b: model.losses(p, *b[:2]).mean()))
    moments = optimizer.init(params)
    for batch, factor, measured in zip(batches, factors, metrics, strict=False):
        loss, grads = gradient(params, batch)
        np.testing.assert_allclose(measured, [loss, optax.tree.norm(grads)], rtol=1e-5)
        updates, moments = optimizer.update(grads, moments)
        params = optax.apply_updates(params, optax.tree.scale(factor, updates))
    assert optax.tree.allclose(jax.device_get(state.params), params, atol=1e-6)


@pytest.mark.parametrize(
    ("layout", "micro_batch"), [(Layout(data=2, fsdp=2), 1), (Layout(2, 2, 2), None)], ids=str
)
def test_layouts_agree_and_shard_their_state(corpus, one_device, layout, micro_batch):
    state, losses = train(trainer(layout, micro_batch), corpus)
    np.testing.assert_allclose(losses, one_device[1], atol=1e-4)
    matrices = [array for array in jax.tree.leaves(state) if array.ndim == 2]
    assert len(matrices) > 2 * len(jax.tree.leaves(state.params))  # The moments are among them.
    for array in matrices:
        assert array.addressable_shards[0].data.size * layout.fsdp * layout.tensor == array.size


def test_micro_batches_change_no_gradient_even_when_one_is_masked(corpus, one_device):
    params, batch = one_device[0].params, training_batch(corpus.train, 16, 8, 0, 0)
    batch.weights[:2] = 0
    batch.weights[5, 3:] = 0

    def plain(params):
        return Transformer(CONFIG).losses(params, *batch[:2])[batch.weights > 0].mean()

    ours = jax.jit(trainer(micro_batch=2).gradient)(params, batch)
    assert optax.tree.allclose(ours, jax.jit(jax.value_and_grad(plain))(params), atol=1e-6)


def test_validation_loss_is_the_same_at_any_batch_size(corpus, one_device):
    scorer, params = trainer(micro_batch=1), one_device[0].params
    at_7, at_16 = (
        scorer.evaluate(params, validation_batches(corpus.validation, 16, size)) for size in (7, 16)
    )
    assert at_7 == pytest.approx(at_16, rel=1e-6)


@pytest.mark.parametrize(
    ("width", "heads", "context", "layout", "micro_batch"),
    [(2, 1, 2, Layout(), 1), (30, 3, 7, Layout(fsdp=4), 2), (16, 2, 16, Layout(2, 2, 2), None)],
    ids=["least", "odd", "tensor"],
)
def test_bfloat16_trains_shapes_that_xla_treats_apart(
    corpus, width, heads, context, layout, micro_batch
):
    config = ModelConfig(VOCAB_SIZE, context, width, 1, heads)
    _, losses = train(trainer(layout, micro_batch, config, "bfloat16"), corpus)
    assert np.mean(losses[-5:]) < losses[0]
