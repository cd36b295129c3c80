import flax.linen as nn
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.model.config import ModelConfig, default_heads
from lab.model.cpu_kernels import CpuKernels
from lab.model.families import FAMILIES
from lab.model.kernels import Kernels
from lab.model.transformer import Transformer, rotate

CONFIG = ModelConfig(vocab_size=50, context=12, width=16, depth=2, heads=2)
TOKENS = np.random.default_rng(0).integers(50, size=(3, 13))


def shapes(config):
    return nn.unbox(jax.eval_shape(Transformer(config).new_params, jax.random.key(0)))


@pytest.fixture(scope="module")
def params():
    """Random throughout: the zeros of a new model would hide most of its gradients."""
    chance = np.random.default_rng(0)
    return jax.tree.map(lambda x: chance.normal(0, 0.2, x.shape).astype("f4"), shapes(CONFIG))


@pytest.mark.parametrize("config", [CONFIG, ModelConfig(1024, 128, 96, 3, 6, kv_heads=2)])
def test_counts_are_those_of_the_real_weights(config):
    sizes = {
        name: sum(x.size for x in jax.tree.leaves(tree)) for name, tree in shapes(config).items()
    }
    assert config.total_params == sum(sizes.values())
    assert config.params == config.total_params - sizes["embedding"]
    assert config.non_embedding_params == config.params - sizes["head"]


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_every_family_s_counts_are_exact(family):
    config = ModelConfig(100, 32, 48, 3, 4, 2, family=family)
    tree = shapes(config)
    blocks = [x for name in tree if "block" in name for x in jax.tree.leaves(tree[name])]
    assert config.total_params == sum(x.size for x in jax.tree.leaves(tree))
    assert config.params == sum(x.size for x in blocks if x.ndim == 2) + 100 * 48


def test_a_window_costs_time_and_memory_in_proportion_to_the_length():
    def costs(time):
        x = jax.ShapeDtypeStruct((1, 2, time, 16), "f4")
        gradient = jax.grad(lambda *x: CpuKernels().attention(*x, 32).sum(), (0, 1, 2))
        program = jax.jit(gradient).lower(x, x, x).compile()
        return np.array(
            [program.cost_analysis()["flops"], program.memory_analysis().temp_size_in_bytes]
        )

    assert costs(8192) / costs(1024) == pytest.approx(8, rel=0.1)


@pytest.mark.parametrize("kv_heads", [None, 2])
def test_flops_are_those_that_xla_counts(kv_heads):
    config = ModelConfig(2048, 256, 512, 2, 16, kv_heads)
    tokens = np.zeros((1, 256), np.int32)
    gradient = jax.grad(lambda p: Transformer(config).loss(p, tokens, tokens, 1.0))
    counted = jax.jit(gradient).lower(shapes(config)).cost_analysis()["flops"]
    assert counted == pytest.approx(256 * config.flops_per_token, rel=0.02)


def test_no_position_sees_a_later_token(params):
    changed = TOKENS.copy()
    changed[:, 7:] = 0
    logits = jax.jit(Transformer(CONFIG, CpuKernels()).logits)
    before, after = (logits(params, tokens) for tokens in (TOKENS, changed))
    assert np.array_equal(before[:, :7], after[:, :7])
    assert not np.allclose(before[:, 7], after[:, 7])


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 5e-2)])
def test_the_tuned_path_matches_the_float32_reference(params, precision, tolerance):
    def run(model):
        def loss(params):
            return model.loss(params, TOKENS[:, :-1], TOKENS[:, 1:], 1 / 36)

        return jax.tree.leaves(jax.jit(jax.value_and_grad(loss))(params))

    tuned, plain = run(Transformer(CONFIG, CpuKernels(precision))), run(Transformer(CONFIG))
    for ours, theirs in zip(tuned, plain, strict=True):
        assert np.linalg.norm(ours - theirs) < tolerance * np.linalg.norm(theirs)


def test_rotated_scores_depend_only_on_distance():
    query, key = np.random.default_rng(0).normal(size=(2, 1, 1, 1, 8)).repeat(10, axis=3)
    scores = np.asarray(rotate(query, CONFIG)[0, 0] @ rotate(key, CONFIG)[0, 0].T)
    assert np.allclose(scores[1:, 1:], scores[:-1, :-1], atol=1e-5)
    assert not np.isclose(scores[5, 0], scores[5, 1])


@given(st.integers(1, 2000))
def test_any_even_width_has_heads(half):
    heads = default_heads(2 * half)
    assert half % heads == 0
    assert 2 * half // heads <= 128


@pytest.mark.parametrize("kv_heads", [None, 1])
def test_a_new_model_s_last_layer_attends_to_what_followed_the_same_token(kv_heads):
    scores = []

    class Spy(Kernels):
        def attention(self, query, key, value, window):
            scores.append(key[0, 0] @ query[0, 0, -1])
            return super().attention(query, key, value, window)

    model = Transformer(ModelConfig(50, 21, 256, 2, 2, kv_heads), Spy())
    model.logits(
        nn.unbox(jax.jit(model.new_params)(jax.random.key(0))), np.array([[*range(20), 7]])
    )
    assert scores[-1].argmax() == 8
