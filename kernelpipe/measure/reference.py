"""A problem's right outputs on the device: from numpy if it is small, else from a checked float64 kernel."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.backends.base import Buffer, Program
from kernelpipe.backends.execute import BoundPlan
from kernelpipe.backends.own_kernels import build_file, fitting_group
from kernelpipe.measure.epilogue_reference import finish_on_device
from kernelpipe.measure.harness import Guarded, Harness, compared_as
from kernelpipe.ops import Problem
from kernelpipe.ops.dtypes import DTYPES
from kernelpipe.ops.expected import Expected, expected_outputs
from kernelpipe.ops.inputs import for_reference
from kernelpipe.solver import Launch, Plan

# Past these FLOPs the kernel is the quicker. On a CPU numpy is always the quicker, but needs more memory.
HOST_FLOPS = {True: 2e11, False: 2e7}
SPOT_TERMS = 1 << 16  # about this many terms of a kernel's reference are recomputed on the host


class Reference(NamedTuple):
    kind: str | None  # float64 or device; None if there is nothing to trust
    outputs: dict[str, tuple[Buffer, Buffer]]  # the values and the magnitudes of each
    note: str = ""


def make_reference(
    harness: Harness,
    problem: Problem,
    inputs: dict[str, Guarded],
    on_host: Callable[[], dict[str, np.ndarray]],
) -> Reference:
    if not problem.output_names:
        return Reference(None, {}, "it has no expected output")
    launch = problem.dtype in DTYPES and problem.reference_launch()
    if launch and problem.flops > HOST_FLOPS[harness.on_cpu] and harness.device.fp64:
        sums = _from_kernel(harness, problem.without_epilogue, inputs, launch)
        if problem.without_epilogue is problem or not sums.kind:
            return sums
        buffers, gather = {name: b.inner for name, b in inputs.items()}, functools.partial(_gather, harness)
        if on_device := finish_on_device(harness, problem, sums.outputs[problem.output], buffers, gather):
            return Reference(sums.kind, {problem.output: on_device})
        shape = problem.tensors()[problem.output].shape
        parts = [
            harness.backend.read(part, np.empty(shape, np.float32)) for part in sums.outputs[problem.output]
        ]
        finished = Expected(*problem.after_epilogue(parts[0], parts[1], on_host()))
        return uploaded(harness, problem, {problem.output: finished})._replace(kind=sums.kind)
    outputs = expected_outputs(problem, for_reference(on_host()))
    for name, output in outputs.items():
        if (undefined := np.count_nonzero(np.isnan(output.values))) and not problem.may_give_nan:
            return Reference(
                None,
                {},
                f"The reference is not finite on these inputs: {undefined:,} of the {output.values.size:,} "
                f"elements of '{name}' are NaN, so no kernel is at fault. Floats are random in (-1, 1) "
                f"unless the op chooses them: give {type(problem).__name__} a method inputs(self, rng) that "
                "returns arrays by name, such as {'x': rng.uniform(0.1, 1, self.n)}",
            )
    return uploaded(harness, problem, outputs)


def uploaded(harness: Harness, problem: Problem, outputs: Mapping[str, Expected]) -> Reference:
    buffers = {}
    for name, (values, magnitudes, _) in outputs.items():
        kind = compared_as(problem.tensors()[name].dtype)
        with np.errstate(over="ignore"):
            exact, sizes = (harness.backend.upload(part.astype(kind)) for part in (values, magnitudes))
        buffers[name] = exact, sizes
    return Reference("float64", buffers)


def _from_kernel(harness: Harness, problem: Problem, inputs: dict[str, Guarded], launch: Any) -> Reference:
    tensors = problem.tensors()
    count = tensors[problem.output].size
    exact, magnitude = (harness.arena(name, 4 * count).whole for name in ("exact", "magnitude"))
    for buffer in exact, magnitude:
        harness.fill(buffer, 0x7FFF, 4 * count)
    kernel, items, args = launch
    program = _program(harness, Path(inspect.getfile(type(problem))).with_suffix(".cl"))
    built = harness.backend.kernel(program, kernel)
    group = fitting_group(harness.backend, [built], 64)
    plan = Plan((Launch(kernel, (-(-items // group) * group,), (group,), args),), {})
    bound = BoundPlan(harness.backend, program, plan, {(0, kernel): built})
    bound.bind({name: b.inner for name, b in inputs.items()} | {"expected": exact, "magnitude": magnitude})
    bound.enqueue()

    def read(name: str, where: np.ndarray) -> np.ndarray:
        return _gather(harness, inputs[name].inner, tensors[name].dtype, where)

    spots = int(np.clip(SPOT_TERMS // problem.extents[3], 4, 64))
    where = np.array([0, count - 1, *np.random.default_rng(count).integers(count, size=spots - 2)])
    found = np.array([_gather(harness, buffer, "float32", where) for buffer in (exact, magnitude)])
    value, size = problem.reference_at(read, where)
    agrees = (np.abs(found[0] - value) <= 2.0**-23 * size) & (np.abs(found[1] - size) <= 0.01 * size)
    if agrees.all():
        return Reference("device", {problem.output: (exact, magnitude)})
    at = int(np.argmin(agrees))
    note = (
        f"the reference kernel gives {found[0, at]} at element {where[at]}, where float64 gives {value[at]}"
    )
    return Reference(None, {}, note)


def _gather(harness: Harness, buffer: Buffer, dtype: str, where: np.ndarray) -> np.ndarray:
    indices, values = np.ascontiguousarray(where, np.int64), np.empty(where.shape, np.float32)
    asked, gathered = (harness.arena(name, indices.nbytes).whole for name in ("where", "gathered"))
    harness.backend.write(asked, indices)
    code = np.int32(DTYPES[dtype].code)
    harness.call("gather", where.size, buffer, np.int64(where.size), code, asked, gathered)
    return harness.backend.read(gathered, values).astype(np.float64)


@functools.cache
def _program(harness: Harness, kernel: Path) -> Program:
    return build_file(harness.backend, kernel)
