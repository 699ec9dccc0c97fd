"""A square GEMM from C beside the same call from Python, with packed and with padded rows.

    python benchmarks/from_c.py benchmarks/gpu_blas.yaml float32 float16 --size 4096

Give a config to tune, or a library. It builds the C library and loads it here, so that all sides use one
queue and the same random buffers. If CLBlast is installed, its float32 GEMM and the drop-in's join in.
They take turns in a shuffled order, since a card's speed depends on the load just before.
A time is the median over rounds of a burst of calls, by the clock.
The exit status is 1 if their outputs differ.
"""

import argparse
import contextlib
import ctypes
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from pyopencl.array import to_device

import kernelpipe

ROUNDS, BURST, PADDING = 41, 20, 64
DTYPES = "float32", "float16", "bfloat16", "float64"  # in the order of kp_dtype
ROW_MAJOR, NO_TRANSPOSE = 101, 111  # as CLBlast numbers them
TOLERANCE = 1e-4  # of the largest output, for CLBlast's other order of summing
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
    subprocess.run([sys.executable, "-m", "kernelpipe", "build", library, folder], stdout=2, check=True)
    flags = f"-I{folder}/include", f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib", "-lkernelpipe"
    command = "cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", folder / "caller.so", *flags
    subprocess.run(command, input=CALLER, text=True, check=True)
    return ctypes.CDLL(str(folder / "caller.so")).square


def sgemms(folder: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError):
        paths = {"CLBlast": "libclblast.so.1", "drop-in": f"{folder}/lib/libkernelpipe_clblast.so"}
        return {side: ctypes.CDLL(path).CLBlastSgemm for side, path in paths.items()}
    return {}


def checked(function: Any, *arguments: Any) -> None:
    if status := function(*arguments):
        raise SystemExit(f"The status of {function.__name__} is {status}.")


def calls_on(lib: Any, square: Any, blas: dict[str, Any], dtype: str, size: int, lead: int) -> dict[str, Any]:
    rng, queue, word = np.random.default_rng(0), lib.queue, ctypes.c_long
    whole = [to_device(queue, rng.uniform(-1, 1, (size, lead)).astype(dtype)) for _ in "abc"]
    a, b, c = (each[:, :size] for each in whole)
    handles = [each.int_ptr for each in (queue.context, queue.device, queue, *(x.data for x in whole))]
    calls = {
        "Python": functools.partial(lib.gemm, a, b, out=c),
        "C": functools.partial(checked, square, *map(word, (*handles, DTYPES.index(dtype), size, lead))),
    }
    left, right, target = ([*map(word, (handle, 0, lead))] for handle in handles[3:])
    arguments = ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, *[word(size)] * 3, ctypes.c_float(1), *left, *right
    ending = ctypes.c_float(0), *target, ctypes.byref(word(handles[2])), None
    if dtype == "float32":
        calls |= {side: functools.partial(checked, each, *arguments, *ending) for side, each in blas.items()}
    outputs = {}
    for side, call in calls.items():
        whole[2].set(np.zeros((size, lead), dtype))
        call()
        outputs[side] = whole[2].get()
        largest, gap = (np.abs(x).max() for x in (outputs["Python"], outputs[side] - outputs["Python"]))
        if not (largest and gap <= TOLERANCE * largest * (side == "CLBlast")):
            raise SystemExit(f"{side} and Python give different outputs.")
    return {f"{side}, rows of {lead}": call for side, call in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("library", type=Path, help="or a config")
    parser.add_argument("dtypes", nargs="+", choices=("float32", "float16", "float64"))
    parser.add_argument("--size", type=int, default=4096)
    given = parser.parse_args()
    folder, size = given.library, given.size
    if folder.suffix == ".yaml":
        results = kernelpipe.tune(folder)
        folder = results.folder / results.table("devices")["device"][0] / "library"
    lib = kernelpipe.load(folder)
    with tempfile.TemporaryDirectory() as build:
        square, blas = built(folder, Path(build)), sgemms(Path(build))
    for dtype in given.dtypes:
        calls = calls_on(lib, square, blas, dtype, size, size)
        calls |= calls_on(lib, square, {}, dtype, size, size + PADDING)
        times: dict[str, list[float]] = {name: [] for name in calls}
        for turn in range(ROUNDS):
            for name in np.random.default_rng(turn).permutation([*calls]):
                started = time.perf_counter()
                for _ in range(BURST):
                    calls[name]()
                lib.queue.finish()
                times[name].append((time.perf_counter() - started) / BURST)
        for name, own in times.items():
            print(f"{size}³ in {dtype} on {lib.device.name}, {name}: {statistics.median(own) * 1e6:.1f} µs")


if __name__ == "__main__":
    main()
