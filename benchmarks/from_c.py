"""A square GEMM from C beside the same call from Python, with packed and with padded rows.

    python benchmarks/from_c.py results/DEVICE/library float32 float16 --size 4096

It builds the C library and loads it here, so that both sides use one queue and the same random buffers.
They take turns. A time is the median over rounds of a burst of calls, by the clock.
The exit status is 1 if their outputs differ.
"""

import argparse
import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pyopencl.array import to_device

import kernelpipe

ROUNDS, BURST, PADDING = 41, 20, 64
DTYPES = "float32", "float16", "bfloat16", "float64"  # in the order of kp_dtype
CALLER = """
#include <kernelpipe.h>
int square(cl_context context, cl_device_id device, cl_command_queue queue, cl_mem a, cl_mem b, cl_mem c,
           long dtype, long size, long lead) {
  static kp_library *library;
  if (!library && kp_open(context, device, &library)) return -1;
  const kp_gemm_args args = {dtype, size, size, size, .alpha = 1, .a = a, .b = b, .c = c, lead, lead, lead};
  const kp_status status = kp_gemm(library, queue, &args, 0, NULL, NULL);
  return status ? status : kp_condition(library);
}
"""


def built(library: Path, folder: Path) -> Any:
    subprocess.run([sys.executable, "-m", "kernelpipe", "build", library, folder], check=True)
    flags = f"-I{folder}/include", f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib", "-lkernelpipe"
    command = "cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", folder / "caller.so", *flags
    subprocess.run(command, input=CALLER, text=True, check=True)
    return ctypes.CDLL(str(folder / "caller.so")).square


def both_calls(lib: Any, square: Any, dtype: str, size: int, lead: int) -> dict[str, Callable[[], Any]]:
    rng, queue = np.random.default_rng(0), lib.queue
    whole = [to_device(queue, rng.uniform(-1, 1, (size, lead)).astype(dtype)) for _ in "abc"]
    a, b, c = (each[:, :size] for each in whole)
    handles = queue.context, queue.device, queue, *(each.data for each in whole)
    arguments = [*map(ctypes.c_long, (*(h.int_ptr for h in handles), DTYPES.index(dtype), size, lead))]

    def from_c() -> None:
        if status := square(*arguments):
            raise SystemExit(f"The C library's status is {status}.")

    calls = {"C": from_c, "Python": lambda: lib.gemm(a, b, out=c)}
    outputs = []
    for call in calls.values():
        whole[2].set(np.zeros((size, lead), dtype))
        call()
        outputs.append(whole[2].get())
    if not (outputs[0].any() and np.array_equal(*outputs)):
        raise SystemExit("C and Python give different outputs.")
    return {f"{side}, rows of {lead}": call for side, call in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("library", type=Path)
    parser.add_argument("dtypes", nargs="+", choices=("float32", "float16", "float64"))
    parser.add_argument("--size", type=int, default=4096)
    given = parser.parse_args()
    lib, size = kernelpipe.load(given.library), given.size
    with tempfile.TemporaryDirectory() as folder:
        square = built(given.library, Path(folder))
    for dtype in given.dtypes:
        calls = both_calls(lib, square, dtype, size, size)
        calls |= both_calls(lib, square, dtype, size, size + PADDING)
        times: dict[str, list[float]] = {name: [] for name in calls}
        for turn in range(ROUNDS):
            for name in np.roll([*calls], turn):
                started = time.perf_counter()
                for _ in range(BURST):
                    calls[name]()
                lib.queue.finish()
                times[name].append((time.perf_counter() - started) / BURST)
        for name, own in times.items():
            print(f"{size}³ in {dtype} on {lib.device.name}, {name}: {statistics.median(own) * 1e6:.1f} µs")


if __name__ == "__main__":
    main()
