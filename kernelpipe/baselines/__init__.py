"""Vendors' libraries, timed and verified like variants. Each module here holds one, as `BASELINE`.

Importing a module is cheap: it loads its library only in `prepare`, which runs in a worker.
"""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

import numpy as np

from kernelpipe.device import Device
from kernelpipe.ops import Problem


class Call(Protocol):
    """A library's routine, set up and warmed for one problem."""

    detail: str  # what runs, such as the name of the library's kernel

    def time(self, count: int, cold: bool) -> list[float]:
        """Run it `count` times, each on the original inputs, and return the seconds of each."""

    def result(self) -> np.ndarray:
        """Return the output of the last run, in the problem's layout and type."""


class Baseline:
    kinds: ClassVar[tuple[str, ...]] = ("cpu", "gpu", "other")
    ops: ClassVar[tuple[str, ...]]
    error_factor: ClassVar[float] = 1.0
    saving: ClassVar[float] = 1.0
    environment: ClassVar[Mapping[str, str | None]] = {}  # for the worker; None unsets

    def suits(self, device: Device) -> bool:
        return device.kind in self.kinds

    def missing(self) -> str | None:
        """Return how to get the library, if it is not installed."""
        raise NotImplementedError

    def version(self) -> str:
        """Return what tells one installation from another. It is part of a measurement's key."""
        raise NotImplementedError

    def applies(self, problem: Any) -> bool:
        return True

    def prepare(self, queue: Any, problem: Problem, inputs: Mapping[str, np.ndarray]) -> Call:
        """Set up the call at the library's best. `queue` is a profiling queue on the device."""
        raise NotImplementedError


def baseline_names() -> list[str]:
    return [found.name for found in pkgutil.iter_modules(__path__) if not found.name.startswith("_")]


def load_baseline(name: str) -> Baseline:
    return importlib.import_module(f"{__name__}.{name}").BASELINE
