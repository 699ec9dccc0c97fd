"""Solvers, their variants, and the plans that they make. Nothing here touches OpenCL."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kernelpipe.device import Device
from kernelpipe.files import digest
from kernelpipe.moved import renamed
from kernelpipe.ops import Problem
from kernelpipe.ops.format_1 import features_needed
from kernelpipe.solver.headers import HeaderOptions, split_options

Params = Mapping[str, Any]


@dataclass(frozen=True)
class Computed:
    """An argument that depends on a live buffer, such as a descriptor that holds its address.

    `make(queue, buffer, *args)` is a function of the solver's module. It runs whenever the buffer changes.
    """

    buffer: str
    make: Callable[..., Any]
    args: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Local:
    """A `local` pointer to so many bytes, for each work-group."""

    size: int


@dataclass(frozen=True)
class Launch:
    """One kernel launch.

    In `args` a string names a buffer, an int is an `int`, a float is a `float`, a numpy scalar keeps its
    type, and a tuple of ints is a struct of `int`s. `prepare` marks work that depends only on the weights;
    such launches come first.
    """

    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None = None
    args: tuple[Any, ...] = ()
    prepare: bool = False

    def __post_init__(self) -> None:
        # pyopencl's own spelling cannot be sent to a worker.
        if any(type(each).__name__ == "LocalMemory" for each in self.args):
            args = (Local(each.size) if type(each).__name__ == "LocalMemory" else each for each in self.args)
            object.__setattr__(self, "args", tuple(args))


@dataclass(frozen=True)
class Plan:
    """The launches of one variant on one problem, and the bytes of each scratch buffer."""

    launches: tuple[Launch, ...]
    scratch: Mapping[str, int]

    def data(self) -> dict[str, Any]:
        """Return the plan as JSON values. Each argument becomes a pair of its type and its value."""
        launches = [
            {
                "kernel": launch.kernel,
                "global_size": [int(size) for size in launch.global_size],
                "local_size": launch.local_size and [int(size) for size in launch.local_size],
                "args": [typed(argument) for argument in launch.args],
                "prepare": launch.prepare,
            }
            for launch in self.launches
        ]
        return {"launches": launches, "scratch": dict(self.scratch)}


def typed(argument: Any) -> tuple[str, Any]:
    """Return a launch argument's type and plain value. A scalar's type has its numpy name."""
    if isinstance(argument, str):
        return "buffer", argument
    if isinstance(argument, Computed):
        return "computed", [argument.buffer, argument.make.__name__, argument.args]
    if isinstance(argument, Local):
        return "local", int(argument.size)
    if isinstance(argument, np.void):
        return "bytes", list(argument.tobytes())
    if isinstance(argument, tuple):
        return "ints", np.array([*map(int, argument)], np.int32).tolist()
    if isinstance(argument, np.number):
        return argument.dtype.name, argument.item()
    if isinstance(argument, numbers.Integral):
        return "int32", np.int32(int(argument)).item()
    if isinstance(argument, float):
        return "float32", argument
    raise TypeError(f"{argument!r} cannot be a kernel argument. Pass a buffer's name or a number.")


class Solver:
    """One algorithm. A subclass sets `op` and `space` and defines `launches`; the rest is optional."""

    op: ClassVar[str]
    space: Mapping[str, Sequence[Any]] = {}
    guesses: Sequence[Params] = ()  # points that the search tries first, the most promising first
    dtypes: ClassVar[Sequence[str]] = ("float32",)
    layouts: ClassVar[Sequence[str]] = ("nchw",)
    features: ClassVar[Sequence[str]] = ()  # which of the op's `optional` fields it handles
    kinds: ClassVar[Sequence[str]] = ("cpu", "gpu", "other")  # the devices on which `all` includes it
    index_bits: ClassVar[int] = 32

    # The loader sets these. `device` is the device that the solver plans for.
    name: str
    folder: Path
    include: Path
    code: str  # a hash of the solver's Python modules, and of the files that they read
    problem_type: type[Problem]  # the class of its op, as it was when the solver loaded
    device: Device

    def allows(self, params: Params, device: Device) -> bool:
        """Can this variant exist on this device?"""
        return True

    def applies(self, params: Params, problem: Any) -> bool:
        """Can this variant solve this problem?"""
        return True

    def launches(self, params: Params, problem: Any) -> Sequence[Launch]:
        raise NotImplementedError

    def scratch(self, params: Params, problem: Any) -> Mapping[str, int]:
        """Return the bytes of each scratch buffer that the launches name. Their content starts undefined."""
        return {}

    def options(self, params: Params) -> Sequence[str]:
        """Return compiler options."""
        return ()

    def constants(self, params: Params, problem: Any) -> Mapping[str, Any]:
        """Return the `#define`s that fix this problem's sizes, for `search.specialize`."""
        return {}

    def error_factor(self, params: Params) -> float:
        """Return how many times the usual error bound this algorithm needs."""
        return 1.0

    def saving(self, params: Params) -> float:
        """Return how many times fewer multiplications it makes than the op's FLOPs count."""
        return 1.0

    def peak_factor(self, params: Params) -> float:
        """Return how many times the device's float32 FMA rate it could reach, if it uses tensor cores."""
        return 1.0

    def tiles(self, params: Params) -> Sequence[int]:
        """Return the sizes around which edge shapes are checked."""
        return [value for value in params.values() if isinstance(value, int)]

    def unavailable(self, queue: Any) -> str | None:
        """Try out what the solver needs of a pyopencl queue's driver. Return why it cannot run, if so."""
        return None

    def rewrite(self, binary: bytes) -> bytes:
        """Return the device binary to load in place of the one that the driver built."""
        return binary


@renamed("only", "specialised_for")
@dataclass(frozen=True, eq=False)
class Variant:
    """A solver with parameter values."""

    solver: Solver
    params: Params
    extra_options: tuple[str, ...] = ()  # from the config
    specialised_for: Problem | None = None
    macros: str = ""  # of the problems that this build of it is for. The id stays the same

    @cached_property
    def id(self) -> str:
        problem = self.specialised_for and self.specialised_for.id
        return f"{self.solver.name}-{digest(dict(self.params), self.extra_options, problem)[:8]}"

    @property
    def header_options(self) -> HeaderOptions:
        return split_options([*self.solver.options(self.params), *self.extra_options])

    @property
    def options(self) -> list[str]:
        """The driver's options. Those that name headers are not among them, since headers are inlined."""
        return list(self.header_options.rest)

    @property
    def defines(self) -> dict[str, Any]:
        problem = self.specialised_for
        return {**self.params, **(self.solver.constants(self.params, problem) if problem else {})}

    def built_for(self, problem: Problem) -> "Variant":
        """Return it with the problem's `kernel_macros`, such as an epilogue, at the head of its source."""
        return self if problem.kernel_macros == self.macros else replace(self, macros=problem.kernel_macros)

    def applies(self, problem: Problem) -> bool:
        solver = self.solver
        return (
            problem.op == solver.op
            and self.specialised_for in (None, problem)
            and problem.dtype in solver.dtypes
            and (not (layouts := layouts_of(solver, type(problem))) or problem.fields()["layout"] in layouts)
            and features_needed(problem).issubset(solver.features)
            and bool(solver.applies(self.params, problem))
        )

    def plan(self, problem: Problem) -> Plan:
        """Return the plan for a problem that it applies to. Raises TooLarge past the solver's indices."""
        scratch = {name: int(size) for name, size in self.solver.scratch(self.params, problem).items()}
        elements = {name: tensor.size for name, tensor in problem.tensors().items()}
        elements |= {name: size // 4 for name, size in scratch.items()}
        for name, count in elements.items():
            if count >= 2 ** (self.solver.index_bits - 1):
                bits = self.solver.index_bits
                raise TooLarge(
                    f"'{name}' has {count:,} elements, too many for the solver's {bits}-bit indices"
                )
        return Plan(tuple(self.solver.launches(self.params, problem)), scratch)


def layouts_of(solver: Solver, kind: type[Problem]) -> Sequence[str]:
    """Return the layouts that a solver is limited to. An op's own field of that name has no default limit."""
    declared = solver.layouts is not Solver.layouts and "layout" in kind.__dataclass_fields__
    return solver.layouts if declared or "layout" in kind.form_fields else ()


def reason_to_step_aside(solver: Solver, queue: Any) -> str | None:
    """Return the solver's own reason, or the exception that its trial ended in."""
    try:
        return solver.unavailable(queue)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


class TooLarge(Exception):
    """A problem does not fit a device or a solver. The message gives its size."""
