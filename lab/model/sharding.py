"""From the names that the model gives to the axes of its arrays, to the axes of the mesh.

An axis that does not divide evenly is not split. Without a mesh, as on one device's own share of
the work, nothing here has any effect.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import jax
from jax.sharding import PartitionSpec, get_abstract_mesh
from jaxtyping import Array

BATCH_AXES = ("data", "fsdp")
Rules = Mapping[str, tuple[str, ...]]
TENSOR: Rules = {"heads": ("tensor",), "hidden": ("tensor",), "vocab": ("tensor",)}
WEIGHTS: Rules = {**TENSOR, "width": ("fsdp",)}
ACTIVATIONS: Rules = {
    **TENSOR,
    "batch": BATCH_AXES,
    "scored": ("tensor",),
    "stack": ("fsdp", "data"),
}


def partition(
    shape: Sequence[int], names: Sequence[str | None], rules: Rules, sizes: Mapping[str, int]
) -> PartitionSpec:
    def split(length: int, name: str | None) -> tuple[str, ...] | None:
        axes = rules.get(name or "")
        return axes if axes and length % math.prod(sizes[axis] for axis in axes) == 0 else None

    return PartitionSpec(*map(split, shape, names))


def ways(name: str) -> int:
    """How many ways the compiler is to split an axis of this name."""
    mesh = get_abstract_mesh()
    return math.prod(mesh.shape[axis] for axis in ACTIVATIONS[name]) if mesh.auto_axes else 1


def spec_of(x: Array, *names: str) -> PartitionSpec:
    """How to split an activation whose first axes have these names."""
    mesh = get_abstract_mesh()
    return partition(x.shape, names, ACTIVATIONS if mesh.auto_axes else {}, mesh.shape)


def spread(x: Array, *names: str) -> Array:
    """Say how an activation is split, so that the compiler gathers weights and not activations."""
    if not get_abstract_mesh().auto_axes:
        return x
    return jax.lax.with_sharding_constraint(x, spec_of(x, *names))


def on_each_device(
    function: Callable[..., Array], inputs: Sequence[PartitionSpec], output: PartitionSpec
) -> Callable[..., Array]:
    """Run a function on each device's share, as a kernel that the compiler cannot split needs."""
    if not get_abstract_mesh().auto_axes:
        return function
    return jax.shard_map(function, in_specs=tuple(inputs), out_specs=output, check_vma=False)
