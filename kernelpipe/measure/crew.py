"""Sharing untimed checks among processes. On a GPU a check costs the host far more than the card."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import wait
from typing import Any, TypeVar

from kernelpipe.device import Device
from kernelpipe.ops import Problem

MOST_PROCESSES = 12
CONTEXT_BYTES = 2 << 30  # of the card's memory, for a worker with small problems
COPIES = 16  # of a problem's bytes, for its inputs, references and scratch, with room to spare
_Share = TypeVar("_Share")
_Result = TypeVar("_Result")
_tasks: list[Callable[[int], Any]] = []  # a forked process finds its work here, so that none is pickled


def crew_size(device: Device, problems: Iterable[Problem]) -> int:
    """Return how many processes the host's cores and the device's memory allow."""
    if device.kind != "gpu":
        return 1
    each = CONTEXT_BYTES + COPIES * max((problem.bytes for problem in problems), default=0)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    return max(1, min(MOST_PROCESSES, cores, device.global_mem_size // 2 // each))


def side_by_side(work: Callable[[_Share], _Result], shares: Sequence[_Share], size: int) -> list[_Result]:
    """Return `work` of each share. Several run in forks of this process, which must have no worker yet."""
    if len(shares) < 2:
        return [*map(work, shares)]
    _tasks[:] = [lambda at: work(shares[at])]
    forks = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(min(size, len(shares)), forks, _end_with_parent) as pool:
        return [*pool.map(_do, range(len(shares)))]


def _do(at: int) -> Any:
    return _tasks[0](at)


def _end_with_parent() -> None:
    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        wait([parent.sentinel])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
