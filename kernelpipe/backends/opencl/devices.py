"""Listing OpenCL devices, and opening a recorded one."""

import dataclasses
from collections import Counter
from typing import Any

import pyopencl as cl

from kernelpipe.backends.cuda.driver import ordinal_of
from kernelpipe.backends.opencl import private
from kernelpipe.device import Device, slug_of
from kernelpipe.errors import InputError


def list_devices() -> list[tuple[Device, Any]]:
    """Return every device with its pyopencl handle. That one is listed does not prove that it works."""
    handles = []
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    for platform in platforms:
        try:
            handles += platform.get_devices()
        except cl.Error:
            continue
    found = []
    slugs: Counter[str] = Counter()
    identities: Counter[tuple[str, str, str]] = Counter()
    # A driver that two ICD files name is listed twice, with the same handles.
    for handle in dict.fromkeys(handles):
        first = describe(handle)
        slugs[first.slug] += 1
        suffix = f"-{slugs[first.slug]}" if slugs[first.slug] > 1 else ""
        found.append((describe(handle, identities[first.identity], suffix), handle))
        identities[first.identity] += 1
    return found


def listed_at(platform: int, index: int) -> Device:
    try:
        wanted = cl.get_platforms()[platform].get_devices()[index]
    except (IndexError, cl.Error):
        raise InputError(
            f"there is no device {index} on platform {platform}. Leave both out for the best."
        ) from None
    return next(device for device, handle in list_devices() if handle == wanted)


def describe(handle: Any, number: int = 0, suffix: str = "") -> Device:
    name = handle.name.strip()
    nvidia = "cl_nv_device_attribute_query" in handle.extensions
    kind = (
        "cpu" if handle.type & cl.device_type.CPU else "gpu" if handle.type & cl.device_type.GPU else "other"
    )
    return Device(
        slug=slug_of(name) + suffix,
        name=name,
        platform=handle.platform.name,
        vendor=handle.vendor,
        driver=handle.driver_version,
        kind=kind,
        number=number,
        compute_units=handle.max_compute_units,
        max_work_group_size=handle.max_work_group_size,
        local_mem_size=handle.local_mem_size,
        global_mem_size=handle.global_mem_size,
        max_mem_alloc_size=handle.max_mem_alloc_size,
        vector_width=handle.native_vector_width_float,
        fp64="cl_khr_fp64" in handle.extensions,
        compute_capability=(
            10 * handle.compute_capability_major_nv + handle.compute_capability_minor_nv if nvidia else 0
        ),
    )


def device_of(queue: Any) -> Device:
    """Describe a queue's device, with what examining it showed if `open_queue` made the queue."""
    return dataclasses.replace(describe(queue.device), **queue.examined if isinstance(queue, _Queue) else {})


def cuda_ordinal(handle: Any) -> int:
    """Return the number that CUDA has for an NVIDIA device. Raises RuntimeError if it has none."""
    return ordinal_of(private.uuid_of(handle))


def open_queue(device: Device, profiling: bool = False) -> Any:
    """Return a queue on a recorded device, refusing any other device or driver."""
    present = list_devices()
    for candidate, handle in present:
        if (candidate.identity, candidate.number) == (device.identity, device.number):
            properties = cl.command_queue_properties.PROFILING_ENABLE if profiling else 0
            return _Queue(handle, properties, {"host_timed": device.host_timed, "narrow": device.narrow})
    here = "; ".join(f"{other.name} (driver {other.driver})" for other, _ in present) or "no device"
    raise InputError(
        f"These results are for {device.name} (driver {device.driver}), but this host has: {here}. "
        "To tune for this host, add '--forcerun devices'."
    )


class _Queue(cl.CommandQueue):
    """A queue in a context of its own. On Intel's CPU runtime, a plain one lets its context die."""

    def __init__(self, handle: Any, properties: int, examined: dict[str, Any]) -> None:
        context = cl.Context([handle])
        super().__init__(context, properties=properties)
        self._kept, self.examined = context, examined
