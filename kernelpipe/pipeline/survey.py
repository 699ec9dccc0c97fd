"""Timing the finalists on generated shapes, to which dispatch is fitted."""

import zlib
from collections import Counter

import numpy as np

from kernelpipe.measure.bench import Bench, Candidate
from kernelpipe.measure.lock import timing_lock
from kernelpipe.measure.records import Record
from kernelpipe.measure.screening import Screening
from kernelpipe.ops import Problem
from kernelpipe.ops.dtypes import DTYPES
from kernelpipe.pipeline.job import Job
from kernelpipe.pipeline.settings_types import QualifySettings

# Generated shapes stay under these FLOPs and bytes: a few milliseconds on a GPU, or on a CPU.
SURVEY_LIMITS = {"gpu": (2e11, 2**30), "cpu": (5e8, 2**26), "other": (5e8, 2**26)}
MOST_HOST_BYTES = 2**27  # where numpy makes the reference. It is still more than a card's cache
SHARE_OF_BUDGET = 0.2  # the fit averages over the shapes, so each time may be rough


def survey(job: Job, bench: Bench, candidates: list[Candidate]) -> list[tuple[Problem, dict[str, Record]]]:
    ops = Counter(candidate.variant.solver.op for candidate in candidates if candidate.variant)
    # With one candidate there is nothing to choose between.
    problems = [problem for op in sorted(ops) if ops[op] > 1 for problem in _generate(job, op)]
    results: list[tuple[Problem, dict[str, Record]]] = []
    screening = Screening(bench, SHARE_OF_BUDGET)
    for problem in sorted(problems, key=lambda problem: problem.flops):
        job.progress(len(results), len(problems), "generated shapes timed")
        results.append((problem, {}))
        with timing_lock(job.device):
            screening.screen_all(candidates, problem, results[-1][1])
    return results


def _generate(job: Job, op: str) -> list[Problem]:
    """Return shapes around the workload's. Each has its own seed, so adding a problem keeps most of them."""
    most_flops, on_device = SURVEY_LIMITS[job.device.kind]
    seeds = {zlib.crc32(p.id.encode()): p for p in job.problems.values() if p.op == op}
    found: dict[Problem, None] = {}
    for turn in range(4 * job.settings(QualifySettings).shapes):
        for seed, problem in sorted(seeds.items()):
            if len(found) == job.settings(QualifySettings).shapes:
                return list(found)
            rng = np.random.default_rng([job.settings(QualifySettings).seed, seed, turn])
            plain = problem.dtype in DTYPES and problem.without_epilogue is problem
            by_kernel = plain and problem.reference_launch()
            most_bytes = on_device if by_kernel else min(on_device, MOST_HOST_BYTES)
            # A problem past the limits takes further steps, each only if it shrinks.
            shape = problem.nearby(rng)
            for _ in range(32):
                if shape.flops <= most_flops and shape.bytes <= most_bytes:
                    found |= {} if shape.id in job.problems else {shape: None}
                    break
                shape = min(
                    shape, shape.nearby(rng), key=lambda p: p.flops / most_flops + p.bytes / most_bytes
                )
    return list(found)
