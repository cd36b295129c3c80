"""How weights, optimizer state and batches are spread over a mesh of devices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

BATCH_AXES = ("data", "fsdp")
# From the names that the model gives its weights' axes to the axes of the mesh.
RULES = {"width": "fsdp", "heads": "tensor", "hidden": "tensor", "vocab": "tensor"}


@dataclass(frozen=True)
class Layout:
    """How many ways the batch is split (data), the batch and state (fsdp), and each matmul."""

    data: int = 1
    fsdp: int = 1
    tensor: int = 1

    @property
    def size(self) -> int:
        return self.data * self.fsdp * self.tensor

    def mesh(self, devices: Sequence[Any]) -> Mesh:
        grid = np.array(devices).reshape(self.data, self.fsdp, self.tensor)
        return Mesh(grid, (*BATCH_AXES, "tensor"), axis_types=(AxisType.Auto,) * 3)


def shard_like(state: PyTree, params: PyTree, mesh: Mesh) -> PyTree:
    """Abstract `state` with shardings, from abstract `params` that still carry their axis names.

    An array is sharded as the weight whose path ends its own and whose shape it has, which finds
    the moments of any Optax optimizer. An axis that does not divide evenly is not split.
    """
    weights = dict(jax.tree.leaves_with_path(params, lambda x: isinstance(x, nn.Partitioned)))

    def shard(path: tuple[Any, ...], array: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        weight = next((weights[path[n:]] for n in range(len(path)) if path[n:] in weights), None)
        axes = []
        if isinstance(weight, nn.Partitioned) and weight.value.shape == array.shape:
            for name, length in zip(weight.names, array.shape, strict=True):
                axis = RULES.get(str(name))
                axes.append(axis if axis and length % mesh.shape[axis] == 0 else None)
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    return jax.tree.map_with_path(shard, state)
