"""A mesh of devices, and how weights and optimizer state are spread over it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import flax.linen as nn
import jax
from jax.experimental.mesh_utils import create_device_mesh
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from lab.model import sharding


@dataclass(frozen=True)
class Layout:
    """How many ways the batch is split (data), the batch and state (fsdp), and each matmul."""

    data: int = 1
    fsdp: int = 1
    tensor: int = 1

    def __str__(self) -> str:
        return f"{self.data}×{self.fsdp}×{self.tensor}"

    @property
    def size(self) -> int:
        return self.data * self.fsdp * self.tensor

    @property
    def batch_ways(self) -> int:
        return self.data * self.fsdp

    def mesh(self, devices: Sequence[Any]) -> Mesh:
        """The last axes, which talk most, get the devices that are closest."""
        names, shape = zip(*asdict(self).items(), strict=True)
        grid = create_device_mesh(shape, devices, allow_split_physical_axes=True)
        return Mesh(grid, names, axis_types=(AxisType.Auto,) * 3)


def shard_like(state: PyTree, params: PyTree, mesh: Mesh) -> PyTree:
    """Abstract `state` with shardings, from abstract `params` that still carry their axis names.

    An array is sharded as the weight whose path ends its own and whose shape it has, which finds
    the moments of any Optax optimizer.
    """
    weights = dict(jax.tree.leaves_with_path(params, lambda x: isinstance(x, nn.Partitioned)))

    def shard(path: tuple[Any, ...], array: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        weight = next((weights[path[n:]] for n in range(len(path)) if path[n:] in weights), None)
        spec = PartitionSpec()
        if isinstance(weight, nn.Partitioned) and weight.value.shape == array.shape:
            spec = sharding.partition(array.shape, weight.names, sharding.WEIGHTS, mesh.shape)
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map_with_path(shard, state)
