"""Measuring a device's float32 FMA rate and copy bandwidth."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.backends import Backend
from kernelpipe.backends.own_kernels import LARGEST_GROUP, OwnKernels, usual_group
from kernelpipe.backends.timing import timer_for

CHAINS = 12
LAUNCHES = 8  # the fastest counts, since a ceiling is what the device can do
SHARED_CORES_S = 0.25  # a CPU is tried for this long, so that one launch has its cores to itself


class Ceilings(NamedTuple):
    flops_per_second: float
    bytes_per_second: float


def measure_ceilings(backend: Backend) -> Ceilings:
    device, timer = backend.device, timer_for(backend.queue)
    on_cpu = device.kind == "cpu"
    width = device.usable_width if on_cpu else 1
    source_file = Path(__file__).with_suffix(".cl")
    kernels = OwnKernels(backend, source_file, WIDTH=width, CHAINS=CHAINS, GROUP=LARGEST_GROUP)
    group = min(usual_group(backend), kernels.group)

    def fastest(*launch: Any) -> float:
        samples: list[float] = []
        deadline = time.perf_counter() + (SHARED_CORES_S if on_cpu else 0)
        while not samples or time.perf_counter() < deadline:
            timed = timer.time_plan(lambda: None, lambda: [kernels.launch(*launch)], LAUNCHES, commands=1)
            samples += [sample.whole for sample in timed]
        return max(min(samples), 1e-9)

    groups, steps = device.compute_units * 32, (1 << 15) // group if on_cpu else 1 << 12
    sums = backend.upload(np.zeros((CHAINS + groups * group) * width, np.float32))
    arithmetic = fastest(
        "multiply_add", groups, group, sums, np.int32(steps), np.float32(0.99), np.float32(0.37)
    )

    nbytes = min(128 << 20 if on_cpu else 1 << 30, device.global_mem_size // 8 >> 20 << 20)
    source, target = backend.allocate(nbytes), backend.allocate(nbytes)
    backend.fill(source, np.uint32(0x3F9D3F9D), nbytes)
    traffic = fastest("copy", nbytes // 16 // kernels.group, kernels.group, source, target)
    return Ceilings(2 * groups * group * width * CHAINS * steps / arithmetic, 2 * nbytes / traffic)
