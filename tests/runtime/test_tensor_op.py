import gc
import weakref

import numpy as np
import pytest
from pyopencl.array import to_device

from kernelpipe import InputError


def values(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_numpy_arrays_broadcast_and_update_c(lib, dtype):
    a, b, c = values(4, 5, 6, dtype=dtype), values(5, 1, dtype=dtype), values(4, 5, 12, dtype=dtype)
    expected = c.astype(float)
    expected[..., ::2] = a.astype(float) * (0.5 * b) + 0.3 * expected[..., ::2]
    view = c[..., ::2]
    assert lib.tensor_op("mul", a, b, c=view, alpha0=1.0, alpha1=0.5, beta=0.3) is view
    np.testing.assert_allclose(c, expected, atol=np.finfo(dtype).eps * 2)
    assert np.array_equal(lib.tensor_op("max", a, b), np.maximum(a, b))


def test_device_views_are_used_where_they_lie(lib):
    a, b, c = values(6, 20), values(3, 9), values(8, 16)
    on_a, on_b, on_c = (to_device(lib.queue, array) for array in (a, b, c))
    views = on_a[1:5, 2:18:2], on_b[2, 1:], on_c[4:, 3:11]
    for _ in range(3):
        assert lib.tensor_op("add", *views, beta=1) is views[2]
        c[4:, 3:11] += a[1:5, 2:18:2] + b[2, 1:]
    np.testing.assert_allclose(on_c.get(), c, atol=1e-6)
    assert np.array_equal(lib.tensor_op("min", on_a.T, on_a[:, 0]).get(), np.minimum(a.T, a[:, 0]))
    watched = weakref.ref(views[0])
    del views
    gc.collect()
    assert watched() is None


def test_c_may_be_a_or_b_or_overlap_them(lib):
    x, row = values(5, 8), values(8)
    on_x, on_row = to_device(lib.queue, x), to_device(lib.queue, row)
    lib.tensor_op("mul", on_x, on_row, c=on_x)
    lib.tensor_op("add", to_device(lib.queue, x), on_x, c=on_x)
    lib.tensor_op("max", on_x[:-1], on_x[0], c=on_x[1:])
    x = x + x * row
    x[1:] = np.maximum(x[:-1], x[0])
    assert np.array_equal(on_x.get(), x)
    assert np.array_equal(x + row, lib.tensor_op("add", x, row, c=x))


def test_squash_counts_a_once_for_each_row(lib):
    a, b = values(1, 1, 9), values(1, 7, 9)
    np.testing.assert_allclose(lib.tensor_op("add", a, b, squash=True)[0], 7 * a[0] + b.sum(1), atol=1e-5)


def test_bad_calls_are_refused(lib):
    a = values(3, 4)
    on_a = to_device(lib.queue, a)
    for message, args, options in [
        ("no fn", ("pow", a, a), {}),
        ("Only b broadcasts", ("add", a[:1], a), {}),
        ("beta scales", ("add", a, a), {"beta": 1}),
        ("must have a's", ("add", a, a), {"c": a.T}),
        ("astype", ("add", a, a.astype(np.float16)), {}),
        ("is a float", ("add", a, 2.0), {}),
        ("steps forwards", ("add", on_a[::-1], on_a), {}),
        ("numpy arrays for all", ("add", on_a[:, :2], a[:, :2]), {}),
    ]:
        with pytest.raises(InputError, match=message):
            lib.tensor_op(*args, **options)
