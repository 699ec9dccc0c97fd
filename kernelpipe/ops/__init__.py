"""What is computed: one module an op. Importing a module registers its op."""

from kernelpipe.ops.channels import Lrn, Softmax
from kernelpipe.ops.conv import Conv
from kernelpipe.ops.gemm import Gemm
from kernelpipe.ops.pool import Pool
from kernelpipe.ops.problem import OPS, Problem, Tensor, problem_from
from kernelpipe.ops.tensor_op import TensorOp

__all__ = ["OPS", "Conv", "Gemm", "Lrn", "Pool", "Problem", "Softmax", "Tensor", "TensorOp", "problem_from"]
