"""`lib.conv` and its gradients."""

from collections.abc import Sequence
from typing import Any

from kernelpipe.errors import InputError
from kernelpipe.ops import Problem, problem_from
from kernelpipe.runtime import foreign
from kernelpipe.runtime.arguments import shape_of
from kernelpipe.runtime.core import Call, LibraryCore

Shape = tuple[int, ...]
Geometry = tuple[Any, ...]  # stride, pad, dilation, groups and layout
_SIDES = ("pad_top", "pad_bottom", "pad_left", "pad_right")


def conv(
    self: LibraryCore,
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: int | Sequence[int] = 1,
    pad: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    relu: bool = False,
    layout: str = "nchw",
    out: Any = None,
    tf32: bool = False,
) -> Any:
    """Return the cross-correlation of x (n×c×h×w) with w (k×c/groups×r×s), then add bias and apply ReLU.

    `stride`, `pad` and `dilation` take a number, or height and width. `pad` also takes top, bottom, left and
    right. With `layout="nhwc"` the channels come last in x, w and the result.
    """
    if type(stride) is list or type(pad) is list or type(dilation) is list:
        stride, pad, dilation = (tuple(v) if isinstance(v, list) else v for v in (stride, pad, dilation))
    key: Any
    try:
        key = (x.shape, w.shape, x.dtype, bias is None, stride, pad, dilation, groups, relu, layout, tf32)
        invoker = self._invokers.get(key)
    except (AttributeError, TypeError):
        key = invoker = None
    if invoker is None:
        if foreign.is_foreign(x):
            geometry = stride, pad, dilation, groups, layout
            return _on_foreign(self, conv, (x, w, bias), out, geometry, relu=relu, tf32=tf32)
        shapes = {"x": shape_of("x", x, 4), "w": shape_of("w", w, 4)}
        options = {"bias": bias is not None, "relu": relu, "tf32": tf32}
        problem = _problem(shapes, x.dtype.name, (stride, pad, dilation, groups, layout), options)
        invoker = self._cache(key, self.prepare(problem))
    return invoker(x, w, bias, out=out)


def conv_backward_data(
    self: LibraryCore,
    dy: Any,
    w: Any,
    x_shape: Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    pad: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    bias: Any = None,
    layout: str = "nchw",
    out: Any = None,
    tf32: bool = False,
) -> Any:
    """Return the gradient for x of `conv(x, w, ...)`, given that of its result, dy.

    This is a transposed convolution of dy. As such it may add a `bias`, with one value for each channel of x.
    """
    geometry = stride, pad, dilation, groups, layout
    if foreign.is_foreign(dy):
        return _on_foreign(self, conv_backward_data, (dy, w, x_shape), out, geometry, bias=bias, tf32=tf32)
    shapes = {"x": _given_shape("x_shape", x_shape), "w": shape_of("w", w, 4), "dy": shape_of("dy", dy, 4)}
    options = {"direction": "backward_data", "bias": bias is not None, "tf32": tf32}
    return _gradient(self, shapes, dy.dtype, geometry, options)(dy, w, bias, out=out)


def conv_backward_weights(
    self: LibraryCore,
    x: Any,
    dy: Any,
    w_shape: Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    pad: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    bias: bool = False,
    layout: str = "nchw",
    out: Any = None,
    tf32: bool = False,
) -> Any:
    """Return the gradient for w of `conv(x, w, ...)`. With `bias=True`, return it and the bias's gradient."""
    geometry = stride, pad, dilation, groups, layout
    if foreign.is_foreign(x):
        return _on_foreign(self, conv_backward_weights, (x, dy, w_shape), out, geometry, bias=bias, tf32=tf32)
    shapes = {"x": shape_of("x", x, 4), "w": _given_shape("w_shape", w_shape), "dy": shape_of("dy", dy, 4)}
    options = {"direction": "backward_weights", "bias": bias, "tf32": tf32}
    return _gradient(self, shapes, x.dtype, geometry, options)(x, dy, out=out)


def _on_foreign(
    library: LibraryCore, function: Call, args: tuple[Any, ...], out: Any, geometry: Geometry, **options: Any
) -> Any:
    options["stride"], options["pad"], options["dilation"], options["groups"], options["layout"] = geometry
    return foreign.call(library, function, args, out, options, images=True)


def _given_shape(name: str, shape: Any) -> Shape:
    if not isinstance(shape, tuple | list) or len(shape) != 4:
        raise InputError(f"{name} must be a shape of four sizes, such as {name[0]}.shape.")
    return tuple(shape)


def _gradient(
    library: LibraryCore, shapes: dict[str, Shape], dtype: Any, geometry: Geometry, options: dict[str, Any]
) -> Call:
    geometry = tuple(tuple(each) if isinstance(each, list) else each for each in geometry)
    key: Any = (*shapes.values(), dtype, *geometry, *options.values())
    try:
        invoker = library._invokers.get(key)
    except TypeError:
        key = invoker = None
    return invoker or library._cache(key, library.prepare(_problem(shapes, dtype.name, geometry, options)))


def _problem(shapes: dict[str, Shape], dtype: str, geometry: Geometry, options: dict[str, Any]) -> Problem:
    stride, pad, dilation, groups, layout = geometry
    pads = dict(zip(_SIDES, pad, strict=True)) if isinstance(pad, tuple) and len(pad) == 4 else {"pad": pad}
    order = (0, 3, 1, 2) if str(layout).lower() == "nhwc" else (0, 1, 2, 3)
    (n, c, h, width), (k, w_c, r, s) = ([shapes[name][axis] for axis in order] for name in "xw")
    fields = {"n": n, "c": c, "h": h, "w": width, "k": k, "r": r, "s": s, "groups": groups, "layout": layout}
    fields |= {"op": "conv", "dtype": dtype, "stride": stride, "dilation": dilation}
    problem = problem_from(fields | pads | options)
    if w_c * groups != c:
        hint = " In NHWC they come last in w too." * (order[1] == 3)
        raise InputError(
            f"x has {c} channels, but w's filters have {w_c} and groups is {groups}. "
            f"A filter needs as many channels as one group of x.{hint}"
        )
    if "dy" in shapes and shapes["dy"] != (wanted := problem.tensors()["dy"].shape):
        raise InputError(
            f"dy has shape {shapes['dy']}, but this convolution's result has {wanted}. "
            "Give the forward convolution's stride, pad and dilation."
        )
    return problem
