"""Finding the devices that work. A listed device proves nothing: only a kernel that runs does."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np

from kernelpipe.backends import Backend, list_devices, listed_at
from kernelpipe.backends.execute import run_once
from kernelpipe.backends.failure import Failure
from kernelpipe.backends.timing import Timer
from kernelpipe.backends.worker import START_TIMEOUT_S, Worker
from kernelpipe.device import Device
from kernelpipe.errors import InputError
from kernelpipe.solver import Launch, Plan

_PROBE = """
kernel void probe(global int *to) {
  to[get_global_id(0)] = 3 * get_global_id(0) + 1;
#if defined(__x86_64__) && !defined(__AVX512F__)
  to[8 + get_global_id(0)] = 1;
#endif
}"""
ADVICE = (
    "Install your GPU's OpenCL driver, or PoCL for the CPU: apt-get install pocl-opencl-icd. "
    "The PoCL that pip installs on x86-64 Linux needs 'ld' (binutils), and cannot build for AMD's Zen 5."
)
AVX512_FLOATS = 16
_examined: dict[Device, Device | str] = {}


def listed_devices(worker: Worker | None = None) -> list[Device]:
    """Return the devices, the most promising first."""
    try:
        with nullcontext(worker) if worker else Worker(None) as lister:
            devices = lister.call(list_devices, timeout=START_TIMEOUT_S)
    except Failure as failure:
        raise InputError(f"OpenCL could not list its devices: {failure.log}\n{ADVICE}") from None
    return by_promise(devices)


def device_at(platform: int, index: int) -> Device:
    with Worker(None) as worker:
        device = worker.call(listed_at, platform, index, timeout=START_TIMEOUT_S)
        if isinstance(found := examine(device, worker), str):
            raise InputError(f"{device.name} does not work: {found}\n{ADVICE}")
    return found


def by_promise(devices: Sequence[Device]) -> list[Device]:
    """Put GPUs first, then the larger platforms, then a platform's newer driver, then its larger devices."""

    def rank(device: Device) -> tuple[bool, int, list[int], int]:
        # A simulator such as Oclgrind claims every kind, with one compute unit.
        units = max(other.compute_units for other in devices if _same_platform(device, other))
        version = [-int(number) for number in re.findall(r"\d+", device.driver)]
        return device.kind != "gpu", -units, version, -device.compute_units

    return sorted(devices, key=rank)


def _same_platform(one: Device, other: Device) -> bool:
    return (one.platform, one.kind) == (other.platform, other.kind)


def defect(device: Device) -> str | None:
    """Return why a device does not work, or None if it does."""
    found = examine(device)
    return found if isinstance(found, str) else None


def examine(device: Device, spare: Worker | None = None) -> Device | str:
    """Return the device to record, with what its clock and compiler showed, or why it does not work.

    Starting a worker takes longer than this, so a spare one is used, if it is still fit, and closed.
    """
    if device not in _examined:
        try:
            with spare if spare and spare.usable else Worker(None) as worker:
                worker.open(device)
                narrow = worker.call(_run_a_kernel, timeout=START_TIMEOUT_S) and _host_has_avx512()
                host_timed = not worker.call(_events_keep_time, timeout=START_TIMEOUT_S)
            _examined[device] = dataclasses.replace(device, host_timed=host_timed, narrow=narrow)
        except Failure as failure:
            _examined[device] = " ".join(failure.log.split())[:300]
    return _examined[device]


def _events_keep_time(backend: Backend) -> bool:
    return Timer(backend).events_keep_time()


def _host_has_avx512() -> bool:
    with suppress(OSError):
        return "avx512f" in Path("/proc/cpuinfo").read_text("ascii", "replace")
    return False


def _run_a_kernel(backend: Backend) -> bool:
    """Return whether it was compiled for x86-64 without AVX-512, whatever width the driver reports."""
    values = np.zeros(16, np.int32)
    buffer, plan = backend.upload(values), Plan((Launch("probe", (8,), None, ("to",)),), {})
    run_once(backend, backend.build(_PROBE), plan, {"to": buffer})
    if (backend.read(buffer, values)[:8] != 3 * np.arange(8) + 1).any():
        raise Failure("launch_error", "a trivial kernel returned wrong values")
    return bool(values[8])


def choose_devices(wanted: Sequence[str]) -> list[Device]:
    """Return the devices that the config names.

    `auto` and `cpu` are the best one that works; `gpu` and part of a name are all that match and work.
    Of several versions of one CPU driver, only the best that works counts.
    """
    with Worker(None) as worker:
        return _choose(wanted, listed_devices(worker), worker)


def _best(working: Iterator[Device]) -> list[Device]:
    """Return the first device or, if its driver is narrow, the first that runs its whole CPU at full width.

    A race would pick another of two equal drivers from run to run, and with it another store and library.
    """
    for first in working:
        if not first.narrow:
            return [first]
        wide = (each for each in working if each.usable_width >= AVX512_FLOATS)
        return [next((each for each in wide if each.compute_units >= first.compute_units), first)]
    return []


def _choose(wanted: Sequence[str], devices: list[Device], spare: Worker) -> list[Device]:
    chosen = []
    for word in map(str.lower, wanted):
        if word in ("auto", "cpu", "gpu"):
            matches = [device for device in devices if word in ("auto", device.kind)]
        else:
            matches = [device for device in devices if word == device.slug]
            matches = matches or [device for device in devices if word in device.name.lower()]
        working = (each for match in matches if isinstance(each := examine(match, spare), Device))
        found = _best(working) if word in ("auto", "cpu") else [*working]
        if not found:
            lines = [f"  {d.name}: {defect(d) if d in matches else 'does not match'}" for d in devices]
            raise InputError("\n".join([f"devices: no working OpenCL device is '{word}'.", *lines, ADVICE]))
        # PoCL's wheel and the system's PoCL each list the same CPU.
        cpus = sorted((device for device in found if device.kind == "cpu"), key=lambda device: device.narrow)
        drivers = {device.platform: device.driver for device in reversed(cpus)}
        chosen += [each for each in found if each.kind != "cpu" or each.driver == drivers[each.platform]]
    return list(dict.fromkeys(chosen))
