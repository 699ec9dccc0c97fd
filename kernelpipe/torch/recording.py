"""Running a model once to see its calls."""

import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch.nn import Module, functional
from torch.overrides import TorchFunctionMode

from kernelpipe.errors import InputError
from kernelpipe.ops import Problem
from kernelpipe.torch.calls import DIRECTIONS, READERS, Form, read
from kernelpipe.torch.ops import FORWARD

_OTHER_CONVS = "conv1d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"
_LEFT_OUT = {getattr(functional, name): f"{name} is not supported" for name in _OTHER_CONVS} | {
    functional.multi_head_attention_forward: "nn.MultiheadAttention hides its products"
}


class Seen(NamedTuple):
    layer: str
    modules: tuple[Module, ...]  # those that were running, the outermost first
    form: Form | str  # or why a library cannot take it


class _Recorder(TorchFunctionMode):
    def __init__(self, model: Module) -> None:
        super().__init__()
        self.names = {module: name or type(module).__name__ for name, module in model.named_modules()}
        self.running: list[Module] = []
        self.seen: list[Seen] = []

    def enter(self, module: Module, *_: Any) -> None:
        self.running.append(module)

    def leave(self, *_: Any) -> None:
        self.running.pop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in READERS or func in _LEFT_OUT:
            call = _LEFT_OUT.get(func) or read(func, args, kwargs or {})
            form = call if isinstance(call, str) else Form(*call.form())
            self.seen.append(Seen(self.names[self.running[-1]], tuple(self.running), form))
        return result


class Routed:
    """The mark of a `forward` that `accelerate` has set. It is switched off while a model is recorded."""

    active = True


def require_module(model: Any) -> Module:
    """Return the model itself, or the one that `torch.compile` wrapped."""
    if not isinstance(model, Module):
        raise InputError(f"model is a {type(model).__name__}, but must be a torch.nn.Module.")
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError("A TorchScript model hides its calls. Give the module that it was made from.")
    return getattr(model, "_orig_mod", model)


def record(model: Module, example_inputs: Any, backward: bool) -> list[Seen]:
    """Run the model, and leave its buffers and PyTorch's random numbers as they were."""
    named = isinstance(example_inputs, Mapping)
    args = () if named else example_inputs if isinstance(example_inputs, tuple | list) else (example_inputs,)
    recorder = _Recorder(model)
    buffers = [(each, each.clone()) for each in model.buffers() if not torch.nn.parameter.is_lazy(each)]
    cards = {each.device.index for each in model.parameters() if each.is_cuda}
    with ExitStack() as stack:
        for module in model.modules():
            stack.enter_context(module.register_forward_pre_hook(recorder.enter, prepend=True))
            stack.enter_context(module.register_forward_hook(recorder.leave, always_call=True))
            if isinstance(routed := vars(module).get("forward"), Routed):
                routed.active = False
                stack.callback(delattr, routed, "active")
        for buffer, saved in buffers:
            stack.callback(buffer.data.copy_, saved)
        with torch.random.fork_rng(cards), torch.set_grad_enabled(backward), recorder:
            model(*args, **example_inputs if named else {})
    return recorder.seen


def workload(model: Module, example_inputs: Any, backward: bool = False) -> list[dict[str, Any]]:
    """Return the problems of a model's convolutions, linear layers and attention, for `workloads`.

    `example_inputs` is the model's argument, or a tuple or a dict of them. The problems follow autocast and
    the TF32 switches as they stand. `backward` adds the gradients that training needs.
    """
    found: dict[Problem, dict[str, Any]] = {}
    left_out: dict[str, list[str]] = {}
    counts: Counter[Problem] = Counter()
    for layer, _, form in record(require_module(model), example_inputs, backward):
        try:
            if isinstance(form, str):
                raise InputError(form)
            for part, problem in form.problems().items():
                name = layer if part == FORWARD else f"{layer}:{DIRECTIONS[part]}"
                found.setdefault(problem, problem.spec() | {"name": name})
                counts[problem] += 1
        except InputError as error:
            left_out.setdefault(str(error), []).append(layer)
    for reason, (first, *others) in left_out.items():
        more = f" and {len(others)} more" * bool(others)
        warnings.warn(f"The workload leaves out {first}{more}: {reason}", stacklevel=2)
    return [spec | {"weight": counts[problem]} for problem, spec in found.items()]
