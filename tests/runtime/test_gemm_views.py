"""`lib.gemm` as BLAS: views, empty sizes, and what alpha 0 and beta 0 leave unread."""

import numpy as np
import pyopencl.array as cla
import pytest

import kernelpipe
from kernelpipe.errors import InputError

# Of arrays that are 2×12×12: each way in which a, b and out may lie.
VIEWS = {
    "slices": lambda a, b, c: (a[0, 1:6, 2:9], b[1, 3:10, :4], c[1, 2:7, 5:9]),
    "transposes": lambda a, b, c: (a[0].T, b[1, :4].T, c[0, :, :4]),
    "a transposed out": lambda a, b, c: (a[0, :5], b[0, :, 1:4], c[1, 2:5, 1:6].T),
    "a batch": lambda a, b, c: (a[:, :5, 1:8], b[:, :7, 2:5], c[:, 1:6, :3]),
    "a shared a": lambda a, b, c: (a[1, :5], b[:, :, :3], c[:, :5, :3]),
    "a shared b": lambda a, b, c: (a[:, :, :5], b[1, :5, :3], c[:, :, 4:7]),
    "a batch side by side": lambda *arrays: [x.transpose((1, 0, 2))[:, :, 1:3] for x in arrays],
    "columns": lambda a, b, c: (a[0, :5], b[0, :, 3:4], c[0, :5, 7:8]),
}
COPIED = {
    "every other column": lambda a, b, c: (a[0, :, ::2], b[0, :6], c[0]),
    "an out with every other column": lambda a, b, c: (a[0], b[0, :, :6], c[0, :, ::2]),
    "reversed rows": lambda a, b, c: (a[0, ::-1], b[0], c[0]),
}


@pytest.fixture(scope="module")
def plain(made):
    """The test library's own solver takes no views, so this one has only the built-in fallbacks."""
    lib = kernelpipe.load(made[0])
    entries = lib._dispatcher.entries
    lib._dispatcher.entries = {name: entry for name, entry in entries.items() if entry.fallback}
    return lib


def check(lib, take, dtype, beta):
    host = np.random.default_rng(0).integers(-4, 5, (3, 2, 12, 12)).astype(dtype)
    if not beta:
        take(*host)[2][...] = np.nan
    device = [cla.to_device(lib.queue, array) for array in host]
    (a, b, c), views = take(*host), take(*device)
    np.testing.assert_array_equal(lib.gemm(*views[:2]).get(), a @ b)
    assert lib.gemm(*views[:2], out=views[2], alpha=2, beta=beta) is views[2]
    c[...] = 2 * a @ b + (beta * c if beta else 0)
    np.testing.assert_array_equal([array.get() for array in device], host)


@pytest.mark.parametrize(("dtype", "beta"), [("float32", 0), ("float64", -1), ("float16", 0.5)])
@pytest.mark.parametrize("name", VIEWS)
def test_views_are_taken_where_they_lie(plain, name, dtype, beta, monkeypatch):
    monkeypatch.setattr("kernelpipe.runtime.gemm.elementwise", None)
    monkeypatch.setattr(plain._backend, "copy", None)
    check(plain, VIEWS[name], dtype, beta)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", COPIED)
def test_strides_that_blas_cannot_say_are_copied(plain, name, dtype):
    check(plain, COPIED[name], dtype, 1)


def test_reversed_out_is_refused(plain):
    with pytest.raises(InputError, match="runs forwards"):
        check(plain, lambda a, b, c: (a[0], b[0], c[0, ::-1]), "float32", 0)


def test_views_are_copied_for_a_tuned_solver_that_takes_none(lib):
    check(lib, VIEWS["slices"], "float32", 0)


def test_bias_goes_into_a_slice(plain):
    host = np.random.default_rng(0).integers(-4, 5, (4, 6, 6)).astype("f")
    a, b, bias, c = (cla.to_device(plain.queue, array) for array in host)
    plain.gemm(a[1:, :4], b[:4, 1:4], bias[0, :3], out=c[:5, 2:5])
    host[3, :5, 2:5] = host[0, 1:, :4] @ host[1, :4, 1:4] + host[2, 0, :3]
    np.testing.assert_array_equal(c.get(), host[3])


@pytest.mark.parametrize("on_device", [False, True])
def test_empty_sizes_and_zero_scalars_are_as_in_blas(plain, on_device):
    def full(*shape, value=np.nan):
        array = np.full(shape, value, "f")
        return cla.to_device(plain.queue, array) if on_device else array

    def values(array):
        return (array.get() if on_device else array).ravel().tolist()

    assert plain.gemm(full(0, 3), full(3, 2)).shape == (0, 2)
    assert plain.gemm(full(0, 4, 3), full(3, 2)).shape == (0, 4, 2)
    assert values(plain.gemm(full(1, 0), full(0, 2))) == [0, 0]
    assert values(plain.gemm(full(1, 0), full(0, 2), out=full(1, 2, value=3), beta=2)) == [6, 6]
    assert values(plain.gemm(full(1, 0), full(0, 2), full(2, value=5))) == [5, 5]
    assert values(plain.gemm(full(1, 3), full(3, 2), out=full(1, 2, value=3), alpha=0, beta=2)) == [6, 6]
    assert values(plain.gemm(full(1, 3), full(3, 2), out=full(1, 2), alpha=0)) == [0, 0]


def test_float64_keeps_every_bit_of_alpha_and_refuses_an_epilogue(plain):
    one = np.ones((1, 1))
    assert plain.gemm(one, one, alpha=0.1).item() == 0.1
    assert plain.gemm(one, one, alpha=1e-60).item() == 1e-60
    with pytest.raises(InputError, match="takes no bias or epilogue"):
        plain.gemm(one, one, one[0])
