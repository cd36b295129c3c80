"""What can be known of accelerators without one: programs that lower, and choices that hold."""

from dataclasses import replace

import flax.linen as nn
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.errors import InputError
from lab.model import accelerator_kernels, checks
from lab.model.accelerator_kernels import AcceleratorKernels
from lab.model.config import ModelConfig, default_heads
from lab.model.cpu_kernels import CpuKernels
from lab.model.transformer import Transformer
from lab.train import costs, machine
from lab.train.compiling import compile_step, make_trainer, trusted_kernels
from lab.train.mesh import Layout
from lab.train.placement import Placement, place
from lab.train.recipe import Recipe
from lab.train.unit import Unit

SMALL = ModelConfig(512, 256, 256, 1, 4, kv_heads=2, window=100)
SEVEN_B = ModelConfig(50_304, 2048, 4096, 32, 32)
GPT2 = ModelConfig(50_304, 1024, 768, 12, 12)


@pytest.mark.parametrize("layout", [Layout(data=8), Layout(2, 2, 2)], ids=str)
def test_the_whole_sharded_step_lowers_for_tpu(layout):
    kernels, placement = AcceleratorKernels("bfloat16", "splash"), Placement(layout, 1, 4, True)
    trainer = make_trainer(SMALL, Recipe(16), kernels, placement, jax.devices())
    program = trainer.trace().lower(lowering_platforms=("tpu",)).as_text()
    assert program.count("tpu_custom_call") >= 3  # The forward kernel, and two for its gradient.


@pytest.mark.external
def test_a_7b_step_compiles_with_the_planned_bytes():
    node = machine.named("8xh100")
    placement = place(SEVEN_B, 1024, "bfloat16", node)
    assert 6.5e9 < SEVEN_B.params < 7e9
    assert placement.memory < node.memory
    kernels = AcceleratorKernels("bfloat16", "cudnn", emulate=True)
    trainer = make_trainer(SEVEN_B, Recipe(1024), kernels, placement, jax.devices())
    compiled = trainer.program.memory_analysis().alias_size_in_bytes  # What is donated.
    assert compiled == pytest.approx(costs.state_bytes(SEVEN_B, placement.layout), rel=1e-6)
    assert compiled == pytest.approx(costs.state_bytes(SEVEN_B, Layout()) / 8, rel=1e-6)


def test_a_right_kernel_passes_its_check():
    assert checks.fault(AcceleratorKernels("bfloat16", "cudnn", emulate=True), SMALL) is None


@pytest.mark.parametrize("fault", ["window", "gradient", "nan"])
def test_a_subtly_wrong_kernel_is_caught(monkeypatch, fault):
    right = accelerator_kernels._cudnn

    def wrong(window, emulate, query, key, value):
        key = jax.lax.stop_gradient(key) if fault == "gradient" else key
        mixed = right(window + (fault == "window"), emulate, query, key, value)
        return mixed.at[0, 0, 0, 0].set(float("nan")) if fault == "nan" else mixed

    monkeypatch.setattr(accelerator_kernels, "_cudnn", wrong)
    kernels = AcceleratorKernels("bfloat16", "cudnn", emulate=True)
    assert checks.fault(kernels, SMALL).startswith("attention is off by")


def test_a_kernel_that_the_chip_refuses_gives_way_to_a_plain_one(caplog):
    kernels = trusted_kernels(SMALL, "bfloat16", machine.named("h100"))  # But this is a CPU.
    assert str(kernels) == "plain attention, chunked loss"
    assert "cannot use cudnn attention" in caplog.text


def test_a_step_that_outgrows_its_plan_takes_less_at_a_time(corpus, tmp_path):
    config, here = ModelConfig(304, 256, 16, 1, 2), replace(machine.detect(), platform="cpu")
    greedy = Placement(Layout(), 16, 1, memory=10**12)
    unit = Unit(config, Recipe(16), 0, "float32", corpus, (20,), here, greedy, tmp_path)
    tight = replace(unit, machine=replace(here, memory=8e6))
    trainer, _, placement = compile_step(tight, jax.devices()[:1])
    assert placement.micro_batch < 16
    assert trainer.program_bytes <= 8e6
    with pytest.raises(InputError, match="does not fit"):
        compile_step(replace(unit, machine=replace(here, memory=1e4)), jax.devices()[:1])


def test_small_rungs_take_one_device_and_large_ones_shard():
    node = machine.named("8xh100")
    assert place(SMALL, 16, "bfloat16", node).layout == Layout()
    assert place(GPT2, 128, "bfloat16", node).layout == Layout(data=8)
    assert place(SEVEN_B, 1024, "bfloat16", node).layout == Layout(fsdp=8)


def test_less_memory_means_smaller_micro_batches_and_then_remat():
    card = machine.named("h100")
    ways = [place(GPT2, 128, "bfloat16", replace(card, memory=m)) for m in (72e9, 20e9, 5e9)]
    assert ways[0].micro_batch > ways[1].micro_batch
    assert [way.remat for way in ways] == [False, False, True]


@given(
    st.sampled_from(["h100", "3xa100", "8xh200", "64xh100", "4xv4", "8xv5e", "256xv5p"]),
    st.integers(1, 600),
    st.integers(1, 2048),
)
def test_a_placement_splits_the_batch_evenly_over_devices_that_exist(name, size, batch_size):
    here, config = (
        machine.named(name),
        ModelConfig(32_768, 1024, 8 * size, 8, default_heads(8 * size)),
    )
    if placement := place(config, batch_size, "bfloat16", here):
        layout = placement.layout
        assert batch_size % (layout.batch_ways * placement.micro_batch) == 0
        assert layout.size == here.devices if here.hosts > 1 else layout.size <= here.devices
    else:
        assert here.hosts > 1
        assert batch_size % here.devices


def test_the_plan_allows_for_what_the_compiler_needs():
    config, placement = ModelConfig(512, 256, 32, 4, 2), Placement(Layout(), 8, 1)
    trainer = make_trainer(config, Recipe(8), CpuKernels(), placement, jax.devices()[:1])
    planned = costs.step_bytes(config, Layout(), 8, remat=False, flash=False, on_cpu=True)
    assert trainer.program_bytes <= planned <= 3 * trainer.program_bytes


def test_remat_keeps_little_for_the_backward_pass():
    def kept(remat):
        model, tokens = (
            Transformer(ModelConfig(64, 256, 32, 6, 2), remat=remat),
            np.zeros((8, 256), int),
        )
        params = nn.unbox(jax.eval_shape(model.new_params, jax.random.key(0)))
        pull = jax.eval_shape(
            lambda p: jax.vjp(lambda p: model.loss(p, tokens, tokens, 1.0), p)[1], params
        )
        return sum(array.size for array in jax.tree.leaves(pull))

    assert kept(True) < kept(False) / 10
