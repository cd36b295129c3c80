from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.model.cpu_kernels import CpuKernels
from lab.train.recipe import MOMENTUM, Recipe, muon

RECIPE = Recipe(batch_size=4, learning_rate=0.03, weight_decay=0, warmup_steps=20, cooldown=0.2)


def test_the_rate_warms_up_holds_and_falls_as_one_minus_a_root():
    factors = [RECIPE.rate_factor(step, 500) for step in (0, 9, 19, 400, 425, 481)]
    assert factors == pytest.approx([0.05, 0.5, 1, 1, 0.5, 0.1])


@given(st.integers(20, 500), st.integers(1, 500))
def test_budgets_share_the_schedule_up_to_the_fork(steps, more):
    for step in range(RECIPE.fork_step(steps)):
        assert RECIPE.rate_factor(step, steps) == RECIPE.rate_factor(step, steps + more)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 6e-2)])
def test_muon_takes_the_steps_of_optax(precision, tolerance):
    chance = np.random.default_rng(0)
    shapes = [(16, 16), (16, 64), (64, 16), (16, 64)]
    params, *grads = [[chance.normal(size=s).astype("f4") for s in shapes] for _ in range(4)]

    def last_update(optimizer):
        state, update = optimizer.init(params), jax.jit(optimizer.update)
        for grad in grads:
            updates, state = update(grad, state, params)
        return updates

    # Optax corrects the bias of its momentum, which fades. Its count starts late, to skip that.
    peer = optax.contrib.muon(0.02, beta=MOMENTUM, weight_decay=0.1)
    late = optax.GradientTransformation(
        lambda params: optax.tree.set(peer.init(params), count=np.int32(1000)), peer.update
    )
    ours = last_update(muon(0.02, 0.1, CpuKernels(precision)))
    for one, other in zip(ours, last_update(late), strict=True):
        assert np.linalg.norm(one - other) < tolerance * np.linalg.norm(other)


def test_the_cosine_schedule_is_that_of_optax_and_shares_no_trunk():
    recipe, peer = replace(RECIPE, schedule="cosine"), optax.cosine_decay_schedule(1, 500, 0.1)
    for step in (19, 100, 499):
        assert recipe.rate_factor(step, 500) == pytest.approx(float(peer(step)), rel=1e-5)
    assert recipe.fork_step(500) == 0
