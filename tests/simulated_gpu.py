"""A GPU as formulas: tiles in waves, split reductions, a memory roof, and noise."""

import math
import zlib

import numpy as np

from kernelpipe import Launch
from kernelpipe.solver import Plan
from kernelpipe.tuning.dispatch_fit import Sample

UNITS = 132
# Rows and columns of a tile, resident groups, share of the peak, and whether it splits the reduction.
VARIANTS = [
    (128, 256, 1, 0.93, False),
    (128, 128, 2, 0.88, True),
    (64, 128, 3, 0.80, False),
    (128, 64, 3, 0.78, True),
    (64, 64, 4, 0.68, True),
    (64, 32, 6, 0.50, True),
    (64, 16, 8, 0.36, True),
    (16, 4, 16, 0.10, True),
]


def run(variant, problem):
    tile_m, tile_n, resident, efficiency, may_split = variant
    batch, m, n, k = problem.extents
    tiles = batch * math.ceil(m / tile_m) * math.ceil(n / tile_n)
    splits = max(1, min(UNITS * resident // tiles, k // 128, 32)) if may_split else 1
    full, last = divmod(math.ceil(tiles * splits / UNITS), resident)
    group = 2 * tile_m * tile_n * (math.ceil(k / splits / 16) * 16 + 40) / (4.5e11 * efficiency)
    # A wave that leaves the unit partly empty hides less latency.
    compute = group * (full * resident + math.sqrt(last * resident) * 0.5 + last * 0.5)
    rng = np.random.default_rng(zlib.crc32(repr(variant).encode()))
    quirks = [
        getattr(problem, "trans_a", 0),
        getattr(problem, "trans_b", 0),
        k % 4,
        n % 4,
        getattr(problem, "r", 1) > 1,
    ]
    compute *= np.prod(np.where(quirks, rng.uniform(1, 1.35, len(quirks)), 1))
    memory = (
        problem.bytes / (5e12 if problem.bytes < 3e7 else 2.8e12) + 4 * tiles * (tile_m + tile_n) * k / 9e12
    )
    seconds = 4e-6 + (compute**3 + memory**3) ** (1 / 3)
    kernel = f"multiply_{quirks[0]:d}{quirks[1]:d}"
    launches, scratch = [Launch(kernel, (256 * tiles, splits), (256, 1))], {}
    if splits > 1:
        scratch = {"parts": 4 * batch * m * n * splits}
        launches.append(Launch("reduce", (math.ceil(batch * m * n / 256) * 256,), (256,)))
        seconds += 3e-6 + 2 * scratch["parts"] / 4e12
    noise = np.random.default_rng(zlib.crc32(repr((variant, problem.id)).encode())).normal(0, 0.03)
    return Sample(problem, Plan(tuple(launches), scratch), seconds * math.exp(noise))


def samples(problems):
    return {str(variant): [run(variant, problem) for problem in problems] for variant in VARIANTS}
