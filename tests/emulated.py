"""Running the tensor-core solvers with no card: their kernels, built as C, on an emulation of their PTX."""

import ctypes
import dataclasses
import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from direct import host_buffers

from kernelpipe.files import INCLUDE
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import find_solver, load_solver
from kernelpipe.solver.source import generate
from kernelpipe.tuning.search import propose

EMULATOR = Path(__file__).with_name("emulator")
GUARD = 1024


def emulated_include(folder):
    """The emulator's headers lie at the top, so they are found before the real ones."""
    shutil.copytree(INCLUDE, folder)
    return shutil.copytree(EMULATOR, folder, dirs_exist_ok=True)


def can_build():
    command = ["cc", "-fsyntax-only", "-march=native", "-x", "c", EMULATOR / "opencl.h"]
    return shutil.which("cc") and subprocess.run(command, capture_output=True).returncode == 0


def build(variant, folder):
    """Return a shared library with a function `call_NAME(arguments)` for each kernel."""
    compiler = ["cc", "-w", "-x", "c", "-"]
    text = (EMULATOR / "opencl.h").read_text() + generate(variant)
    text = subprocess.run([*compiler, "-E", "-P"], input=text, text=True, check=True, stdout=-1).stdout
    kernels = re.compile(
        r"\bkernel __attribute__\(\(reqd_work_group_size.*?\)\)\) (void (\w+)\((.*?)\))", re.S
    )
    for _, name, parameters in kernels.findall(text):
        types = [re.sub(r"\w+\s*$", "", parameter) for parameter in parameters.split(",")]
        arguments = ", ".join(f"*({kind} *)a[{at}]" for at, kind in enumerate(types))
        text += f"void call_{name}(void **a) {{ {name}({arguments}); }}\n"
    path = folder / f"{variant.id}.so"
    options = [
        "-O1",
        "-march=native",
        "-fno-strict-aliasing",
        "-U_FORTIFY_SOURCE",
        "-shared",
        "-fPIC",
        "-o",
        path,
    ]
    subprocess.run([*compiler, *options], input=kernels.sub(r"static \1", text), text=True, check=True)
    library = ctypes.CDLL(path)
    library.launch.restype = ctypes.c_char_p
    return library


def boxes_argument(address, sizes, strides, box, offset=0):
    assert all(stride % 8 == 0 for stride in (*strides, offset)) and max(box) <= 256
    return [address, *(*sizes, 1)[:4], 1, *(*strides, 0)[:3], *box[:3], *[0] * 6, offset]


def windows_argument(address, sizes, strides, first, last, steps, run):
    assert all(stride % 8 == 0 for stride in strides) and run[0] == 64
    return [address, *sizes, 1, *strides, *run, 0, *first, *last, *steps, 0]


def execute(library, variant, problem, inputs):
    plan = variant.plan(problem)
    host = host_buffers(problem, plan, inputs)
    guard = np.full(GUARD, 0xFF, np.uint8)
    memory = {name: np.concatenate([guard, a.reshape(-1).view(np.uint8), guard]) for name, a in host.items()}
    starts = {name: array.ctypes.data + GUARD for name, array in memory.items()}
    bounds = np.array([*(at for n in host for at in (starts[n], starts[n] + host[n].nbytes)), 0], np.uint64)

    def value(kind, given):
        if kind == "computed":
            return np.array(globals()[given[1]](starts[given[0]], *given[2]), np.int64)
        if kind == "buffer":
            return np.array(starts[given], np.uint64)
        return np.array(given, "int32" if kind == "ints" else kind)

    for launch in plan.data()["launches"]:
        values = [value(*argument) for argument in launch["args"]]
        pointers = np.array([each.ctypes.data for each in values], np.uint64)
        (total,), (items,) = launch["global_size"], launch["local_size"]
        fault = library.launch(
            library[f"call_{launch['kernel']}"], pointers.ctypes, bounds.ctypes, total // items, items
        )
        assert not fault, (fault, problem.id)
    assert all(
        (array[:GUARD] == guard).all() and (array[-GUARD:] == guard).all() for array in memory.values()
    )
    return memory[problem.output][GUARD:-GUARD].view(host[problem.output].dtype)


def random_variant(solver, seed):
    space = {**solver.space, "TYPE": [solver.space["TYPE"][seed % len(solver.space["TYPE"])]]}
    allowed = propose(space, lambda p: solver.allows(p, solver.device), [], [], [], 1, random.Random(seed))
    return Variant(solver, allowed[0])


def on_hopper(name, device, folder):
    """Return a solver for a card of three units, so that a group takes several tiles."""
    if not can_build():
        pytest.skip("the emulation needs a C compiler with _Float16, such as GCC 12")
    return load_solver(find_solver(name), hopper(device, 3), emulated_include(folder / "include"))


def eagerly_splitting(name, device, folder):
    """Return such a solver that splits short sums."""
    solver = on_hopper(name, device, folder)
    solver._divide.__globals__["divide"].__globals__["JOIN_LATENCY"] = 0
    return solver


def hopper(device, units):
    return dataclasses.replace(device, kind="gpu", compute_capability=90, compute_units=units)
