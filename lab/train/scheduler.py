"""Runs units side by side, each on its share of the devices and under its own lock."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import jax
from filelock import BaseFileLock, FileLock, Timeout

from lab.train.trunk import Observer, Run
from lab.train.unit import Unit

POLL_SECONDS = 0.25

log = logging.getLogger(__name__)


def train(units: Sequence[Unit], observer: Observer | None = None, save_every: float = 60) -> None:
    """Return once every point has a result, whether this process trained it or another did.

    On Ctrl-C or an error, the units that are running save their state before it is raised.
    """
    # Longest first, so that no device idles at the end.
    queue = sorted(units, key=lambda u: u.tokens(u.steps_left()) * u.config.flops_per_token)[::-1]
    free = list(jax.devices())
    running: dict[Future[None], list[Any]] = {}
    stop = threading.Event()
    waited = False

    def work(unit: Unit, devices: list[Any], lock: BaseFileLock) -> None:
        try:
            Run(unit, devices, observer or Observer(), stop, save_every).train()
        finally:
            lock.release()

    with ThreadPoolExecutor(len(free)) as threads:
        try:
            while (queue := [unit for unit in queue if unit.pending()]) or running:
                for unit in list(queue):
                    share = unit.placement.layout.size
                    if share <= len(free) and (lock := _try_lock(unit)):
                        queue.remove(unit)
                        devices, free = free[:share], free[share:]
                        running[threads.submit(work, unit, devices, lock)] = devices
                if not running:
                    if not waited:
                        rungs = ", ".join(unit.rung for unit in queue)
                        log.info("Waiting for another process, which is training %s.", rungs)
                    waited = True
                    time.sleep(POLL_SECONDS)
                for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                    future.result()
                    free = sorted(free + running.pop(future), key=jax.devices().index)
        finally:
            stop.set()


def _try_lock(unit: Unit) -> BaseFileLock | None:
    """The operating system frees this lock when its holder dies, however that happens."""
    unit.folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(unit.folder / ".lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock
