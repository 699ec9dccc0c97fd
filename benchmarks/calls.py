"""What a library's caller gets: tune a suite with the default config, and time its calls beside a peer.

    python benchmarks/calls.py gemm-fp32 resnet50-fp16    # beside cuBLAS and cuDNN; these need PyTorch
    python benchmarks/calls.py cpu-gemm                   # beside OpenBLAS
    python benchmarks/calls.py layers.csv --device cpu    # any workload of plain GEMMs and convolutions

The sides take turns in every order, on the same random data, and a time is the median. A ratio is the peer's
time over ours, and the total weights each problem as its workload does. A later run reuses the tuning.

On a CPU, calls on numpy arrays and the peer's are timed by the clock. On a GPU, `cuda` is a call on PyTorch's
tensors, timed by the same events as the peer, and `opencl` is a call on pyopencl's arrays, timed by OpenCL's.
The exit status is 1 if a call fails, or if its output is far from the peer's.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from pyopencl.array import to_device

import kernelpipe
from kernelpipe import Problem
from kernelpipe.backends import open_backend
from kernelpipe.backends.timing import timer_for
from kernelpipe.baselines import Call, load_baseline
from kernelpipe.baselines._cuda import CudaCall, empty_launch, start_torch, to_cuda
from kernelpipe.baselines._host import HostCall
from kernelpipe.formats.workloads import read_workload
from kernelpipe.measure.lock import timing_lock
from kernelpipe.ops.dtypes import numpy_type
from kernelpipe.runtime.manifest import read_manifest
from kernelpipe.runtime.operands import aligned_empty

PEERS = {
    ("gpu", "gemm"): "cublas",
    ("gpu", "conv"): "cudnn",
    ("cpu", "gemm"): "openblas",
    ("cpu", "conv"): "onednn",
}
TURNS, BURST = {"gpu": 6, "cpu": 20}, 8
BURST_S = {"gpu": 0.005, "cpu": 0.05}
WEAK = 0.85
COMPARED = 2**18  # elements of an output
TOLERANCE = 0.01  # of the largest. The pipeline has verified the kernels, so this only catches a mix-up
NOISE = np.random.default_rng(0).uniform(-1, 1, 2**21 + 17)

HALF = {"dtype": "float16"}
NHWC = HALF | {"layout": "nhwc"}
RESNET50 = {"workload": "resnet50", "batch": 50}
TIMM = {"workload": str(Path(__file__).with_name("timm_layers.csv"))}
ALIGNED_SHARE = 0.8  # most sizes in practice are multiples of 8, and cuBLAS is far slower on the others
Weights = dict[Problem, float]
Arrays = dict[str, np.ndarray]


class Suite(NamedTuple):
    workloads: list[Any]
    keep: Callable[[Any], bool] = lambda problem: True
    device: str = "gpu"

    def weights(self) -> Weights:
        weights: Weights = {}
        for item in (item for entry in self.workloads for item in read_workload(entry).items):
            if self.keep(item.problem):
                weights[item.problem] = weights.get(item.problem, 0) + item.weight
        return weights


def squares(*sizes: int, **form: Any) -> Suite:
    return Suite([{"op": "gemm", "m": size, "n": size, "k": size} | form for size in sizes])


def random_gemms(seed: int, **form: Any) -> Suite:
    """Sizes are log-uniform up to 8,192, from 1 for the rows and from 32 for the others."""
    rng, specs = random.Random(seed), []
    for _ in range(200):
        m, n, k = (round(2 ** rng.uniform(least, 13)) for least in (0, 5, 5))
        if rng.random() < ALIGNED_SHARE:
            m, n, k = (size // 8 * 8 or size for size in (m, n, k))
        turned = {"trans_a": rng.random() < 0.2, "trans_b": rng.random() < 0.5}
        specs.append({"op": "gemm", "m": m, "n": n, "k": k} | turned | form)
    return Suite(specs)


def suites(seed: int) -> dict[str, Suite]:
    def is_conv(problem: Problem) -> bool:
        return problem.op == "conv"

    cpu_gemm = yaml.safe_load(Path(__file__).with_name("cpu_gemm.yaml").read_text("utf-8"))
    return {
        "gemm-fp32": squares(4096, 8192),
        "gemm-tf32": squares(4096, tf32=True),
        "gemm-fp16": squares(2048, 4096, 8192, **HALF),
        "deepbench-fp32": Suite(["../shared/data/deepbench/gemm.csv"]),
        "resnet50-fp32": Suite([RESNET50], is_conv),
        "resnet50-tf32": Suite([RESNET50 | {"tf32": True}], is_conv),
        "resnet50-fp16": Suite([RESNET50 | NHWC], is_conv),
        "depthwise-fp16": Suite(
            [{"workload": "mobilenet", "batch": 64} | NHWC], lambda p: is_conv(p) and p.groups > 1
        ),
        "timm-fp32": Suite([TIMM | {"layout": "nchw"}]),
        "timm-fp16": Suite([TIMM | NHWC]),
        "random-fp32": random_gemms(seed),
        "random-fp16": random_gemms(seed, **HALF),
        "cpu-gemm": Suite(cpu_gemm["workloads"], device="cpu"),
    }


@dataclass
class QueuedCall:
    """A call on OpenCL's arrays, timed as the pipeline times a plan."""

    queue: Any
    run: Callable[[], Any]
    detail: str = ""

    def time(self, count: int, cold: bool) -> list[float]:
        def launch() -> list[Any]:
            return list(self.run().events)

        timed = timer_for(self.queue).time_plan(lambda: None, launch, count, len(launch()))
        return [sample.whole for sample in timed]

    def result(self) -> np.ndarray:
        return self.run().get()


def peer_of(kind: str, problem: Problem) -> Any:
    plain = problem.without_epilogue is problem and problem.tensors()[problem.output].role == "out"
    peer = plain and (name := PEERS.get((kind, problem.op))) and load_baseline(name)
    return peer if peer and peer.applies(problem) else None


def random_arrays(problem: Problem) -> Arrays:
    """Return every tensor. An input repeats a block of noise, which is quick for the largest."""
    arrays = {}
    for at, (name, tensor) in enumerate(problem.tensors().items()):
        arrays[name] = aligned_empty(tensor.shape, numpy_type(tensor.dtype))
        flat = arrays[name].reshape(-1)
        block = (NOISE[1000 * at :][: flat.size] * (tensor.role == "in")).astype(flat.dtype)
        for start in range(0, flat.size * (tensor.role != "out"), block.size):
            flat[start : start + block.size] = block[: flat.size - start]
    return arrays


def our_calls(lib: Any, problem: Problem, arrays: Arrays) -> dict[str, Callable[[], Call]]:
    invoke, queue, out = lib.prepare(problem), lib.queue, arrays[problem.output]
    inputs = [arrays[name] for name, tensor in problem.tensors().items() if tensor.role == "in"]

    def on_cuda() -> Call:
        tensors = [to_cuda(start_torch(queue), array) for array in inputs]
        return CudaCall(queue, {"kernelpipe": lambda: invoke(*tensors)})

    def on_opencl() -> Call:
        on_device = [to_device(queue, array) for array in inputs]
        target = invoke(*on_device)
        return QueuedCall(queue, lambda: invoke(*on_device, out=target))

    if lib.device.kind == "cpu":
        return {"numpy": lambda: HostCall(queue, lambda: invoke(*inputs, out=out), "")}
    return {"cuda": on_cuda, "opencl": on_opencl}


def sample_of(call: Call) -> np.ndarray:
    flat = call.result().reshape(-1)
    return flat[:: flat.size // COMPARED | 1].astype(np.float64)


def contest(lib: Any, problem: Problem, arrays: Arrays) -> tuple[dict[str, float], list[str]]:
    """Return the seconds of the peer and of each of our calls that works, and why the others do not."""
    kind, faults = lib.device.kind, []
    inputs = {name: array for name, array in arrays.items() if name != problem.output}
    calls = {"peer": peer_of(kind, problem).prepare(lib.queue, problem, inputs)}
    first, expected = min(calls["peer"].time(2, cold=False)), sample_of(calls["peer"])
    for side, make in our_calls(lib, problem, arrays).items():
        try:
            call = make()
            call.time(1, cold=False)
            if not (error := np.abs(sample_of(call) - expected).max() / np.abs(expected).max()) <= TOLERANCE:
                raise ValueError(f"it differs from the peer by {error:.2g} of the largest output")
            calls[side] = call
        except Exception as fault:  # the other problems are still worth their times
            faults.append(f"{side} FAILED: {fault}")
    count, sides = int(np.clip(BURST_S[kind] / first, 1, BURST)), [*calls]
    samples: dict[str, list[float]] = {side: [] for side in sides}
    # A card's speed depends on the load just before, and a rotation would keep each side behind the same one.
    for order in itertools.islice(itertools.cycle(itertools.permutations(sides)), TURNS[kind]):
        for side in order:
            samples[side] += calls[side].time(count + 1, cold=False)[1:]
    return {side: statistics.median(each) for side, each in samples.items()}, faults


def summary(times: Mapping[Problem, Mapping[str, float]], weights: Weights) -> Iterator[str]:
    for side in sorted({side for each in times.values() for side in each} - {"peer"}):
        rows = [(weights[p], each["peer"], each[side]) for p, each in times.items() if side in each]
        weight, peer, ours = np.transpose(rows)
        ratios = peer / ours
        yield (
            f"{side}: total {weight @ peer / (weight @ ours):.3f}x ({weight @ ours * 1e3:.3f} ms), "
            f"geometric mean {statistics.geometric_mean(ratios):.3f}x, {np.mean(ratios > WEAK):.1%} above "
            f"{WEAK}x, worst {ratios.min():.2f}x, on {len(rows)} of {len(weights)} problems"
        )


def measure(name: str, folder: Path, weights: Weights) -> bool:
    """Print a suite's times, and return whether every call worked."""
    lib = kernelpipe.load(folder, open_backend(read_manifest(folder).device, timed=True).queue)
    print(f"{lib.device.name}, driver {lib.device.driver}")
    if lib.device.kind == "gpu":
        start_torch(lib.queue)
        with timing_lock(lib.device):
            print(empty_launch(lib.queue))
    times, sound = {}, True
    for problem in weights:
        arrays = random_arrays(problem)
        with timing_lock(lib.device):
            times[problem], faults = contest(lib, problem, arrays)
        peer, sound = times[problem]["peer"], sound and not faults
        ours = [f"{side} {s * 1e6:9.1f} {peer / s:5.2f}x" for side, s in times[problem].items()][1:]
        about = lib.explain(problem).variant, problem.id
        print(f"peer {peer * 1e6:9.1f} µs", *ours, *about, *faults, sep="  ", flush=True)
    print(*(f"{name}, {line}" for line in summary(times, weights)), sep="\n", flush=True)
    return sound


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suites", nargs="+", help=f"workloads, or {', '.join(suites(0))}")
    parser.add_argument("--device", choices=("gpu", "cpu"), help="in place of the suite's own")
    parser.add_argument("--results", type=Path, default=Path("results/calls"))
    parser.add_argument("--store", type=Path, help="share one, so that a suite reuses others' builds")
    parser.add_argument("--seed", type=int, default=0, help="of the random GEMMs")
    parser.add_argument("--count", type=int, help="take only so many of a suite's problems")
    arguments, sound = parser.parse_args(), True
    for name in arguments.suites:
        suite = suites(arguments.seed).get(name, Suite([name]))
        device, weights = (
            arguments.device or suite.device,
            dict([*suite.weights().items()][: arguments.count]),
        )
        for problem in weights:
            if not (peer := peer_of(device, problem)):
                parser.error(f"{name}: {problem.id} has no peer. Give plain GEMMs and convolutions.")
            if reason := peer.missing():
                parser.error(f"{name}: the peer of {problem.id} is missing: {reason}")
            for variable, value in peer.environment.items():
                os.environ.pop(variable, None)
                os.environ.update({variable: value} if value else {})
        keys = {"results": arguments.results / Path(name).stem}
        keys |= {"store": arguments.store} if arguments.store else {}
        workloads = [problem.spec() | {"weight": weight} for problem, weight in weights.items()]
        started = time.perf_counter()
        results = kernelpipe.tune(workloads=workloads, devices=[device], **keys)
        print(f"{name}: tuning took {time.perf_counter() - started:.0f} s", flush=True)
        folder = results.folder / results.table("devices")["device"][0] / "library"
        # A peer reads its environment when it loads, so the calls get a new process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            sound &= pool.submit(measure, name, folder, weights).result()
    return int(not sound)


if __name__ == "__main__":
    sys.exit(main())
