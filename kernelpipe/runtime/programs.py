"""A library's programs: from its binaries, from the user's cache, or built and then checked."""

import contextlib
import warnings
from pathlib import Path

import numpy as np

from kernelpipe.backends.base import Backend, BuildError, Program
from kernelpipe.backends.execute import build_for, run_once
from kernelpipe.files import cache_folder, digest, write_atomically
from kernelpipe.ops import Problem
from kernelpipe.ops.dtypes import numpy_type
from kernelpipe.ops.expected import expected_outputs, share_of_bound
from kernelpipe.ops.inputs import for_reference, host_inputs
from kernelpipe.runtime.manifest import Entry, Manifest, build_name, checksum
from kernelpipe.solver import Plan, Variant, reason_to_step_aside

# A new build is checked on the first of these versions of its problem that launches the same kernels.
CHECKED_SIZES = (40, 160, 640)


class Unusable(Exception):
    """Why a build is left out. The user has been warned."""


class Programs:
    def __init__(self, folder: Path, manifest: Manifest, backend: Backend) -> None:
        self._backend, self._queue = backend, backend.queue  # solvers are asked about an OpenCL queue
        # Read now, so that a rerun of the pipeline cannot change the files under a running program.
        self._sources = {
            entry.variant: (folder / "sources" / f"{entry.variant}.cl").read_text("utf-8-sig", "replace")
            for entry in manifest.variants
        }
        self._binaries: dict[str, bytes] = {}
        for entry in manifest.variants if backend.device.identity == manifest.device.identity else ():
            for name, stored in entry.binaries.items():
                path = folder / "binaries" / f"{name}.bin"
                if path.is_file() and checksum(binary := path.read_bytes()) == stored:
                    self._binaries[name] = binary
                else:
                    warnings.warn(f"{path} is missing or damaged, so its source is built.", stacklevel=1)
        self._loaded: dict[str, Program] = {}  # by `build_name`
        self._checked: set[tuple[str, tuple[str, ...]]] = set()

    def __getitem__(self, name: str) -> Program:
        return self._loaded[name]

    def load(self, entry: Entry, variant: Variant, problem: Problem, plan: Plan) -> Program:
        """Return the variant's build for a problem. Raises Unusable."""
        name = build_name(entry.variant, problem.kernel_macros)
        if name not in self._loaded:
            cached = self._cached(entry, problem, plan)
            binary = cached.read() if cached else self._binaries.get(name)
            self._loaded[name] = self._load(
                entry, variant, problem.kernel_macros + self._sources[entry.variant], binary
            )
        return self._loaded[name]

    def check(self, entry: Entry, variant: Variant, problem: Problem, plan: Plan) -> None:
        """Hold a loaded build that the pipeline never saw against the reference, once. Raises Unusable."""
        name, kernels = build_name(entry.variant, problem.kernel_macros), kernels_of(plan)
        if (name, kernels) not in self._checked:
            if (cached := self._cached(entry, problem, plan)) and not cached.read():
                if reason := self._fault(self._loaded[name], variant, problem, kernels):
                    warnings.warn(f"{variant.id} {reason}, and is left out for its expression.", stacklevel=1)
                    raise Unusable(reason)
                cached.write(self._backend.binary_of(self._loaded[name]))
            self._checked.add((name, kernels))

    def _cached(self, entry: Entry, problem: Problem, plan: Plan) -> "_Cached | None":
        if not problem.kernel_macros or build_name(entry.variant, problem.kernel_macros) in self._binaries:
            return None
        source, device = self._sources[entry.variant], self._backend.device.identity
        return _Cached(digest(problem.kernel_macros, source, entry.options, device, kernels_of(plan)))

    def _load(self, entry: Entry, variant: Variant, source: str, binary: bytes | None) -> Program:
        if reason := reason_to_step_aside(variant.solver, self._queue):
            warnings.warn(f"{entry.solver} steps aside: {reason}", stacklevel=1)
            raise Unusable(f"stepped aside: {reason}")
        if binary:
            try:
                return self._backend.load(binary, entry.options)
            except BuildError:
                warnings.warn(
                    f"The driver refuses {entry.variant}'s binary, so its source is built.", stacklevel=1
                )
        try:
            return build_for(variant.solver, self._backend, source, entry.options)[0]
        except BuildError as error:
            warnings.warn(f"{entry.variant} does not build here and is left out: {error}", stacklevel=1)
            raise Unusable("does not build on this device") from None

    def _fault(self, program: Program, variant: Variant, like: Problem, kernels: tuple[str, ...]) -> str:
        """Run the kernels on a small problem, and say so if their results are wrong."""
        problem = _small_case(variant, like, kernels)
        backend, plan, tensors, inputs = (
            self._backend,
            variant.plan(problem),
            problem.tensors(),
            host_inputs(problem),
        )
        buffers = {name: backend.allocate(max(size, 4)) for name, size in plan.scratch.items()}
        for name, tensor in tensors.items():
            # An output starts as NaN, or as an integer that is seldom right.
            buffers[name] = backend.upload(inputs.get(name, np.full(tensor.nbytes, 0xFF, np.uint8)))
        run_once(backend, program, plan, buffers)
        for name, expected in expected_outputs(problem, for_reference(inputs)).items():
            got = backend.read(buffers[name], np.empty(tensors[name].shape, numpy_type(tensors[name].dtype)))
            if problem.mirrored:  # the reference is from before the ReLU
                expected = expected._replace(values=np.maximum(expected.values, 0))
            share = share_of_bound(got, expected, problem.error_terms_of(name))
            if not share <= variant.solver.error_factor(variant.params):
                return f"gives wrong results on {problem.id}, {share:.3g} times the error bound"
        return ""


class _Cached:
    """The binary of a build that passed its check. Its checksum comes first, as a damaged one may crash."""

    def __init__(self, key: str) -> None:
        self._path = cache_folder() / "builds" / key

    def read(self) -> bytes:
        with contextlib.suppress(OSError):
            stored, _, binary = self._path.read_bytes().partition(b"\n")
            if stored == checksum(binary).encode():
                return binary
        return b""

    def write(self, binary: bytes) -> None:
        with contextlib.suppress(OSError):
            write_atomically(self._path, checksum(binary).encode() + b"\n" + binary)


def kernels_of(plan: Plan) -> tuple[str, ...]:
    return tuple(launch.kernel for launch in plan.launches)


def _small_case(variant: Variant, problem: Problem, kernels: tuple[str, ...]) -> Problem:
    others = (case for limit in CHECKED_SIZES for case in problem.lopsided(limit))
    cases = [*map(problem.shrunk, CHECKED_SIZES), *sorted(others, key=lambda case: case.flops)]
    return next((p for p in cases if variant.applies(p) and kernels_of(variant.plan(p)) == kernels), problem)
