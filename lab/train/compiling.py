"""Builds a unit's step, with kernels that passed their check and a program that fits."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import flax.linen as nn
import jax

from lab import own
from lab.errors import InputError
from lab.model import checks, own_parts
from lab.model.accelerator_kernels import AcceleratorKernels, flash_for
from lab.model.config import ModelConfig
from lab.model.cpu_kernels import CpuKernels
from lab.model.kernels import Kernels, Precision
from lab.model.transformer import Transformer, named_shapes
from lab.train import hosts
from lab.train.machine import Machine
from lab.train.placement import Placement, ways_to_run
from lab.train.recipe import Recipe
from lab.train.step import Trainer
from lab.train.unit import Unit

log = logging.getLogger(__name__)


class Compiled(NamedTuple):
    trainer: Trainer
    kernels: Kernels
    placement: Placement


def compile_step(unit: Unit, devices: Sequence[Any]) -> Compiled:
    """The plan's memory is an estimate. Where the compiler needs more, take a leaner way."""
    config, recipe, machine = unit.config, unit.recipe, unit.machine
    with jax.default_device(next(d for d in devices if d.process_index == jax.process_index())):
        kernels = trusted_kernels(config, unit.precision, machine)
    placement = unit.placement
    others = ways_to_run(config, recipe.batch_size, unit.precision, machine, placement.layout)
    while True:
        trainer = make_trainer(config, recipe, kernels, placement, devices)
        if not hosts.any_of(_too_large(trainer, machine))[0]:
            return Compiled(trainer, kernels, placement)
        if not (leaner := next((p for p in others if p.memory < placement.memory), None)):
            raise InputError(
                f"Rung {unit.rung} does not fit in the {machine.memory / 1e9:.3g} GB of a device. "
                "Give it more devices in mesh.fsdp, or a smaller data.context."
            )
        log.info("Rung %s needs more memory than planned. Taking less at a time.", unit.rung)
        placement = leaner._replace(dispatch_steps=placement.dispatch_steps)


def make_trainer(
    config: ModelConfig,
    recipe: Recipe,
    kernels: Kernels,
    placement: Placement,
    devices: Sequence[Any],
) -> Trainer:
    model = Transformer(config, kernels, placement.remat)
    return Trainer(
        model.new_params,
        model.loss,
        recipe.optimizer(config.width, kernels),
        placement.layout.mesh(devices),
        (recipe.batch_size, config.context),
        placement.micro_batch,
        placement.dispatch_steps,
    )


def check_own_code(config: ModelConfig, recipe: Recipe) -> None:
    """Meet the faults of a user's block, activation or optimizer before any training."""
    if config.family.own_parts:
        own_parts.check_causal(config)
    if own.is_own(recipe.method):
        params = nn.unbox(named_shapes(config))
        with own.blamed(recipe.method):
            optimizer = recipe.optimizer(config.width, Kernels())
            jax.eval_shape(lambda x: optimizer.update(x, optimizer.init(x), x), params)


def trusted_kernels(config: ModelConfig, precision: Precision, machine: Machine) -> Kernels:
    """The fastest kernels that agree with the reference on this machine."""
    if machine.platform == "cpu":
        return CpuKernels(precision)
    flash = flash_for(machine.platform, precision, config.head_dim, config.context)
    fastest = AcceleratorKernels(precision, flash)
    for kernels in dict.fromkeys([fastest, replace(fastest, flash=None), Kernels(precision)]):
        fault = checks.fault(kernels, config)
        if not hosts.any_of(fault is not None)[0]:
            return kernels
        log.warning("Rung %s cannot use %s: %s.", config.name, kernels, fault or "a host failed")
    raise InputError(f"{machine.kind} miscomputes in {precision}. Try another train.precision.")


def _too_large(trainer: Trainer, machine: Machine) -> bool:
    try:
        return trainer.program_bytes > machine.memory
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):  # A TPU's compiler says so itself.
            raise
        return True
