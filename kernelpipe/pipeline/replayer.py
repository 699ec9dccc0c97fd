"""Boda's inputs through the variants that the pipeline built."""

from pathlib import Path
from typing import Self

import numpy as np

from kernelpipe.backends import Backend
from kernelpipe.backends.worker import Worker, start_worker
from kernelpipe.errors import InputError
from kernelpipe.measure.builds import build_key
from kernelpipe.measure.lock import timing_lock
from kernelpipe.measure.replay import replay
from kernelpipe.ops.problem import Arrays, Problem
from kernelpipe.pipeline.job import Job
from kernelpipe.pipeline.settings_types import RunSettings
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import load_solver


class Replayer:
    """Runs the variants of a job's device in a worker, which it replaces when that is spoiled."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._worker: Worker | None = None
        self._keys = {row["variant"]: row["key"] for row in job.table("builds", ["variant", "key"])}
        timing = job.settings(RunSettings).timing
        # PoCL compiles again at the first launch.
        self._timeout = timing.timeout_s + timing.build_timeout_s

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def output(self, variant: Variant, problem: Problem, inputs: Arrays) -> np.ndarray:
        """Raises Failure if the kernel crashes or passes the deadline."""
        job, key = self._job, self._keys[variant.id]
        if problem.kernel_macros:
            key = build_key(variant.built_for(problem), job.device)
        entry = job.store.get("builds", key)
        if not entry:
            raise InputError(f"{job.store_path} has lost the binary of {variant.id}. Delete {job.folder}.")
        if not (self._worker and self._worker.usable):
            self.__exit__()
            self._worker = start_worker(job.device)
        self._worker.call(_import, [*job.users_folders, variant.solver.folder], timeout=self._timeout)
        arguments = entry[1], variant.options, variant.plan(problem), problem, inputs
        with timing_lock(job.device):
            return self._worker.call(replay, *arguments, timeout=self._timeout)


def _import(_: Backend, folders: list[Path]) -> None:
    """Plans can hold a solver's own functions, which unpickle only once it is imported."""
    for folder in folders:
        load_solver(folder)
