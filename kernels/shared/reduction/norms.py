"""The host's side of norm.h."""

from typing import Any

from kernelpipe.ops import Norm

from .pieces import Form, form_of
from .sizes import STORAGE


def form_of_groups(p: Norm) -> Form:
    return form_of(p.dtype, p.c if p.channels_last else p.length if p.w == 1 else p.w)


def norm_arguments(p: Norm) -> tuple[Any, ...]:
    shape = p.n, p.c, p.w, p.groups, p.c // p.groups, p.length, p.rms, p.scale, p.bias, p.channels_last
    weights = "scale" if p.scale else "x", "bias" if p.bias else "x"
    return "x", *weights, "y", (*map(int, shape), STORAGE[p.dtype]), p.epsilon
