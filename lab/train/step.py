"""The training step: one jitted program over a mesh, for any loss, optimizer and batches."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec, use_abstract_mesh
from jaxtyping import Array, Float, PyTree

from lab.data.batches import Batch
from lab.model.sharding import BATCH_AXES, spread, ways
from lab.train.mesh import shard_like

# From params, inputs, targets and weights to the weighted sum of the targets' losses.
Loss = Callable[[PyTree, Array, Array, Array], Float[Array, ""]]


class State(NamedTuple):
    params: PyTree
    optimizer: optax.OptState


class Trainer:
    """Makes, trains and scores a sharded state.

    A dispatch runs up to `steps` steps. How many it runs, and at what rates, are arguments, so
    every budget shares one compilation. A device takes `micro_batch` sequences at a time. Batches
    come with only the `rows` that this host's devices take.
    """

    def __init__(
        self,
        init: Callable[[Array], PyTree],
        loss: Loss,
        optimizer: optax.GradientTransformation,
        mesh: Mesh,
        batch_shape: tuple[int, int],
        micro_batch: int,
        steps: int,
    ) -> None:
        self.loss, self.optimizer, self.mesh = loss, optimizer, mesh
        self.batch_shape, self.micro_batch, self.steps = batch_shape, micro_batch, steps

        def new_state(seed: Array) -> State:
            params = nn.unbox(init(jax.random.key(seed)))
            return State(params, optimizer.init(params))

        named = jax.eval_shape(init, jax.random.key(0))
        params = nn.unbox(named)
        self.abstract = shard_like(
            State(params, jax.eval_shape(optimizer.init, params)), named, mesh
        )
        self._shardings = jax.tree.map(lambda array: array.sharding, self.abstract)
        self._whole = NamedSharding(mesh, PartitionSpec())
        self._split = NamedSharding(mesh, PartitionSpec(None, BATCH_AXES))
        shares = self._split.addressable_devices_indices_map((1, *batch_shape)).values()
        self.rows = np.unique([np.arange(batch_shape[0])[share[1]] for share in shares if share])

        self.new_state = jax.jit(new_state, out_shardings=self._shardings)
        self._score = jax.jit(self._summed_loss, out_shardings=self._whole)

    def state_of(self, params: PyTree) -> State:
        """A state that starts from a copy of some weights."""
        params = jax.device_put(jax.tree.map(jnp.copy, params), self._shardings.params)
        moments = jax.jit(self.optimizer.init, out_shardings=self._shardings.optimizer)(params)
        return State(params, moments)

    def load(self, batches: Sequence[Batch]) -> Batch:
        """Send the batches of a dispatch to the devices, which may still be at work on the last."""
        return self._put([*batches, *[batches[-1]] * (self.steps - len(batches))])

    def train(
        self, state: State, loaded: Batch, factors: Sequence[float]
    ) -> tuple[State, Float[Array, "steps 2"]]:
        """Take a step at each factor of the learning rate. `state` is used up.

        The first rows of the array hold each step's loss and gradient norm.
        """
        rates = np.array([*factors, *[0] * (self.steps - len(factors))], np.float32)
        return self.program(state, loaded, rates, np.int32(len(factors)))

    def evaluate(self, params: PyTree, batches: Iterable[Batch]) -> float:
        """The summed loss of all the batches, in nats."""
        return sum(float(self._score(params, self._put([batch]))) for batch in batches)

    @cached_property
    def program(self) -> jax.stages.Compiled:
        return self.trace().lower().compile()

    @property
    def program_bytes(self) -> int:
        """What the compiled step needs on a device. XLA's own peak leaves temporaries out."""
        memory = self.program.memory_analysis()
        sizes = ("argument", "output", "temp", "alias")
        arguments, outputs, temporaries, aliases = (
            getattr(memory, f"{name}_size_in_bytes", 0) for name in sizes
        )
        return arguments + outputs + temporaries - aliases

    def trace(self) -> jax.stages.Traced:
        """The step on abstract shapes, which can be lowered for any platform."""
        shape = (self.steps, *self.batch_shape)
        batches = Batch._make(jax.ShapeDtypeStruct(shape, dtype) for dtype in ("i4", "i4", "f4"))
        run = jax.jit(
            self._run,
            in_shardings=(self._shardings, self._split, self._whole, self._whole),
            out_shardings=(self._shardings, self._whole),
            donate_argnums=0,
        )
        return run.trace(self.abstract, batches, np.zeros(self.steps, np.float32), np.int32(0))

    def gradient(self, params: PyTree, batch: Batch) -> tuple[Array, PyTree]:
        """The weighted mean loss and its gradient."""
        # Normalized over the whole batch first, so that micro-batches simply add up.
        total = batch.weights.sum()
        batch = batch._replace(weights=batch.weights / jnp.where(total > 0, total, 1))
        shardings = self._whole, self._shardings.params
        return self._sum_over_batch(jax.value_and_grad(self.loss), params, batch, shardings)

    def _run(
        self, state: State, batches: Batch, factors: Array, count: Array
    ) -> tuple[State, Array]:
        def step(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            (params, moments), metrics = carry
            loss, grads = self.gradient(params, Batch(*(part[index] for part in batches)))
            with use_abstract_mesh(self.mesh.abstract_mesh):
                updates, moments = self.optimizer.update(grads, moments, params)
            params = optax.tree.add_scale(params, factors[index], updates)
            metrics = metrics.at[index].set(jnp.stack([loss, optax.tree.norm(grads)]))
            return State(params, moments), metrics

        return jax.lax.fori_loop(0, count, step, (state, jnp.zeros((self.steps, 2))))

    def _summed_loss(self, params: PyTree, batches: Batch) -> Array:
        batch = Batch(*(part[0] for part in batches))
        return self._sum_over_batch(self.loss, params, batch, self._whole)

    def _put(self, batches: Sequence[Batch]) -> Batch:
        shape, parts = (len(batches), *self.batch_shape), map(np.stack, zip(*batches, strict=True))
        return Batch(
            *(jax.make_array_from_process_local_data(self._split, x, shape) for x in parts)
        )

    def _sum_over_batch(
        self, function: Callable[..., PyTree], params: PyTree, batch: Batch, shardings: PyTree
    ) -> PyTree:
        """Add up `function` over micro-batches, into sums with these shardings."""
        if self.mesh.size == self.mesh.shape["data"]:
            # Weights are whole, so each device works alone. Left to the compiler, devices would
            # exchange gradients after every micro-batch.
            def alone(params: PyTree, share: Batch) -> PyTree:
                parts = [x.reshape(-1, self.micro_batch, x.shape[-1]) for x in share]
                return jax.lax.psum(_sum(function, params, parts), BATCH_AXES)

            specs = PartitionSpec(), PartitionSpec(BATCH_AXES)
            return jax.shard_map(
                alone, mesh=self.mesh, in_specs=specs, out_specs=specs[0], check_vma=False
            )(params, batch)

        def micro_batches(x: Array) -> Array:
            """Each has some rows from every device, so that no row moves."""
            x = x.reshape(ways("batch"), -1, self.micro_batch, x.shape[-1]).swapaxes(0, 1)
            return spread(x.reshape(len(x), -1, x.shape[-1]), "micro", "batch")

        def sharded(*inputs: PyTree) -> PyTree:
            return jax.lax.with_sharding_constraint(function(*inputs), shardings)

        with use_abstract_mesh(self.mesh.abstract_mesh):
            return _sum(sharded, params, [micro_batches(jnp.asarray(x)) for x in batch])


def _sum(function: Callable[..., PyTree], params: PyTree, parts: list[PyTree]) -> PyTree:
    first = [x[0] for x in parts]
    if len(parts[0]) == 1:
        return function(params, *first)
    function = jax.jit(function)  # Traced once, for both its shape and the loop.

    def add(total: PyTree, part: list[Array]) -> tuple[PyTree, None]:
        return optax.tree.add(total, function(params, *part)), None

    zeros = optax.tree.zeros_like(jax.eval_shape(function, params, *first))
    return jax.lax.scan(add, zeros, parts)[0]
