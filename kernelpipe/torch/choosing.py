"""Who computes each part of a call: the library where it proves faster than PyTorch, on this machine."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from kernelpipe.errors import InputError
from kernelpipe.ops import Problem
from kernelpipe.torch import ops
from kernelpipe.torch.calls import Form
from kernelpipe.torch.ops import DATA, FORWARD, WEIGHTS

MARGIN = 1.05  # a smaller gain may be noise, and a layer that PyTorch keeps can still be fused
ROUNDS = 5
ROUND_S, MOST_CALLS = 2e-3, 20
REMEMBERED = 4096
Run = Callable[[], object]


class Verdict(NamedTuple):
    ours: bool
    reason: str


@torch.compiler.assume_constant_result
def parts_for(handle: int, always: bool, *fields: Any) -> int | None:
    """Return the parts of a form that the library computes, or None if nothing can be timed now.

    The compiler runs this while it traces.
    """
    form = Form(*fields)
    key = handle, always, form, form.tf32
    if (parts := _PARTS.get(key)) is None:
        if form.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return None
        if len(_PARTS) >= REMEMBERED:
            _PARTS.clear()
        parts = _PARTS[key] = sum(part for part, verdict in verdicts(*key).items() if verdict.ours)
    return parts


_PARTS: dict[tuple[Any, ...], int] = {}


@functools.lru_cache(REMEMBERED)
def verdicts(handle: int, always: bool, form: Form, tf32: bool) -> dict[int, Verdict]:
    """`tf32` is the form's own, which follows a switch that may change."""
    try:
        problems = form.problems()
    except InputError as error:
        return {FORWARD: Verdict(False, str(error))}
    if form.op == "attention" and form.parts & DATA and not always:
        return {FORWARD: Verdict(False, "its backward pass would compute it a second time")}
    runs = functools.cache(lambda: _runs(handle, form))
    # The callers' modes would see these calls, and would count in their times.
    with torch.no_grad(), torch.autocast(form.device.type, enabled=False), torch._C.DisableTorchFunction():
        return {part: _verdict(handle, always, form, part, p, runs) for part, p in problems.items()}


def _verdict(handle: int, always: bool, form: Form, part: int, problem: Problem, runs: Any) -> Verdict:
    library = ops.library_of(handle)
    if form.device.type == "cpu" and library.device.kind != "cpu" and not always:
        return Verdict(False, f"its tensors are on the CPU, and the library is for {library.device.name}")
    try:
        if not always and library.explain(problem).basis == "fallback":
            return Verdict(False, "the library has only its general solver for this. Tune it")
        ours, theirs = runs()[part]
        ours()
    except InputError as error:
        return Verdict(False, str(error))
    if always:
        return Verdict(True, "always=True")
    own, other = _seconds((ours, theirs), form.device)
    return Verdict(own * MARGIN < other, f"{own * 1e6:,.0f} µs, and PyTorch takes {other * 1e6:,.0f} µs")


def _seconds(runs: tuple[Run, ...], device: torch.device) -> list[float]:
    """Time runs in turns, by the clock. Calls follow each other, so the slower of host and device counts."""

    def timed(run: Run, count: int) -> float:
        wait()
        started = time.perf_counter()
        for _ in range(count):
            run()
        wait()
        return (time.perf_counter() - started) / count

    wait: Run = torch.cuda.current_stream(device).synchronize if device.type == "cuda" else lambda: None
    first = [[timed(run, 1) for _ in range(2)][-1] for run in runs]  # PyTorch may tune at its first call
    count = max(1, min(MOST_CALLS, int(ROUND_S / max(first))))
    rounds = [[timed(run, count) for run in runs] for _ in range(ROUNDS)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def _runs(handle: int, form: Form) -> dict[int, tuple[Run, Run]]:
    """Return the library's way and PyTorch's for each part, on random tensors."""
    generator, partial = torch.Generator(form.device), functools.partial

    def random(shape: Any) -> Any:
        if shape is None:
            return None
        tensor = torch.randn(shape, generator=generator, dtype=form.dtype, device=form.device)
        last = form.op == "conv" and len(shape) == 4 and form.options[2]
        return tensor.contiguous(memory_format=ops.order_of(last))

    if form.op == "attention":
        q, k, v, mask = map(random, form.shapes)
        args: Any = q, k, v, mask > -3 if form.boolean else mask, *form.options
        own: Any = *args, handle
        return {FORWARD: (partial(ops.run_attention, *own), partial(ops.pytorchs_attention, *args))}
    x, w, bias = map(random, form.shapes)
    if form.op == "linear":
        x = x.reshape(-1, w.shape[1])
        dy, forward = random((len(x), len(w))), partial(ops.run_linear, x, w, bias, handle)
        return {
            FORWARD: (partial(forward, FORWARD), partial(forward, 0)),
            DATA: (partial(ops.run_matmul, dy, w, False, handle), partial(torch.mm, dy, w)),
            WEIGHTS: (partial(ops.run_matmul, dy, x, True, handle), partial(torch.mm, dy.T, x)),
        }
    rest: Any = *form.options, handle
    dy = random(ops.conv_shape(x.shape, w.shape, form.options[0]))
    forward = partial(ops.run_conv, x, w, bias, *rest)
    backward = partial(ops.pytorchs_conv_gradients, dy, x, w, *form.options[:2])
    return {
        FORWARD: (partial(forward, FORWARD), partial(forward, 0)),
        DATA: (partial(ops.run_conv_data, dy, w, x.shape, *rest), partial(backward, DATA)),
        WEIGHTS: (partial(ops.run_conv_weights, x, dy, w.shape, *rest), partial(backward, WEIGHTS)),
    }
