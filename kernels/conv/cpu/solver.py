"""Convolution for CPUs: an implicit GEMM on packed patches, with a register tile of explicit vectors."""

from kernelpipe import Conv, Launch
from kernelpipe.solver import Params

from .cpu_blocks import GUESSES, SPACE, Blocks, TiledSolver, divide
from .data_gradients import data_gradients
from .epilogues import epilogue_arguments
from .widening import widening


@data_gradients
@widening
class ConvCpu(TiledSolver):
    op = "conv"
    features = ("epilogue", "residual")
    space = SPACE
    guesses = GUESSES

    def scratch(self, params: Params, problem: Conv) -> dict[str, int]:
        return {"packed": self._blocks(params, problem).scratch_bytes}

    def launches(self, params: Params, problem: Conv) -> list[Launch]:
        return [
            self._blocks(params, problem).launch(
                "conv_cpu", "x", "w", "bias", "y", problem.shape, extras=epilogue_arguments(problem)
            )
        ]

    def _blocks(self, params: Params, problem: Conv) -> Blocks:
        cores, taps = self.device.compute_units, problem.r * problem.s
        return divide(params, cores, problem.extents, unit=taps, extra=params["WIDTH"])
