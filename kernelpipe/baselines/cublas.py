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
        a, b = to_cuda(torch, inputs["a"]), to_cuda(torch, inputs["b"])
        a, b = a.mT if p.trans_a else a, b.mT if p.trans_b else b
        c = a.new_empty(p.batch, p.m, p.n)
        old = to_cuda(torch, inputs["c"]) if p.beta else None
        update, operands = (c.baddbmm_, (a, b)) if p.batch > 1 else (c[0].addmm_, (a[0], b[0]))
        ways = {"cuBLAS": lambda: update(*operands, alpha=p.alpha, beta=p.beta)}
        return CudaCall(torch, ways, lambda: old is None or c.copy_(old))


BASELINE = Cublas()
