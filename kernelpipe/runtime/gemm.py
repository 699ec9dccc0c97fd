"""`lib.gemm`."""

import math
from typing import Any

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.ops import Gemm, Problem, problem_from
from kernelpipe.ops.dtypes import FLOATS
from kernelpipe.runtime import foreign
from kernelpipe.runtime.arguments import flat, shape_of
from kernelpipe.runtime.core import Call, LibraryCore
from kernelpipe.runtime.elementwise import elementwise
from kernelpipe.runtime.matrix_views import placed
from kernelpipe.runtime.operands import MIXED, is_packed

Shape = tuple[int, ...]


def gemm(
    self: LibraryCore,
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    trans_a: bool = False,
    trans_b: bool = False,
    out: Any = None,
    tf32: bool = False,
    epilogue: str = "",
) -> Any:
    """Return alpha·a·b + beta·out + bias, in `out` if that is given. Batch axes broadcast as in numpy.

    `bias` has one value for each column. `epilogue` is an expression of that `sum`, such as "gelu(sum)".
    A device array may be a view, such as a transpose or a slice.
    """
    key: Any
    try:
        # numpy arrays are packed as they are copied to the device, so their strides change nothing.
        places = isinstance(a, np.ndarray) or (a.strides, a.offset, b.strides, b.offset)
        target = places is True or out is None or (out.shape, out.strides, out.offset)
        key = ("gemm", a.shape, b.shape, a.dtype, alpha, beta, trans_a, trans_b, tf32, bias is None, epilogue)
        key = (key, places, target)
        invoker = self._invokers.get(key)
    except (AttributeError, TypeError):
        key = invoker = None
    if invoker is None:
        if foreign.is_foreign(a):
            named = {"alpha": alpha, "beta": beta, "trans_a": trans_a, "trans_b": trans_b, "tf32": tf32}
            return foreign.call(self, gemm, (a, b, bias), out, named | {"epilogue": epilogue}, views=(a, b))
        options = {"alpha": alpha, "beta": beta, "tf32": tf32, "bias": bias is not None, "epilogue": epilogue}
        problem, shape = _problem(a, b, trans_a, trans_b, options)
        _check_out(out, shape)
        if 0 in (*shape, *a.shape):
            return _of_empty(self, a, bias, out, shape, options)
        invoker = _in_place(self, problem, shape, a, b, out) or _on_copies(self, problem, shape, a, b, out)
        if key:
            self._cache(key, invoker)
    return invoker(a, b, bias, out=out)


def _problem(a: Any, b: Any, trans_a: bool, trans_b: bool, options: dict[str, Any]) -> tuple[Any, Shape]:
    """Return the problem on packed arrays, and the shape of the result. An empty size counts as 1."""
    (*a_batch, m, k), (*b_batch, b_k, n) = _matrices("a", a), _matrices("b", b)
    if trans_a:
        m, k = k, m
    if trans_b:
        b_k, n = n, b_k
    shapes = f"a has shape {a.shape} and b has shape {b.shape}"
    if k != b_k:
        raise InputError(f"{shapes}, so their inner sizes are {k} and {b_k}. Those must be equal.")
    try:
        batch = np.broadcast_shapes(tuple(a_batch), tuple(b_batch))
    except ValueError:
        raise InputError(f"{shapes}. Each batch axis must be the same in both, or 1 in one.") from None
    # Matrices of a that all meet one b are the rows of one taller matrix.
    count, stacks = math.prod(batch), math.prod(b_batch) == 1 and not trans_a
    sizes = {"m": count * m if stacks else m, "n": n, "k": k, "batch": 1 if stacks else count}
    form = {"op": "gemm", "dtype": a.dtype.name, "trans_a": trans_a, "trans_b": trans_b}
    problem = problem_from(form | {name: max(size, 1) for name, size in sizes.items()} | options)
    if problem.dtype == "float64" and problem.without_epilogue is not problem:
        raise InputError("a float64 GEMM takes no bias or epilogue. Apply it with lib.elementwise.")
    if more := problem.tensors().keys() - {"a", "b", "c", *["bias"] * options["bias"]}:
        raise InputError(f"the epilogue reads {min(more)}, which was not given. lib.prepare takes any input.")
    return problem, (*batch, m, n)


def _matrices(name: str, array: Any) -> Shape:
    ranks = range(2, 33) if getattr(array, "ndim", 0) > 3 else (2, 3)
    return shape_of(name, array, *ranks, dtypes=FLOATS, may_be_empty=True)


def _check_out(out: Any, shape: Shape) -> None:
    """A batch of one may be left out, or added."""
    if (
        out is not None
        and (given := _matrices("out", out)) not in (shape, (1, *shape))
        and (1, *given) != shape
    ):
        raise InputError(f"out has shape {given}, but the result needs {shape}.")


def _of_empty(
    library: LibraryCore, a: Any, bias: Any, out: Any, shape: Shape, options: dict[str, Any]
) -> Any:
    """As in BLAS, an empty result needs no work, and an empty sum is 0."""
    new: Call = np.zeros if isinstance(a, np.ndarray) else library._backend.new_array
    if 0 in shape:
        return new(shape, a.dtype) if out is None else out
    unread = new((*shape[:-1], 1), a.dtype), new((1, shape[-1]), a.dtype)
    options = options | {"alpha": 0.0, "bias": bias, "out": out}
    return gemm(library, *unread, **options)


def _in_place(library: LibraryCore, packed: Gemm, shape: Shape, a: Any, b: Any, out: Any) -> Call | None:
    """Return a call that reads and writes device arrays where they lie, if a fast solver can."""
    backend, arrays = library._backend, [a, b] if out is None else [a, b, out]
    if not all(backend.is_array(each) and each.dtype == a.dtype for each in arrays):
        return None
    plain = all(is_packed(each) and not each.offset for each in arrays)
    if plain and a.shape[:-2] == b.shape[:-2]:
        return None
    try:
        problem, swapped = _as_they_lie(packed, shape, arrays)
        # A solver need not take leading dimensions, and none of format 1 does.
        if library.explain(problem).basis == "fallback" != library.explain(packed).basis:
            return None
    except InputError:
        return None
    invoker, tensors = library.prepare(problem), problem.tensors()

    def call(a: Any, b: Any, bias: Any, out: Any) -> Any:
        a, b = (b, a) if swapped else (a, b)
        c = None if out is None else flat(backend, out, tensors["c"].shape)
        c = invoker(flat(backend, a, tensors["a"].shape), flat(backend, b, tensors["b"].shape), bias, out=c)
        return c.reshape(shape) if out is None else out

    return call


def _as_they_lie(packed: Gemm, shape: Shape, arrays: list[Any]) -> tuple[Gemm, bool]:
    """Return the problem on these views, and whether it is cᵀ = bᵀ·aᵀ. Raises InputError if there is none."""
    places = [place for array in arrays if (place := placed(array, shape[:-2]))]
    swapped = any(place.turned for place in places[2:])
    if len(places) < len(arrays) or (swapped and packed.epilogue):
        raise InputError("no GEMM has these strides.")
    (m, n), turns = shape[-2:], [packed.trans_a != places[0].turned, packed.trans_b != places[1].turned]
    if swapped:
        m, n, places[:2], turns = n, m, places[1::-1], [not turn for turn in turns[::-1]]
    fields: dict[str, Any] = {"m": m, "n": n, "batch": math.prod(shape[:-2])}
    for name, place in zip("abc", places, strict=False):
        fields |= place.fields(name)
    p = packed.replace(trans_a=turns[0], trans_b=turns[1], **fields)
    a, b, c = map(p.matrices, "abc")
    if not p.trans_a and (a.stride, b.stride, c.stride) == (m * a.pitch, 0, m * c.pitch):
        p = p.replace(m=p.batch * m, batch=1, lda=a.pitch, ldc=c.pitch)
    return p, swapped


def _copy(library: LibraryCore, source: Any, target: Any) -> Any:
    """`elementwise` has no float64, so those are copied as their bits."""
    x, out = (
        each.view(np.dtype(np.int64)) if source.dtype == target.dtype == np.float64 else each
        for each in (source, target)
    )
    elementwise(library, "x", x=x, out=out)
    return target


def _on_copies(library: LibraryCore, problem: Problem, shape: Shape, a: Any, b: Any, out: Any) -> Call:
    """Return the packed problem's invoker, for arrays with any batch axes. It copies those that need it."""
    invoker, tensors, backend = library.prepare(problem), problem.tensors(), library._backend
    views = [each for each in (a, b, out) if backend.is_array(each) and not is_packed(each)]
    if backend.is_array(out) and any(
        step < 0 and size > 1 for size, step in zip(out.shape, out.strides, strict=True)
    ):
        raise InputError(f"out has the strides {out.strides}. Pass a view that runs forwards on every axis.")
    if len(shape) <= 3 and a.shape[:-2] == b.shape[:-2] and not views:
        return invoker

    def batched(name: str, array: Any) -> Any:
        full, repeats = (*shape[:-2], *array.shape[-2:]), array.size < tensors[name].size
        if isinstance(array, np.ndarray):
            return (np.broadcast_to(array, full, subok=True) if repeats else array).reshape(
                tensors[name].shape
            )
        if not backend.is_array(array):
            raise InputError(MIXED)
        if repeats or not is_packed(array):
            array = _copy(library, array, backend.new_array(full, array.dtype))
        return array.reshape(tensors[name].shape)

    def call(a: Any, b: Any, bias: Any, out: Any) -> Any:
        _check_out(out, shape)
        result = invoker(
            batched("a", a), batched("b", b), bias, out=None if out is None else batched("c", out)
        )
        if isinstance(out, np.ndarray):
            out[...] = result.reshape(out.shape)  # reshaping it may have made a copy
        elif out is not None and not is_packed(out):
            _copy(library, result.reshape(out.shape), out)
        return result.reshape(shape) if out is None else out

    return call
