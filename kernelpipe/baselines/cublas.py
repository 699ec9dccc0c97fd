"""cuBLAS, through PyTorch, with TF32 off unless the problem asks for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelpipe.baselines import Call
from kernelpipe.baselines._cuda import CudaBaseline, CudaCall, start_torch, to_cuda


class Cublas(CudaBaseline):
    ops = ("gemm",)

    def prepare(self, queue: Any, problem: Any, inputs: Mapping[str, np.ndarray]) -> Call:
        torch, p = start_torch(queue), problem
        torch.backends.cuda.matmul.allow_tf32 = p.tf32
        whole = {name: to_cuda(torch, inputs[name]) for name in "abc" if name in inputs}
        old = whole.get("c")
        whole["c"] = output = whole["a"].new_empty(p.tensors()["c"].shape) if old is None else old.clone()
        a, b, c = (whole[name].as_strided(*p.matrices(name).view) for name in "abc")
        a, b = a.mT if p.trans_a else a, b.mT if p.trans_b else b
        update, operands = (c.baddbmm_, (a, b)) if p.batch > 1 else (c[0].addmm_, (a[0], b[0]))

        def multiply() -> Any:
            update(*operands, alpha=p.alpha, beta=p.beta)
            return output

        return CudaCall(queue, {"cuBLAS": multiply}, lambda: old is None or output.copy_(old))


BASELINE = Cublas()
