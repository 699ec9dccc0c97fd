"""Calls on other libraries' arrays.

One in the host's memory is seen as a numpy array. One on a card is seen as a device array of the library's
twin on CUDA. So the ops' calls know neither, and come here only with a first array that they do not know.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from kernelpipe.backends.cuda.arrays import Caller
from kernelpipe.errors import InputError
from kernelpipe.runtime.dlpack import DLPack
from kernelpipe.runtime.shortcuts import Shortcut, latest, shortcut_key
from kernelpipe.runtime.tensors import Tensors

CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_tensors_on = functools.cache(Tensors)


class Framework(Caller, Protocol):
    """A library of arrays, and the device that a call's arrays are on."""

    ordinal: int | None  # CUDA's number for the card, or None for the host
    waits: bool  # whether a call on a card must have finished when it returns

    def view(self, array: Any) -> Any:
        """Return a numpy array or a device array on the same memory. Raises InputError."""

    def packed(self, array: Any, axes: Sequence[int] | None) -> Any:
        """Return a contiguous copy, with its axes in this order."""

    def result(self, array: Any, axes: Sequence[int] | None) -> Any:
        """Return one of its own arrays on a result's memory, with its axes in this order."""

    def written(self, array: Any) -> None:
        """Take note that an array has changed."""


def is_foreign(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def framework_of(array: Any) -> Framework:
    torch = sys.modules.get("torch")
    return _tensors_on(array.device) if torch and isinstance(array, torch.Tensor) else DLPack(array)


def call(
    library: Any,
    function: Callable[..., Any],
    args: Sequence[Any],
    out: Any,
    options: Mapping[str, Any],
    *,
    views: Iterable[Any] = (),
    images: bool = False,
) -> Any:
    """Return `function(library, *args, out=out, **options)`, with foreign arrays for its own.

    The function takes `views` as they lie, and other arrays packed. With `images` it takes a `layout`,
    which then follows the arrays' strides.
    """
    values = (*args, *options.values())
    key = shortcut_key(function, values, options) if out is None and "torch" in sys.modules else None
    if key and (known := library._invokers.get(key)) and (result := known(values)) is not None:
        latest.shortcut = known
        return result
    framework = framework_of(next(filter(is_foreign, (*values, *_listed(out)))))
    if framework.ordinal is None:
        return _Converted(framework, values, images, args, out, options).run(library, function)
    twin = library._on_card(framework.ordinal)
    with twin._preparing:
        twin._backend.enter(framework)
        try:
            twin._workspace.launched.clear()
            result = _Converted(framework, views, images, args, out, options).run(twin, function)
            if framework.waits:
                twin._backend.finish()
        finally:
            twin._backend.leave()
        latest.shortcut = key and not framework.waits and Shortcut.of(twin, framework, values, result)
    if latest.shortcut:
        library._cache(key, latest.shortcut)
    return result


class _Converted:
    """One call's arguments, as the library knows them."""

    def __init__(
        self,
        framework: Framework,
        views: Iterable[Any],
        images: bool,
        args: Sequence[Any],
        out: Any,
        options: Mapping[str, Any],
    ) -> None:
        self._framework, self._out = framework, out
        outs = {id(each): each for each in _listed(out) if is_foreign(each)}
        given = {id(each): each for each in (*args, *options.values()) if is_foreign(each)} | outs
        seen = {key: framework.view(array) for key, array in given.items()}
        self._turned = images and options["layout"] == "nchw" and _lie_channels_last(seen, args, out)
        strided = {*map(id, views), *outs}
        for key, array in given.items():
            axes = CHANNELS_LAST if self._turned and seen[key].ndim == 4 else None
            seen[key] = seen[key].transpose(axes) if axes else seen[key]
            if not (key in strided or seen[key].flags.c_contiguous):
                seen[key] = framework.view(framework.packed(array, axes))
        self._written = {id(seen[key]): array for key, array in outs.items()}
        self._args = [seen.get(id(each), each) for each in args]
        self._options = {name: seen.get(id(each), each) for name, each in options.items()}
        several = isinstance(out, tuple | list)
        self._options["out"] = (
            [seen.get(id(each), each) for each in out] if several else seen.get(id(out), out)
        )
        if self._turned:
            self._options["layout"] = "nhwc"
            # A gradient's third argument is a shape.
            self._args = [_turned(each) if isinstance(each, tuple | list) else each for each in self._args]

    def run(self, library: Any, function: Callable[..., Any]) -> Any:
        results = function(library, *self._args, **self._options)
        for array in self._written.values():
            self._framework.written(array)
        if isinstance(results, dict):
            return {name: self._given(result) for name, result in results.items()}
        return tuple(map(self._given, results)) if isinstance(results, tuple) else self._given(results)

    def _given(self, result: Any) -> Any:
        if id(result) in self._written:
            return self._written[id(result)]
        return self._framework.result(result, CHANNELS_FIRST if self._turned and result.ndim == 4 else None)


def _listed(out: Any) -> Sequence[Any]:
    return out if isinstance(out, tuple | list) else (out,)


def _turned(shape: Sequence[int]) -> Sequence[int]:
    return tuple(shape[axis] for axis in CHANNELS_LAST) if len(shape) == 4 else shape


def _lie_channels_last(seen: Mapping[int, Any], args: Sequence[Any], out: Any) -> bool:
    """As in PyTorch, one such image is enough. But `out` cannot be copied, so it decides where it can."""
    if any(isinstance(each, np.ndarray) for each in (*args, *_listed(out))):
        raise InputError("numpy arrays are mixed with another library's. Pass one kind of array.")
    for arrays in _listed(out), args:
        images = [view for each in arrays if (view := seen.get(id(each))) is not None and view.ndim == 4]
        orders = {(v.flags.c_contiguous, v.transpose(CHANNELS_LAST).flags.c_contiguous) for v in images}
        if orders & {(False, True), (True, False)}:
            return (False, True) in orders
    return False
