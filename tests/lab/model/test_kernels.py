import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from lab.model.cpu_kernels import CpuKernels
from lab.model.kernels import Kernels

TOLERANCES = {"float32": 1e-5, "bfloat16": 2e-2}


def normal(*shapes):
    chance = np.random.default_rng(0)
    return [chance.normal(size=shape).astype(np.float32) for shape in shapes]


def assert_alike(function, reference, arguments, tolerance):
    """In value, and in the gradient of each argument."""

    def run(f):
        value, pull = jax.vjp(f, *arguments)
        return value, *pull(jnp.cos(jnp.arange(value.size)).reshape(value.shape))

    for ours, theirs in zip(*jax.jit(lambda: (run(function), run(reference)))(), strict=True):
        assert np.linalg.norm(ours - theirs) <= tolerance * max(np.linalg.norm(theirs), 1)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(("left", "right"), [((2, 32, 16), (16, 64)), ((1, 3, 2), (2, 5))])
def test_matmul_matches_the_reference(precision, left, right):
    arguments = normal(left, right)
    assert_alike(CpuKernels(precision).matmul, jnp.matmul, arguments, TOLERANCES[precision])


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("shape", [(2, 3, 32, 16), (1, 1, 5, 2)])
def test_attention_matches_the_reference(precision, shape):
    arguments, tolerance = normal(shape, shape, shape), TOLERANCES[precision]
    assert_alike(CpuKernels(precision).attention, Kernels().attention, arguments, tolerance)


def test_the_reference_attention_is_that_of_jax():
    def theirs(*arrays):
        swapped = (x.swapaxes(1, 2) for x in arrays)
        return jax.nn.dot_product_attention(*swapped, is_causal=True).swapaxes(1, 2)

    assert_alike(Kernels().attention, theirs, normal(*[(2, 3, 9, 4)] * 3), 1e-5)


@pytest.mark.parametrize("kernels", [Kernels(), CpuKernels("bfloat16")], ids=["plain", "cpu"])
@pytest.mark.parametrize("scale", [1, 300])
def test_cross_entropy_is_that_of_optax(kernels, scale):
    targets = np.random.default_rng(1).integers(50, size=(3, 7))
    assert_alike(
        lambda logits: kernels.cross_entropy(logits, targets),
        lambda logits: optax.softmax_cross_entropy_with_integer_labels(logits, targets),
        [scale * normal((3, 7, 50))[0]],
        1e-5,
    )
