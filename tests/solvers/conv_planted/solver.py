"""A 1×1 convolution with a fused ReLU, and faults that the ReLU would hide."""

from kernelpipe import Launch, Solver


class Planted(Solver):
    op = "conv"
    space = {"LOST": [0, 1]}

    def launches(self, params, problem):
        return [Launch("planted", (1,), (1,), ("x", "w", "y", problem.c))]
