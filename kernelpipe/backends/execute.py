"""Executing a plan. Tuning and the runtime both go through here, so what was measured is what runs."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelpipe.backends.base import Backend, Buffer, Event, Kernel, Program, Step
from kernelpipe.backends.failure import Failure
from kernelpipe.solver import Computed, Launch, Local, Plan, Solver, typed

_ELEMENTS = {"ints": "int32", "bytes": "uint8"}  # of the arguments that are structs


class BoundPlan:
    """A plan with kernel objects of its own, whose scalar arguments are set once.

    Making a kernel object takes a millisecond. `spare` holds those of an earlier plan of this program,
    which is then spent.
    """

    def __init__(
        self,
        backend: Backend,
        program: Program,
        plan: Plan,
        spare: dict[tuple[int, str], Kernel] | None = None,
    ) -> None:
        spare = {} if spare is None else spare
        self.backend, self.plan = backend, plan
        self.steps: list[Step] = []
        # For each buffer's name, the arguments that depend on it: kernel, position, and how.
        self.uses: dict[str, list[tuple[Kernel, int, Computed | None]]] = {}
        # A driver does not keep an argument alive, so each is held here while it is set.
        self._held: dict[Any, Any] = {}
        for step, launch in enumerate(plan.launches):
            if (step, launch.kernel) not in spare:
                spare[step, launch.kernel] = backend.kernel(program, launch.kernel)
            kernel = spare[step, launch.kernel]
            if (count := backend.argument_count(kernel)) != len(launch.args):
                raise TypeError(f"{launch.kernel} takes {count} arguments, not {len(launch.args)}")
            for position, argument in enumerate(launch.args):
                if isinstance(argument, str):
                    self.uses.setdefault(argument, []).append((kernel, position, None))
                elif type(argument) in (int, tuple):
                    backend.set_argument(kernel, position, _whole_numbers(argument))
                elif isinstance(argument, Computed):
                    self.uses.setdefault(argument.buffer, []).append((kernel, position, argument))
                elif isinstance(argument, Local):
                    backend.set_argument(kernel, position, backend.local_memory(int(argument.size)))
                else:
                    backend.set_argument(kernel, position, _value(argument))
            if backend.refuses_larger_groups() and (
                excess := oversized(launch, backend.largest_group(kernel))
            ):
                raise Failure("too_large", excess)
            local = tuple(launch.local_size) if launch.local_size else None
            self.steps.append(Step(kernel, tuple(launch.global_size), local))

    def bind(self, buffers: Mapping[str, Buffer]) -> None:
        """Set the arguments that depend on these buffers. They stay set until they are bound again."""
        self._held.update(buffers)
        for name, buffer in buffers.items():
            self.lend(name, buffer)

    def fix(self, name: str, buffer: Buffer) -> None:
        """Bind a buffer for good. Whatever is later bound or lent by this name is passed over."""
        self.bind({name: buffer})
        self.uses.pop(name, None)

    def lend(self, name: str, buffer: Buffer, made: dict[Any, Any] | None = None) -> None:
        """Bind a buffer without keeping it alive. The caller does, for as long as it enqueues this plan.

        `made` keeps the computed arguments for the next time that this buffer is lent.
        """
        for kernel, position, computed in self.uses.get(name, ()):
            if not computed:
                self.backend.set_argument(kernel, position, buffer)
                continue
            made, place = {} if made is None else made, (id(kernel), position)
            if place not in made:
                made[place] = computed.make(self.backend.queue, buffer, *computed.args)
            self._held[place] = made[place]
            self.backend.set_argument(kernel, position, made[place])

    def enqueue(self) -> list[Event]:
        return self.backend.launch(self.steps)


def _value(argument: Any) -> np.ndarray:
    kind, value = typed(argument)
    return np.array(value, _ELEMENTS.get(kind, kind))


_whole_numbers = functools.lru_cache(256)(_value)  # a network's layers have many in common


def oversized(launch: Launch, largest_group: int) -> str | None:
    """Say so if a launch's work-groups are larger than its built kernel allows."""
    items = math.prod(launch.local_size or ())
    if items <= largest_group:
        return None
    return (
        f"{launch.kernel} has work-groups of {items:,} items, and as built here it allows {largest_group:,}"
    )


def run_once(backend: Backend, program: Program, plan: Plan, buffers: Mapping[str, Buffer]) -> None:
    """Launch a plan, and wait for it."""
    bound = BoundPlan(backend, program, plan)
    bound.bind(buffers)
    bound.enqueue()
    backend.finish()


def build_for(solver: Solver, backend: Backend, source: str, options: Sequence[str]) -> tuple[Program, bytes]:
    """Return a solver's program and its binary, as the solver rewrites it. Raises BuildError."""
    program = backend.build(source, options)
    built = backend.binary_of(program)
    binary = solver.rewrite(built)
    return (program if binary == built else backend.load(binary, options)), binary
