"""elementwise for CPUs: long runs of elements, in vectors."""

from kernelpipe import Elementwise, Launch
from kernelpipe.device import Device
from kernelpipe.solver import Params

from .sizes import ceil_div, flat_launch, round_up
from .walking import ElementwiseSolver, walk_arguments

SHORTEST_CHUNK = 4096
CHUNKS_A_CORE = 8


class ElementwiseCpu(ElementwiseSolver):
    kinds = ("cpu",)

    def allows(self, params: Params, device: Device) -> bool:
        # A narrow PoCL 3.0 crashes, or errs, in its own functions of 16 lanes.
        return not device.narrow

    def launches(self, params: Params, problem: Elementwise) -> list[Launch]:
        chunk = round_up(ceil_div(problem.size, CHUNKS_A_CORE * self.device.compute_units), SHORTEST_CHUNK)
        args = *walk_arguments(problem), problem.size, chunk
        return [flat_launch("elementwise_chunk", ceil_div(problem.size, chunk), 1, args)]

    def tiles(self, params: Params) -> list[int]:
        return [16, 512]  # an edge shape of eight times the second spans two chunks
