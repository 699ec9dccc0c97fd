"""Generate, time, verify and select OpenCL kernels for the operations you care about."""

from kernelpipe.errors import InputError
from kernelpipe.ops import Conv, Gemm, Problem, Tensor
from kernelpipe.solver import Computed, Launch, Solver

__version__ = "0.1.0"
__all__ = ["Computed", "Conv", "Gemm", "InputError", "Launch", "Problem", "Solver", "Tensor"]
