"""The package's own kernels, which surround the variants."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kernelpipe.backends.base import Backend, Event, Kernel, Program, Step
from kernelpipe.solver.headers import shared_source

LARGEST_GROUP = 256


def build_file(backend: Backend, path: Path, **defines: Any) -> Program:
    return backend.build(
        "".join(f"#define {name} {value}\n" for name, value in defines.items()) + shared_source(path)
    )


def usual_group(backend: Backend) -> int:
    """Return the work-group size for a kernel that streams through memory."""
    device = backend.device
    # On a CPU, Rusticl runs work-items as the lanes of a vector, as a GPU does.
    alone = device.kind == "cpu" and device.platform != "rusticl"
    return 1 if alone else min(LARGEST_GROUP, device.max_work_group_size)


def fitting_group(backend: Backend, kernels: Iterable[Kernel], wanted: int) -> int:
    """Return the work-group size that is wanted, or else the largest power of two that all kernels allow."""
    allowed = min(map(backend.largest_group, kernels))
    return wanted if wanted <= allowed else 1 << allowed.bit_length() - 1


class OwnKernels:
    """The kernels of one file, launched by name.

    `group` is a work-group size that all of them allow, and they know it as GROUP. It is at most the GROUP
    that is given, or else the usual one.
    """

    def __init__(self, backend: Backend, path: Path, **defines: Any) -> None:
        self._backend, self.group = backend, defines.pop("GROUP", usual_group(backend))
        while True:
            program = build_file(backend, path, **defines, GROUP=self.group)
            self._kernels = {name: backend.kernel(program, name) for name in backend.kernel_names(program)}
            built, self.group = self.group, fitting_group(backend, self._kernels.values(), self.group)
            if self.group == built:
                break

    def launch(self, name: str, groups: int, group: int, *args: Any) -> Event:
        kernel = self._kernels[name]
        for position, argument in enumerate(args):
            self._backend.set_argument(kernel, position, argument)
        return self._backend.launch([Step(kernel, (groups * group,), (group,))])[0]
