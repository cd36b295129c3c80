"""Several processes as one machine, on JAX's distributed runtime.

Every host runs the same units in the same order. The first one leads: it alone reads and writes
the sweep's folder, and tells the others what it found there. With one host, all of this is plain.
"""

import importlib.util
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from lab.errors import HostError, InputError

# How long a host can be silent, or late to leave, before the others give up.
TIMEOUTS: dict[str, Any] = {"heartbeat_timeout_seconds": 20, "shutdown_timeout_seconds": 60}
# The count of processes and the index of this one, as srun and mpirun give them.
LAUNCHERS = {"OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK", "SLURM_STEP_NUM_TASKS": "SLURM_PROCID"}


def join(coordinator: str | None = None, count: int | None = None, index: int | None = None) -> int:
    """Join the other hosts if there are any, before JAX computes. Returns how many there are."""
    for count_name, index_name in LAUNCHERS.items():
        if count is None and int(os.environ.get(count_name, 1)) > 1:
            count, index = int(os.environ[count_name]), int(os.environ[index_name])
    # That service would swallow SIGTERM, on which a sweep saves and exits.
    jax.config.update("jax_enable_preemption_service", False)
    if (coordinator, count, index) == (None, None, None):
        if importlib.util.find_spec("libtpu") and os.environ.get("JAX_PLATFORMS") != "cpu":
            with suppress(ValueError):  # This is no TPU machine after all.
                jax.distributed.initialize(**TIMEOUTS)
        return 1
    if count is None or index is None or not 0 <= index < count:
        raise InputError("--coordinator needs --hosts N, and a --host-index from 0 to N - 1.")
    if coordinator and not coordinator.rpartition(":")[2].isdecimal():
        raise InputError(
            f"--coordinator {coordinator}: give an address and a port, as 10.0.0.1:8476."
        )
    # JAX gives each process a GPU of its own under Slurm and Open MPI 4, but misses Open MPI 5.
    card = os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK")
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            local_device_ids=int(card) if card else None,
            # Otherwise it listens on every interface.
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
            **TIMEOUTS,
        )
    except ValueError as error:
        raise InputError(
            f"Give --coordinator ADDRESS:PORT, of the first of {count} hosts."
        ) from error
    return count


def leads() -> bool:
    return jax.process_index() == 0


@contextmanager
def failures() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if jax.process_count() == 1:
            raise
        cause = str(error).strip().partition("\n")[0][:300]
        raise HostError(
            f"A step failed, as it does when another host is lost ({cause})."
        ) from error


def meet() -> None:
    """Wait for the other hosts."""
    any_of(False)


def any_of(*flags: bool) -> list[bool]:
    """Whether each flag is set on any host. Every host waits here for the others."""
    if jax.process_count() == 1:
        return list(flags)
    return list(multihost_utils.process_allgather(np.array(flags)).any(0))


def from_leader(find: Callable[[], Any]) -> Any:
    """What `find` gives on the leader, which JSON must be able to hold."""
    if jax.process_count() == 1:
        return find()
    message = json.dumps(find() if leads() else None).encode()
    # In few sizes, since each is a program to compile.
    size = int(multihost_utils.broadcast_one_to_all(np.int32(1024 * (1 + len(message) // 1024))))
    padded = np.frombuffer(message.ljust(size), np.uint8).astype(np.int32)
    return json.loads(multihost_utils.broadcast_one_to_all(padded).astype(np.uint8).tobytes())
