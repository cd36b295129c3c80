"""Runs units side by side, each on its share of the devices and under its own lock."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import jax
from filelock import BaseFileLock, FileLock, Timeout

from lab.errors import InputError
from lab.train import hosts
from lab.train.trunk import Observer, Run
from lab.train.unit import Unit

POLL_SECONDS = 0.25

log = logging.getLogger(__name__)


def train(units: Sequence[Unit], observer: Observer | None = None, save_every: float = 60) -> None:
    """Return once every point has a result, whether this process trained it or another did.

    On Ctrl-C or an error, the units that are running save their state before it is raised.
    """
    with hosts.failures():
        if hosts.leads():
            _lead(units, observer or Observer(), save_every)
            hosts.from_leader(lambda: None)
        else:
            _follow(units, save_every)


def _lead(units: Sequence[Unit], observer: Observer, save_every: float) -> None:
    # Longest first, so that no device idles at the end. This also measures the peak rate of an
    # unknown device, while nothing else runs.
    queue = sorted(units, key=lambda u: u.seconds(u.steps_left()) * u.placement.layout.size)[::-1]
    free = list(jax.devices())
    running: dict[Future[None], list[Any]] = {}
    stop = threading.Event()
    waited = False

    def work(unit: Unit, devices: list[Any], lock: BaseFileLock) -> None:
        try:
            hosts.from_leader(lambda: unit.folder.name)
            Run(unit, devices, observer, stop, save_every).train()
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


def _follow(units: Sequence[Unit], save_every: float) -> None:
    """Train each unit that the leader names, on all the devices, until it names none."""
    by_name, stop = {unit.folder.name: unit for unit in units}, threading.Event()

    def work() -> None:
        while name := hosts.from_leader(lambda: None):
            if name not in by_name:
                raise InputError("This host has other text, settings or code than the first.")
            Run(by_name[name], jax.devices(), Observer(), stop, save_every).train()

    # In a thread, so that a signal finds this one free to ask for a stop.
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(work).result()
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
