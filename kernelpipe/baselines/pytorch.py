"""PyTorch's own choice of kernels, on CUDA or on the host, in the fewest calls that give the result."""

import importlib.metadata
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kernelpipe.baselines import Baseline, Call, _attention, _norm
from kernelpipe.baselines._cuda import CudaCall, start_torch, to_cuda
from kernelpipe.baselines._host import ALL_THREADS, HostCall
from kernelpipe.device import Device
from kernelpipe.ops import TensorOp

ROUTINES = {"add": "add", "mul": "mul", "min": "minimum", "max": "maximum"}


class Pytorch(Baseline):
    ops = ("tensor_op", "attention", "norm")
    environment = ALL_THREADS

    def suits(self, device: Device) -> bool:
        return device.kind == "cpu" or bool(device.compute_capability)

    def missing(self) -> str | None:
        return None if importlib.util.find_spec("torch") else "It needs PyTorch: pip install torch"

    def version(self) -> str:
        return f"PyTorch {importlib.metadata.version('torch')}"

    def applies(self, problem: Any) -> bool:
        takes: dict[str, Callable[[Any], bool]] = {"attention": _attention.takes, "norm": _norm.takes}
        return problem.dtype != "bfloat16" and takes.get(problem.op, bool)(problem)

    def prepare(self, queue: Any, problem: Any, inputs: Mapping[str, np.ndarray]) -> Call:
        import torch

        routines = {"attention": _attention.attention_routine, "norm": _norm.norm_routine}
        routine: Any = routines.get(problem.op, _routine)
        if "NVIDIA" not in queue.device.platform.name:
            return HostCall(queue, *routine(torch, problem, {k: torch.tensor(v) for k, v in inputs.items()}))
        start_torch(queue)
        run, detail = routine(torch, problem, {name: to_cuda(torch, v) for name, v in inputs.items()})
        return CudaCall(queue, {detail: run})


def _routine(torch: Any, p: TensorOp, buffers: Mapping[str, Any]) -> tuple[Callable[[], Any], str]:
    """Return a function that gives c's whole buffer, and what it calls. The old c stays as it is."""
    whole = buffers["c"].clone() if "c" in buffers else buffers["b"].new_empty(p.shape)
    a, b = buffers[p.a_buffer].as_strided(*p.view("a")), buffers["b"].as_strided(*p.view("b"))
    old, c = buffers.get("c", whole).as_strided(*p.view("c")), whole.as_strided(*p.view("c"))
    fn, factor = getattr(torch, ROUTINES[p.fn]), {"alpha": p.alpha1} if p.fn == "add" else {}

    def single() -> Any:
        fn(a, b, out=c, **factor)
        return whole.relu_() if p.relu else whole

    def scaled(tensor: Any, alpha: float) -> Any:
        # Steps that round to float16 would be outside the error bound.
        return tensor.float() if alpha == 1 else tensor.float() * alpha

    def several() -> Any:
        if not p.squash:
            result = fn(scaled(a, p.alpha0), scaled(b, p.alpha1))
        elif p.fn in ("add", "mul"):
            sums = scaled(b.sum(1, keepdim=True, dtype=torch.float32), p.alpha1)
            if p.fn == "add":
                result = sums.add_(a, alpha=p.alpha0 * p.rows[0])
            else:
                result = sums.mul_(scaled(a, p.alpha0))
        else:
            result = fn(scaled(a, p.alpha0), scaled(b, p.alpha1)).sum(1, keepdim=True)
        if p.beta:
            torch.add(result, old, alpha=p.beta, out=c)
        elif p.view("c").packed and result.dtype == c.dtype:
            return result.relu_() if p.relu else result
        else:
            c.copy_(result)
        return whole.relu_() if p.relu else whole

    exact_factor = p.alpha1 == 1 or (factor and p.dtype == "float32")
    if p.alpha0 == 1 and exact_factor and not (p.beta or p.squash):
        return single, f"torch.{ROUTINES[p.fn]}"
    return several, f"torch.{'sum' if p.squash else ROUTINES[p.fn]}, and further calls"


BASELINE = Pytorch()
