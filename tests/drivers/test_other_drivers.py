"""Drivers and compilers other than PoCL and NVIDIA's. `.ci/drivers` installs them."""

import ctypes.util
import json
import math
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from project import ROOT, Project, gemm

from kernelpipe.device import Device
from kernelpipe.ops import problem_from
from kernelpipe.results.tables import read_table
from kernelpipe.solver import Variant
from kernelpipe.solver.catalog import builtin_solvers, find_solver, load_solver
from kernelpipe.solver.source import generate

pytestmark = pytest.mark.slow

INTEL = Path(os.environ.get("INTEL_OPENCL_RT", ROOT / ".venv" / "intel-opencl-rt"))
SMALL_GPU = Device(
    **{"slug": "gpu", "name": "gpu", "platform": "", "vendor": "", "driver": "", "kind": "gpu"},
    **{"compute_units": 32, "max_work_group_size": 256, "local_mem_size": 32 << 10, "vector_width": 8},
    **{"global_mem_size": 1 << 32, "max_mem_alloc_size": 1 << 30, "fp64": False},
)
CONV = {"op": "conv", "n": 1, "c": 16, "h": 6, "w": 6, "k": 16, "r": 3, "s": 3, "pad": 1}
PLANES = {"n": 1, "c": 40, "h": 6, "w": 6}
WEIGHTS = {"direction": "backward_weights"}
PROBLEMS = [
    *(gemm(33, 20, 70), gemm(2, 40, 300), gemm(2, 40, 300) | {"dtype": "float64"}),
    *(CONV, CONV | {"groups": 16}, CONV | {"h": 3, "w": 3, "pad": 0}),
    *({"op": "pool", "fn": "max", **PLANES, "r": side, "s": side} for side in (2, 6)),
    *({"op": op, **PLANES} for op in ("softmax", "lrn", "softmax_backward", "lrn_backward")),
    *({"op": op, "n": 3, "c": 70} for op in ("softmax", "softmax_loss", "norm", "cumsum")),
    CONV | {"groups": 16, "dtype": "float16", "layout": "nhwc"},
    CONV | {"groups": 16, "h": 3, "w": 3, "layout": "nhwc"},
    *(CONV | WEIGHTS | {"groups": 16}, CONV | WEIGHTS | {"n": 2, "c": 32, "h": 8, "w": 8, "k": 32}),
    {"op": "pool", "fn": "avg", **PLANES, "r": 3, "s": 3, "channels_last": True},
    {"op": "pool_backward", "fn": "max", **PLANES, "r": 2, "s": 2},
    {"op": "attention", "kv_heads": 1, "q_len": 1, "k_len": 70, "width": 64, "v_width": 64},
    {"op": "gather", "extent": 9, "count": 5},
    {"op": "reduce", "fn": "mean", "shape": [3, 70], "axes": [1]},
    {"op": "elementwise", "expression": "gelu(a)", "shape": [9, 40], "operands": {"a": {"strides": [1, 9]}}},
    {"op": "tensor_op", "fn": "add", "shape": [4, 64]},
    {"op": "tensor_op", "fn": "add", "shape": [1, 1, 64], "b_shape": [1, 8, 64], "squash": True},
]


def smallest_variants():
    """Return the smallest guess of each solver that needs no particular vendor, by the solver's name."""
    devices = SMALL_GPU, replace(SMALL_GPU, vector_width=16)  # Intel's runtime has the vectors of its host
    variants = {}
    for name in builtin_solvers():
        solver = load_solver(find_solver(name), SMALL_GPU)
        guesses = solver.guesses or [{key: values[0] for key, values in solver.space.items()}]
        if allowed := [guess for guess in guesses if all(solver.allows(guess, d) for d in devices)]:
            variants[name] = Variant(solver, min(allowed, key=lambda g: math.prod(solver.tiles(g))))
    return variants


PORTABLE = smallest_variants()
FOR_GPUS = [name for name, variant in PORTABLE.items() if tuple(variant.solver.kinds) != ("cpu",)]


def project_of(folder, names, problems, **environment):
    solvers = [{"name": name, "space": dict(PORTABLE[name].params)} for name in names]
    project = Project.create(folder, workloads=problems, solvers=solvers)
    project.environment |= environment
    return project


def assert_all_pass(project, names):
    """A GPU's solver may be so slow on a CPU that it is dropped, after it has passed on a smaller problem."""
    verdicts = [row for row in project.table("verdicts") if "× slower than" not in (row["reason"] or "")]
    assert [row for row in verdicts if row["verdict"] != "pass" or row["flag"]] == []
    assert {row["label"] for row in verdicts} >= set(names)


def recorded_device(project):
    return Device(**json.loads(read_table(project.results / "devices.parquet")[0]["info"]))


def compiles(name, folder, *command):
    source = folder / f"{name}.cl"
    source.write_text(generate(PORTABLE[name]))
    done = subprocess.run([*command, source], cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def test_only_the_tensor_core_solvers_need_a_particular_vendor():
    assert all(name.endswith(("mma", "parts")) for name in set(builtin_solvers()) - set(PORTABLE))


def test_every_portable_solver_has_a_problem():
    problems = [problem_from(spec) for spec in PROBLEMS]
    assert [name for name, variant in PORTABLE.items() if not any(map(variant.applies, problems))] == []


def test_every_portable_solver_passes_on_intels_cpu_runtime(tmp_path):
    vendors = INTEL / "etc" / "OpenCL" / "vendors"
    if not vendors.is_dir():
        pytest.skip("needs conda-forge's intel-opencl-rt, in the folder that INTEL_OPENCL_RT names")
    environment = {"OCL_ICD_VENDORS": str(vendors), "LD_LIBRARY_PATH": str(INTEL / "lib")}
    project = project_of(tmp_path, PORTABLE, PROBLEMS, **environment)
    project.run()
    assert_all_pass(project, PORTABLE)
    assert [row for row in project.table("qualification") if not row["qualified"]] == []
    device = recorded_device(project)
    assert device.platform == "Intel(R) OpenCL" and not device.host_timed


def test_tiled_solvers_pass_on_rusticl_and_are_timed_by_the_host(tmp_path):
    if not (library := ctypes.util.find_library("RusticlOpenCL")):
        pytest.skip("needs Debian's mesa-opencl-icd")
    (tmp_path / "rusticl.icd").write_text(library)
    names, problems = ["gemm_tiled", "conv_tiled"], [gemm(64, 64, 64), CONV]
    project = project_of(tmp_path, names, problems, OCL_ICD_VENDORS=str(tmp_path), RUSTICL_ENABLE="llvmpipe")
    project.run("results/devices.parquet")
    project.run(project.target("verdicts"))  # qualifying them would take minutes on this driver
    assert_all_pass(project, names)
    device = recorded_device(project)
    assert device.platform == "rusticl" and device.host_timed
    # Its events would give a nanosecond, and terabytes a second.
    assert min(row["seconds"] for row in project.table("runs")) > 1e-6
    assert read_table(project.device / "ceilings.parquet")[0]["bytes_per_second"] < 2e12


@pytest.mark.parametrize("name", [name for name in FOR_GPUS if "64" not in name])  # this GPU has no float64
def test_intels_gpu_compiler_takes(name, tmp_path):
    if not shutil.which("ocloc"):
        pytest.skip("needs ocloc, of Debian's intel-opencl-icd")
    compiles(name, tmp_path, "ocloc", "compile", "-device", "tgllp", "-file")


@pytest.mark.parametrize("name", FOR_GPUS)
def test_clang_for_amd_takes(name, tmp_path):
    clang = max(Path("/usr/bin").glob("clang-[0-9]*"), default=None)
    built_ins = Path("/usr/lib/clc/amdgcn--amdhsa.bc")
    if not (clang and built_ins.is_file()):
        pytest.skip("needs Debian's clang and libclc")
    target = "-target", "amdgcn--amdhsa", "-mcpu=gfx90a", "-nogpulib"
    linked = "-Xclang", "-mlink-builtin-bitcode", "-Xclang", built_ins
    compiles(name, tmp_path, clang, *target, *linked, "-cl-std=CL1.2", "-O2", "-c")
