"""Sending a model's calls to a library."""

import copy
import inspect
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn import Conv2d, Linear, Module, functional
from torch.overrides import TorchFunctionMode, _get_current_function_mode

from kernelpipe.errors import InputError
from kernelpipe.runtime.library import Library
from kernelpipe.torch import eager, ops
from kernelpipe.torch.calls import DIRECTIONS, READERS, Call, read
from kernelpipe.torch.choosing import REMEMBERED, parts_for, verdicts
from kernelpipe.torch.recording import Routed, record, require_module


def accelerate(model: Module, lib: Library, *, always: bool = False) -> Module:
    """Send a model's convolutions, linear layers and attention to a library where that is faster.

    The model is changed in place, and returned. Each call is timed both ways when its shapes first appear.
    `always` sends whatever the library can run, untimed.
    """
    root = require_module(model)
    if not isinstance(lib, Library):
        raise InputError(f"lib is a {type(lib).__name__}. Pass what kernelpipe.load returns.")
    entries = lib._dispatcher.entries.values()
    # Attention is a bare function call, which only a mode over the whole model sees. That costs each of the
    # model's other calls some time, so it needs a reason.
    whole = any(entry.op == "attention" and (always or not entry.fallback) for entry in entries)
    for module in root.modules():
        if isinstance(routed := vars(module).get("forward"), _Forward):
            routed.remove()
        if _has_products(module) or (whole and module is root):
            module.forward = _Forward(module, ops.handle_of(lib), always)
    return model


def explain(model: Module, example_inputs: Any, backward: bool = False) -> str:
    """Return a table of an accelerated model's calls on these inputs: who computes each, and why."""
    rows, root = [], require_module(model)
    if not any(isinstance(module.forward, _Forward) for module in root.modules()):
        raise InputError("No layer of this model is accelerated. Call accelerate(model, lib) first.")
    for layer, modules, form in record(root, example_inputs, backward):
        routed = [module.forward for module in modules if isinstance(module.forward, _Forward)]
        if isinstance(form, str):
            rows.append((layer, "", "PyTorch", form))
        elif not routed:
            reason = "the library was not tuned for it" if form.op == "attention" else "it has no own weight"
            rows.append((layer, form.op, "PyTorch", reason))
        else:
            for part, (ours, reason) in verdicts(
                routed[-1].handle, routed[-1].always, form, form.tf32
            ).items():
                rows.append(
                    (layer, f"{form.op} {DIRECTIONS[part]}", "library" if ours else "PyTorch", reason)
                )
    widths = [max((len(row[column]) for row in rows), default=0) for column in range(3)]
    return "\n".join("  ".join(map(str.ljust, row, [*widths, 0])) for row in rows)


def _has_products(module: Module) -> bool:
    """Other layers of PyTorch's own call none of our functions, and a mode would end their fast paths."""
    if isinstance(module, Conv2d | Linear):
        return True
    weight = module._parameters.get("weight")
    return weight is not None and weight.ndim in (2, 4) and not type(module).__module__.startswith("torch.")


class _Forward(Routed):
    """A module's `forward`. Set on each layer, it also holds when a checkpoint runs the layer again."""

    def __init__(self, module: Module, handle: int, always: bool) -> None:
        self.module, self.handle, self.always = module, handle, always
        self.replaced = vars(module).get("forward")
        self.__signature__ = inspect.signature(module.forward)  # other libraries read it
        self.__code__ = getattr(module.forward, "__code__", None)  # and torch.export reads this
        # The two usual layers need no mode, which is slow to enter.
        self.is_linear = type(module) is Linear and self.replaced is None
        self.is_conv = type(module) is Conv2d and self.replaced is None
        self.way: Any = None  # that its last unguarded call took
        self.latest: Any = None  # the last way that it took twice running, behind its guards

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        m, compiling = self.module, torch.compiler.is_compiling()
        # Under the model's mode, each look at a tensor would go through it. So that mode routes the call.
        mode = None if compiling else _get_current_function_mode()
        if not self.active or (
            type(mode) is _Mode and mode.settings == (self.handle, self.always) and mode.holds()
        ):
            return self._original(*args, **kwargs)
        if len(args) == 1 and not kwargs and self.is_linear:
            function, args = functional.linear, (args[0], m.weight, m.bias)
        elif len(args) == 1 and not kwargs and self.is_conv and m.padding_mode == "zeros":
            function = functional.conv2d
            args = args[0], m.weight, m.bias, m.stride, m.padding, m.dilation, m.groups
        else:
            with _Mode(self.handle, self.always):
                return self._original(*args, **kwargs)
        if not compiling and self.latest and not _is_watched(False) and (y := self.latest(args)) is not None:
            return y
        return _route(self.handle, self.always, function, args, {}, self)

    def remove(self) -> None:
        del self.module.forward
        if self.replaced is not None:
            self.module.forward = self.replaced

    def __reduce__(self) -> Any:
        """A model that is saved whole comes back plain, since a library stays in its process."""
        return _plain_forward, (self.module, self.replaced)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Forward":
        twin = memo[id(self)] = object.__new__(_Forward)
        vars(twin).update(vars(self), module=copy.deepcopy(self.module, memo))
        twin.replaced = copy.deepcopy(self.replaced, memo)
        return twin

    def _original(self, *args: Any, **kwargs: Any) -> Any:
        if self.replaced is not None:
            return self.replaced(*args, **kwargs)
        return type(self.module).forward(self.module, *args, **kwargs)


def _plain_forward(module: Module, replaced: Any) -> Any:
    return replaced or type(module).forward.__get__(module)


class _Mode(TorchFunctionMode):
    def __init__(self, handle: int, always: bool) -> None:
        super().__init__()
        self.settings, self._hooks = (handle, always), _saving_hooks()

    def holds(self) -> bool:
        """A checkpoint that began under the mode runs again without it, and must save the same tensors."""
        return _saving_hooks() == self._hooks

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in READERS and self.holds():
            return _route(*self.settings, func, args, kwargs or {})
        if func is torch.Tensor.unflatten and torch.compiler.is_compiling():
            func = torch.unflatten  # under a mode, the compiler cannot trace the method
        return func(*args, **kwargs or {})


def _saving_hooks() -> Any:
    return (
        None if torch.compiler.is_compiling() else torch._C._autograd._top_saved_tensors_default_hooks(True)
    )


def _is_watched(compiling: bool) -> bool:
    """The ops have no rules for transforms or tangents. A trace must neither name a library nor miss it."""
    return bool(
        torch.compiler._is_exporting_flag  # up to PyTorch 2.11, the compiler takes is_exporting() to be true
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or (not compiling and torch._C._len_torch_dispatch_stack())
    )


_WAYS: dict[Any, eager.Way] = {}


def _route(
    handle: int,
    always: bool,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    layer: _Forward | None = None,
) -> Any:
    compiling = torch.compiler.is_compiling()
    if _is_watched(compiling):
        return function(*args, **kwargs)
    key = None if compiling or kwargs else eager.key_of(function, args)
    if key and (way := _WAYS.get((handle, always, key))):
        if layer:
            if layer.way is way:  # guards are slow to make, and in vain where shapes alternate
                layer.latest = eager.guarded(way, function, args)
            layer.way = way
        return way(*args)
    call = read(function, args, kwargs)
    if isinstance(call, str) or (parts := parts_for(handle, always, *call.form())) is None:
        return function(*args, **kwargs)
    if parts and call.op == "attention":
        return _attend(call, handle, compiling)
    way = (_traced_way if compiling else eager.way_of)(call, handle, parts) if parts else function
    if key:
        if len(_WAYS) >= REMEMBERED:
            _WAYS.clear()
        _WAYS[handle, always, key] = way
        if layer:
            layer.way = way
    return way(*call.tensors) if parts else function(*args, **kwargs)


def _traced_way(call: Call, handle: int, parts: int) -> eager.Way:
    op = ops.conv if call.op == "conv" else ops.linear
    return eager.adapted(call, lambda *tensors: op(*tensors, *call.options, handle, parts))


def _attend(call: Call, handle: int, compiling: bool) -> Any:
    tensors: Any = [t if t is None or t.dtype is torch.bool else t.to(call.dtype) for t in call.tensors]
    run: Any = ops.attention if compiling or call.is_recorded() else ops.run_attention
    y, q = run(*tensors, *call.options, handle), tensors[0]
    # As in PyTorch, the heads lie side by side if the queries' do.
    return y.transpose(1, 2).contiguous().transpose(1, 2) if q.stride(1) < q.stride(2) else y
