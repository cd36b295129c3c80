import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from lab.model.accelerator_kernels import AcceleratorKernels
from lab.model.cpu_kernels import CpuKernels
from lab.model.kernels import Head, Kernels

TOLERANCES = {"float32": 1e-5, "bfloat16": 2e-2}


def normal(*shapes):
    chance = np.random.default_rng(0)
    return [chance.normal(size=shape).astype(np.float32) for shape in shapes]


def assert_alike(function, reference, arguments, tolerance):
    """In value, and in the gradient of each argument."""

    def run(f):
        value, pull = jax.vjp(f, *arguments)
        return value, *pull(jnp.cos(jnp.arange(value.size) + 1).reshape(value.shape))

    for ours, theirs in zip(*jax.jit(lambda: (run(function), run(reference)))(), strict=True):
        assert np.linalg.norm(ours - theirs) <= tolerance * max(np.linalg.norm(theirs), 1)


def assert_attends_as_the_reference(kernels, shape, key_heads, window):
    keys = (shape[0], key_heads, *shape[2:])
    assert_alike(
        lambda *inputs: kernels.attention(*inputs, window),
        lambda *inputs: Kernels().attention(*inputs, window),
        normal(shape, keys, keys),
        TOLERANCES[kernels.precision],
    )


@pytest.mark.parametrize("kind", [CpuKernels, AcceleratorKernels])
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(
    ("left", "right"), [((2, 32, 16), (16, 64)), ((1, 3, 2), (2, 5)), ((8, 320), (320, 16))]
)
def test_matmul_matches_the_reference(kind, precision, left, right):
    assert_alike(kind(precision).matmul, jnp.matmul, normal(left, right), TOLERANCES[precision])


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(
    ("shape", "key_heads", "window"),
    [
        ((2, 3, 32, 16), 3, None),
        ((1, 1, 5, 2), 1, None),
        ((2, 4, 32, 16), 2, 5),
        ((1, 2, 530, 8), 1, None),
    ],
)
def test_cpu_attention_matches_the_reference(precision, shape, key_heads, window):
    assert_attends_as_the_reference(CpuKernels(precision), shape, key_heads, window)


@pytest.mark.parametrize(
    ("flash", "precision", "shape", "key_heads", "window"),
    [
        ("splash", "float32", (2, 2, 384, 64), 2, None),
        ("splash", "float32", (1, 4, 384, 24), 2, 130),
        ("splash", "bfloat16", (1, 2, 256, 128), 1, 7),
        ("cudnn", "float32", (2, 4, 32, 8), 2, 7),
    ],
)
def test_emulated_flash_attention_matches_the_reference(flash, precision, shape, key_heads, window):
    kernels = AcceleratorKernels(precision, flash, emulate=True)
    assert_attends_as_the_reference(kernels, shape, key_heads, window)


@pytest.mark.parametrize(("key_heads", "window"), [(4, None), (2, 3)])
def test_the_reference_attention_is_that_of_jax(key_heads, window):
    def theirs(*arrays):
        swapped, reach = (x.swapaxes(1, 2) for x in arrays), window and (window - 1, 0)
        mixed = jax.nn.dot_product_attention(*swapped, is_causal=True, local_window_size=reach)
        return mixed.swapaxes(1, 2)

    arguments = normal((2, 4, 9, 4), *[(2, key_heads, 9, 4)] * 2)
    assert_alike(lambda *arrays: Kernels().attention(*arrays, window), theirs, arguments, 1e-5)


@pytest.mark.parametrize(
    "kernels",
    [Kernels(), CpuKernels(), *(AcceleratorKernels(chunk_logits=n) for n in (1, 270, 9999))],
    ids=repr,
)
@pytest.mark.parametrize("scale", [1, 100])
def test_the_loss_is_that_of_optax(kernels, scale):
    targets = np.random.default_rng(1).integers(50, size=(3, 7))
    x, head, weights = normal((3, 7, 8), (8, 50), (3, 7))
    weights = weights.clip(min=0)

    def theirs(x, head):
        return (optax.softmax_cross_entropy_with_integer_labels(x @ head, targets) * weights).sum()

    assert_alike(
        lambda *a: kernels.loss(a[0], Head(a[1]), targets, weights), theirs, [x, scale * head], 1e-4
    )


def test_the_logits_never_exist_whole():
    def temporary_bytes(kernels):
        x, head = jax.ShapeDtypeStruct((8, 512, 16), "f4"), jax.ShapeDtypeStruct((16, 8192), "f4")
        labels = np.zeros((8, 512), "i4"), np.ones((8, 512), "f4")
        program = jax.jit(jax.grad(kernels.loss, (0, 1))).lower(x, Head(head), *labels).compile()
        return program.memory_analysis().temp_size_in_bytes

    logit_bytes = 4 * 8 * 512 * 8192
    assert temporary_bytes(Kernels()) >= logit_bytes
    assert temporary_bytes(AcceleratorKernels(chunk_logits=1 << 20)) < logit_bytes / 4
