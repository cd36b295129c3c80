"""The training step: one jitted program over a mesh, for any loss, optimizer and batches."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, PyTree

from lab.data.batches import Batch
from lab.train.mesh import BATCH_AXES, shard_like

Losses = Callable[[PyTree, Array, Array], Float[Array, "batch time"]]  # params, inputs, targets


class State(NamedTuple):
    params: PyTree
    optimizer: optax.OptState


class Trainer:
    """Makes, trains and scores a sharded state.

    A dispatch runs up to `steps` steps. How many it runs, and at what rates, are arguments, so
    every budget shares one compilation. With `micro_batch`, each device gathers the weights once a
    step and takes that many sequences at a time. Without, the compiler partitions the whole batch.
    """

    def __init__(
        self,
        init: Callable[[Array], PyTree],
        losses: Losses,
        optimizer: optax.GradientTransformation,
        mesh: Mesh,
        batch_shape: tuple[int, int],
        micro_batch: int | None,
        steps: int,
    ) -> None:
        self.losses, self.optimizer, self.mesh = losses, optimizer, mesh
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
        self.new_state = jax.jit(new_state, out_shardings=self._shardings)
        self._program: jax.stages.Compiled | None = None
        self._score = jax.jit(
            partial(self._sum_over_batch, self._summed_loss),
            in_shardings=(self._shardings.params, NamedSharding(mesh, PartitionSpec(BATCH_AXES))),
        )

    def train(
        self, state: State, batches: Sequence[Batch], factors: Sequence[float]
    ) -> tuple[State, Float[Array, "steps 2"]]:
        """Take a step on each batch, at its factor of the learning rate. `state` is used up.

        The first rows of the array hold each step's loss and gradient norm.
        """
        padding = self.steps - len(batches)
        stacked = Batch(*map(np.stack, zip(*batches, *[batches[-1]] * padding, strict=True)))
        rates = np.array([*factors, *[0] * padding], np.float32)
        return self.compile()(state, stacked, rates, np.int32(len(batches)))

    def evaluate(self, params: PyTree, batches: Iterable[Batch]) -> float:
        """The summed loss of all the batches, in nats."""
        return sum(float(self._score(params, batch)) for batch in batches)

    def compile(self) -> jax.stages.Compiled:
        """Compile the step, if that is not done yet."""
        if self._program is None:
            self._program = self._lower().compile()
        return self._program

    def _lower(self) -> jax.stages.Lowered:
        whole = NamedSharding(self.mesh, PartitionSpec())
        split = NamedSharding(self.mesh, PartitionSpec(None, BATCH_AXES))
        shape = (self.steps, *self.batch_shape)
        batches = Batch(
            np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        )
        run = jax.jit(
            self._run,
            in_shardings=(self._shardings, split, whole, whole),
            out_shardings=(self._shardings, whole),
            donate_argnums=0,
        )
        factors = np.zeros(self.steps, np.float32)
        return run.lower(self.abstract, batches, factors, np.int32(0))

    def gradient(self, params: PyTree, batch: Batch) -> tuple[Array, PyTree]:
        """The weighted mean loss and its gradient."""
        # Normalized over the whole batch first, so that micro-batches simply add up.
        total = batch.weights.sum()
        batch = batch._replace(weights=batch.weights / jnp.where(total > 0, total, 1))
        return self._sum_over_batch(jax.value_and_grad(self._summed_loss), params, batch)

    def _run(
        self, state: State, batches: Batch, factors: Array, count: Array
    ) -> tuple[State, Array]:
        def step(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            (params, moments), metrics = carry
            loss, grads = self.gradient(params, Batch(*(part[index] for part in batches)))
            updates, moments = self.optimizer.update(grads, moments, params)
            params = optax.tree.add_scale(params, factors[index], updates)
            metrics = metrics.at[index].set(jnp.stack([loss, optax.tree.norm(grads)]))
            return State(params, moments), metrics

        return jax.lax.fori_loop(0, count, step, (state, jnp.zeros((self.steps, 2))))

    def _summed_loss(self, params: PyTree, batch: Batch) -> Array:
        inputs, targets, weights = map(jnp.asarray, batch)
        return (self.losses(params, inputs, targets) * weights).sum()

    def _sum_over_batch(
        self, function: Callable[[PyTree, Batch], PyTree], params: PyTree, batch: Batch
    ) -> PyTree:
        """Add up `function` over micro-batches, whose activations stay in a core's cache."""
        if self.micro_batch is None:
            return function(params, batch)
        size = self.micro_batch
        function = jax.jit(function)  # Traced once, for both its shape and the loop.

        def on_device(params: PyTree, batch: Batch) -> PyTree:
            def add(total: PyTree, part: Batch) -> tuple[PyTree, None]:
                return optax.tree.add(total, function(params, part)), None

            parts = Batch(*(x.reshape(-1, size, x.shape[-1]) for x in batch))
            shape = jax.eval_shape(function, params, Batch(*(x[0] for x in parts)))
            total, _ = jax.lax.scan(add, optax.tree.zeros_like(shape), parts)
            return jax.lax.psum(total, BATCH_AXES)

        # Left to the compiler, devices would exchange gradients after every micro-batch.
        return jax.shard_map(
            on_device,
            mesh=self.mesh,
            in_specs=(PartitionSpec(), PartitionSpec(BATCH_AXES)),
            out_specs=PartitionSpec(),
            check_vma=False,
        )(params, batch)
