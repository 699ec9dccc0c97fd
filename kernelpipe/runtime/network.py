"""`lib.network`: a whole ONNX model on the device."""

import copy
import functools
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.errors import InputError, Unsupported, by_op
from kernelpipe.graph.input_shapes import shapes_at, symbol_sizes
from kernelpipe.graph.ir import Shape
from kernelpipe.graph.lowering import CUT_OFF, lower, unknown_nodes
from kernelpipe.graph.memory import assign_buffers
from kernelpipe.graph.onnx_model import Model
from kernelpipe.graph.schedule import Schedule, Storage
from kernelpipe.graph.tracing import at
from kernelpipe.ops import Elementwise, Problem
from kernelpipe.ops.dtypes import numpy_type
from kernelpipe.runtime import foreign
from kernelpipe.runtime.core import LibraryCore
from kernelpipe.runtime.dispatcher import Candidate
from kernelpipe.runtime.explanation import Explanation, LayerChoice
from kernelpipe.runtime.ports import Port, run
from kernelpipe.runtime.sequence import BoundSequence, Stage, Weights

KEPT_LOWERINGS = 16
KEPT_SEQUENCES = 4  # each has its own kernel objects and activations, and all share the weights
REMEMBERED = 1024  # choices for problems


class Lowered(NamedTuple):
    """The model for all the shapes at which its tape holds."""

    schedule: Schedule
    memory: list[Any]
    places: dict[Storage, int]
    layer_places: list[dict[str, int]]


@dataclass
class Prepared:
    """A sequence, and the shapes that it fits now."""

    lowered: Lowered
    sequence: BoundSequence
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    choices: list[tuple[Problem, Candidate]] = field(default_factory=list)


def lowered_at(library: LibraryCore, model: Model, shapes: dict[str, Shape]) -> tuple[Lowered, list[Any]]:
    """Lower a model to the ops that a library has. Return that, and the values of its tape."""
    released = all(entry.op != Elementwise.op for entry in library._dispatcher.entries.values())
    schedule = lower(model, shapes, released)
    _refuse(model, schedule.unsupported)
    memory, places = assign_buffers(schedule)
    own = [{name: places[storage] for name, storage in layer.storages.items()} for layer in schedule.layers]
    return Lowered(schedule, memory, places, own), [traced.now for traced, *_ in schedule.tape.steps]


def _refuse(model: Model, nodes: list[Unsupported]) -> None:
    if nodes:
        lines = by_op([node for node in nodes if node.reason != CUT_OFF] or nodes)
        raise InputError("\n  ".join([f"{model.path} cannot run, since these are not supported:", *lines]))


class Network:
    """`inputs` and `outputs` give each tensor's `shape`, with names for symbolic sizes, and its `dtype`."""

    def __init__(self, library: LibraryCore, source: Any) -> None:
        self._model = Model(source)
        self.inputs, self.outputs = dict(self._model.inputs), dict(self._model.outputs)
        self._lowered: list[Lowered] = []  # the latest last, as in `_prepared`
        self._twins: dict[LibraryCore, tuple[Network, Any]] = {}  # on CUDA, each with its `turns`
        self._attach(library)
        if any(isinstance(size, str) for sizes, _ in self.inputs.values() for size in sizes[1:]):
            _refuse(self._model, unknown_nodes(self._model))
        else:
            with library._preparing, library._workspace.lock:
                self._prepare(shapes_at(self._model, None, {}))

    def _attach(self, library: LibraryCore) -> None:
        self._library, self._weights = library, Weights(library._backend)
        self._prepared: dict[tuple[Shape, ...], Prepared] = {}
        self._met: deque[tuple[Shape, ...]] = deque(maxlen=2 * KEPT_SEQUENCES)
        self._best = functools.lru_cache(REMEMBERED)(lambda problem: library.explain(problem).candidates[0])

    def __call__(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return the outputs by name: arrays of the inputs' kind, be it numpy's, pyopencl's or PyTorch's.

        `out` has arrays to fill for some or all of them.
        """
        name, declared = self._model.path.name, self.inputs
        if not isinstance(inputs, Mapping) or inputs.keys() != declared.keys():
            got = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            raise InputError(f"{name} takes a dict with the keys {list(declared)}, but got {got}.")
        if out is not None and (not isinstance(out, Mapping) or out.keys() - self.outputs.keys()):
            raise InputError(f"out must be a dict with some of the outputs of {name}: {list(self.outputs)}.")
        if foreign.is_foreign(next(iter(inputs.values()), None)):
            run_on = functools.partial(self._run_on, list(inputs), list(out or ()))
            return foreign.call(self._library, run_on, [*inputs.values()], [*(out or {}).values()], {})
        for name, (_, dtype) in declared.items():
            if (found := getattr(inputs[name], "dtype", None)) is None or found != dtype:
                what = f"a {type(inputs[name]).__name__}" if found is None else found
                raise InputError(f"'{name}' is {what}, but must be an array of {dtype}.")
        with self._library._preparing, self._library._workspace.lock:
            ready = self._prepare({name: tuple(inputs[name].shape) for name in declared})
            return run(self._library._backend, ready.sequence, ready.inputs, ready.outputs, inputs, out or {})

    def _run_on(self, names: list[str], filled: list[str], library: Any, *arrays: Any, out: Any) -> Any:
        """Run on the network's own library, or on that library's twin on CUDA."""
        given = dict(zip(names, arrays, strict=True)), dict(zip(filled, out, strict=True))
        if library is self._library:
            return self(*given)
        if library not in self._twins:
            self._twins[library] = copy.copy(self), library._backend.turns()
            self._twins[library][0]._attach(library)
        twin, turn = self._twins[library]
        with turn():  # all streams share the activations
            return twin(*given)

    def explain(self) -> Explanation:
        """Time each layer at the shapes of the last call, and say what runs it. Print it or read `layers`."""
        library, found = self._library, []
        with library._preparing, library._workspace.lock:
            if not self._prepared:
                raise InputError(
                    f"{self._model.path.name} has inputs of symbolic shape. Call the network first."
                )
            *_, ready = self._prepared.values()
            rows = zip(ready.lowered.schedule.layers, ready.choices, ready.sequence.seconds(), strict=True)
        for (name, nodes, *_), (problem, best), seconds in rows:
            chosen = library._dispatcher.entries[best.variant].solver, best.variant, best.basis
            source = library._folder / "sources" / f"{best.variant}.cl"
            found.append(LayerChoice(name, nodes, problem, *chosen, source, seconds))
        return Explanation(found)

    def _prepare(self, shapes: dict[str, Shape]) -> Prepared:
        """Shapes that are new take over the latest sequence. Those that come back get one of their own."""
        key = tuple(shapes.values())
        if not (ready := self._prepared.pop(key, None)):
            lowered, values = self._lower(shapes)
            problems = [at(values, layer.traced_problem) for layer in lowered.schedule.layers]
            choices = [(problem, self._best(problem)) for problem in problems]
            alike = [other for other, each in self._prepared.items() if each.lowered is lowered]
            if alike and key not in self._met:
                ready = self._prepared.pop(alike[-1])
            else:
                ready = Prepared(lowered, self._sequence(lowered))
            self._fit(ready, values, choices)
            self._met.append(key)
        self._prepared[key] = ready
        if len(self._prepared) > KEPT_SEQUENCES:
            del self._prepared[next(iter(self._prepared))]
        return ready

    def _sequence(self, lowered: Lowered) -> BoundSequence:
        schedule, memory, places, _ = lowered
        constants = {at: each for at, each in enumerate(memory) if isinstance(each, np.ndarray)}
        ends = (*schedule.inputs.values(), *schedule.outputs.values())
        ports = {places[storage] for storage, _ in ends if storage.content is None}
        return BoundSequence(self._weights, constants, ports)

    def _lower(self, shapes: dict[str, Shape]) -> tuple[Lowered, list[Any]]:
        """Return a lowering that holds for these shapes, and the values of its tape."""
        sizes = list(symbol_sizes(self._model, shapes).values())
        for lowered in reversed(self._lowered):
            if (values := lowered.schedule.tape.replay(sizes)) is not None:
                return lowered, values
        lowered, values = lowered_at(self._library, self._model, shapes)
        self._lowered = [*self._lowered[1 - KEPT_LOWERINGS :], lowered]
        return lowered, values

    def _fit(self, ready: Prepared, values: list[Any], choices: list[tuple[Problem, Candidate]]) -> None:
        (schedule, memory, places, own), programs = ready.lowered, self._library._programs
        stages = [
            Stage(programs[best.build], best.plan, p) for (_, best), p in zip(choices, own, strict=True)
        ]
        needs, largest = [at(values, entry) for entry in memory], self._library.device.max_mem_alloc_size
        if (most := max((need for need in needs if isinstance(need, int)), default=0)) > largest:
            raise InputError(
                f"a tensor takes {most:,} bytes, and the device's largest buffer has {largest:,}."
            )
        ready.sequence.fit(needs, stages)
        ready.choices = choices
        ready.inputs, ready.outputs = (
            {
                name: Port(
                    places[storage], tuple(at(values, size) for size in shape), numpy_type(storage.dtype)
                )
                for name, (storage, shape) in ports.items()
            }
            for ports in (schedule.inputs, schedule.outputs)
        )
