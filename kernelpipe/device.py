"""A device as plain data, so that planning and solvers need no OpenCL."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

WIDER_DRIVER = (
    "This driver does not compile for the CPU's AVX-512, so kernels are slower than they could be. Install "
    "PoCL 3.1 or newer: apt-get install pocl-opencl-icd. docs/drivers.md has a way without root. "
    "Then run again with '--forcerun devices'."
)


@dataclass(frozen=True, kw_only=True)
class Device:
    slug: str  # the device's folder under `results`
    name: str
    platform: str
    vendor: str
    driver: str
    kind: str  # cpu, gpu or other
    number: int = 0  # which one among identical devices
    compute_units: int
    max_work_group_size: int
    local_mem_size: int
    global_mem_size: int
    max_mem_alloc_size: int
    vector_width: int  # floats in a native vector
    fp64: bool
    compute_capability: int = 0  # NVIDIA's, as 90 for 9.0; else 0
    host_timed: bool = False  # its events' times proved useless, so the host's clock times it
    narrow: bool = False  # a CPU that has AVX-512, under a driver that does not compile for it

    @property
    def identity(self) -> tuple[str, str, str]:
        """What a binary or a time depends on. Identical cards share it."""
        return self.name, self.platform, self.driver

    @property
    def usable_width(self) -> int:
        """The floats in a vector that its driver compiles for. PoCL 3.0 aborts on `exp` of a wider one."""
        return min(self.vector_width, 8) if self.narrow else self.vector_width

    def refusal(self, dtypes: Iterable[str]) -> str | None:
        """Return why it cannot compute in these types, if it cannot."""
        lacking = not self.fp64 and "float64" in dtypes
        return f"{self.name} has no float64 (cl_khr_fp64). Use another device or type." if lacking else None


def slug_of(name: str) -> str:
    """Return a device's name as the name of a folder."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)", "", name.lower()))
    return "-".join(words)[:64].strip("-") or "device"
