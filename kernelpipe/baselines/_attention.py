"""PyTorch's `scaled_dot_product_attention`, with its own choice of kernel or held to one."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from kernelpipe.baselines import Call
from kernelpipe.baselines._cuda import CudaBaseline, CudaCall, start_torch, to_cuda
from kernelpipe.ops import Attention


def takes(p: Attention) -> bool:
    """Does one call give the result? Its output has no gaps, and its `is_causal` goes with no mask."""
    return not (
        p.softcap or p.diagonal or (p.causal and p.mask != "none") or p.tensors()["o"].role == "inout"
    )


def attention_routine(torch: Any, p: Attention, buffers: Mapping[str, Any]) -> tuple[Callable[[], Any], str]:
    """Return a function that gives the output with its axes in the order of memory, and what it calls."""
    q, k, v, *mask = (buffers[name].as_strided(*view) for name, view in p.views.items() if name != "o")
    order = sorted(range(4), key=lambda axis: -p.views["o"].strides[axis])
    options = {"is_causal": p.causal, "scale": p.factor, "enable_gqa": p.kv_heads < p.heads}
    routine = torch.nn.functional.scaled_dot_product_attention
    return lambda: routine(q, k, v, *mask, **options).permute(order), "scaled_dot_product_attention"


class AttentionKernel(CudaBaseline):
    """One of PyTorch's kernels for 16-bit types, by its name in `SDPBackend`."""

    ops = ("attention",)
    backend: ClassVar[str]

    def applies(self, problem: Attention) -> bool:
        p = problem
        packed_rows = all(view.steps[3] == 1 for name, view in p.views.items() if name != "mask")
        return takes(p) and p.dtype != "float32" and packed_rows and p.width % 8 == p.v_width % 8 == 0

    def prepare(self, queue: Any, problem: Any, inputs: Mapping[str, np.ndarray]) -> Call:
        torch = start_torch(queue)
        from torch.nn.attention import SDPBackend, sdpa_kernel

        run, _ = attention_routine(torch, problem, {name: to_cuda(torch, a) for name, a in inputs.items()})

        def held_to_backend() -> Any:
            with sdpa_kernel(getattr(SDPBackend, self.backend)):
                return run()

        return CudaCall(queue, {self.backend: held_to_backend})
