"""A large reference's epilogue, on the device. numpy would take many seconds for each problem."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kernelpipe.backends.base import Buffer
from kernelpipe.backends.own_kernels import OwnKernels
from kernelpipe.measure.harness import Harness
from kernelpipe.ops import epilogue
from kernelpipe.ops.dtypes import DTYPES
from kernelpipe.ops.expression.evaluation import OVERFLOW

SPOTS = 64  # that numpy computes again
Gather = Callable[[Buffer, str, np.ndarray], np.ndarray]


def finish_on_device(
    harness: Harness, problem: Any, sums: tuple[Buffer, Buffer], inputs: Mapping[str, Buffer], gather: Gather
) -> tuple[Buffer, Buffer] | None:
    """Return the values and the magnitudes, or None if numpy has to decide."""
    if not (kernels := _kernels(harness, problem.epilogue)):
        return None
    count, (plane, channels) = problem.tensors()[problem.output].size, problem.channel_steps
    values, magnitudes = (harness.arena(f"finished {name}", 4 * count).whole for name in ("values", "sizes"))
    odd, (unit, slack) = harness.backend.upload(flag := np.zeros(1, np.int32)), problem.sum_error_terms
    kernels.launch(
        "finish",
        -(-count // kernels.group),
        kernels.group,
        *(*sums, values, magnitudes, odd, *np.array([count, plane, channels], np.int64)),
        np.int32(DTYPES[problem.dtype].code),
        *np.array([unit, slack, OVERFLOW[problem.dtype]]),
        *(inputs[name] for name in problem.extra_inputs),
    )
    if harness.backend.read(odd, flag)[0]:
        return None
    where = np.array([0, count - 1, *np.random.default_rng(count).integers(count, size=SPOTS - 2)])
    exact, sizes, *found = (gather(buffer, "float32", where) for buffer in (*sums, values, magnitudes))
    given = {
        name: gather(
            inputs[name], problem.dtype, where if name in epilogue.WHOLE else where // plane % channels
        )
        for name in problem.extra_inputs
    }
    errors = unit * sizes + slack * np.abs(exact)
    value, size = epilogue.applied(problem.epilogue, exact, errors, given, problem.dtype, unit)
    close = np.abs(found[0] - value) <= 2.0**-23 * np.abs(value) + 0.01 * unit * size
    return (values, magnitudes) if (close & (np.abs(found[1] - size) <= 0.01 * size)).all() else None


@functools.cache
def _kernels(harness: Harness, text: str) -> OwnKernels | None:
    if not (steps := epilogue.bounded_steps(text)):
        return None
    inputs = "".join(f", global const void *{name}" for name in epilogue.extras(text))
    return OwnKernels(
        harness.backend, Path(__file__).with_suffix(".cl"), STEPS=steps, INPUTS=inputs, GROUP=64
    )
