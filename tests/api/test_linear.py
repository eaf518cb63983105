import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.api import host as api
from tilewright.codegen.machine import Machine
from tilewright.runtime.host_kernel import HostKernel

from support.float64 import assert_matches, normal, varied
from support.number_formats import FORMATS


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "read-only": read_only,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "float64": lambda a: a.astype(np.float64),
    "misaligned": misaligned,
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("m", [1, 11])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_does_not_change_the_result(layout, m):
    x, w, bias = normal(m, 1031), normal(37, 1031), normal(37)
    expected = tw.linear(x, w, bias=bias)
    assert_matches(expected, x, w, bias)
    assert_array_equal(tw.linear(layout(x), layout(w), bias=layout(bias)), expected)


@pytest.mark.parametrize("layout", ["strided", "misaligned"])
def test_converted_weights_are_summed_alike_where_x_is_rounded_to_bf16(layout):
    x, w = varied(11, 300), varied(37, 300).astype(ml_dtypes.bfloat16)
    y = tw.linear(x, LAYOUTS[layout](w), activations="bf16")
    assert_array_equal(y, tw.linear(x.astype(w.dtype), w))


@pytest.mark.parametrize("batch", [(), (0,), (1,), (2, 3), (2, 0, 3), (2, 3, 5)])
@pytest.mark.parametrize("n, k", [(0, 5), (5, 0), (1, 1), (13, 2880)])
def test_batch_dimensions_and_empty_sizes(batch, n, k):
    x, matrix, bias = normal(*batch, k), normal(n, k), normal(n)
    for w in matrix, matrix.astype(np.float64), tw.quantize(matrix, "mxfp4"):
        assert_matches(tw.linear(x, w, bias=bias), x, w, bias)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_arrays(dtype):
    x, w = normal(9, 40).astype(dtype), normal(20, 40).astype(dtype)
    assert_matches(tw.linear(x, w), x, w)


@pytest.mark.parametrize("format", FORMATS)
def test_activations_are_rounded_row_by_row(format):
    x, w = varied(2, 3, 70), tw.quantize(normal(9, 70), "mxfp4")
    x[0, 1] *= 1e-3
    rounded = np.stack([tw.quantize(row[None], format).dequantize() for row in x.reshape(6, 70)])
    assert_matches(tw.linear(x, w, activations=format), rounded.reshape(x.shape), w)


def test_matmul():
    a, b = normal(33, 160), normal(160, 47)
    assert_matches(tw.matmul(a, b), a, b.T)
    assert_matches(tw.matmul(a[:1], b[:, :1]), a[:1], b[:, :1].T)


def test_integers_are_exact_and_wrap():
    a = np.full((1, 40_000), 255, np.uint8)
    assert tw.matmul(a, a.T).tolist() == [[255 * 255 * 40_000 - 2**32]]
    x = np.full((9, 100), -128, np.int8)
    y = tw.linear(x, x[:2], bias=[1, -1])
    assert y.dtype == np.int32
    assert y.tolist() == [[128 * 128 * 100 + 1, 128 * 128 * 100 - 1]] * 9


def test_out_is_filled_and_returned():
    x, w, out = normal(2, 3, 40), normal(7, 40), np.full((2, 3, 7), np.nan, np.float32)
    assert tw.linear(x, w, out=out) is out
    assert_matches(out, x, w)


def test_a_new_shape_does_not_compile(monkeypatch):
    tw.linear(normal(9, 32), tw.quantize(normal(1, 32), "mxfp4"))
    monkeypatch.delattr(Machine, "object")
    x, w = normal(50, 999), tw.quantize(normal(77, 999), "mxfp4")
    assert_matches(tw.linear(x, w), x, w)


@pytest.mark.parametrize("layout", ["read-only", "fortran", "float64"])
def test_plain_weights_are_never_copied_whole(layout):
    x, w, bias = normal(2, 2048), LAYOUTS[layout](normal(500, 2048)), normal(500)
    tw.linear(x, w, bias=bias)
    tracemalloc.start()
    y = tw.linear(x, w, bias=bias)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * w.size / 2
    assert_matches(y, x, w, bias)


def test_threads_and_concurrent_callers_get_the_same_bits():
    x, w = normal(64, 1024), tw.quantize(normal(512, 1024), "mxfp4")
    expected = tw.linear(x, w, threads=1)
    with ThreadPoolExecutor(4) as pool:
        for y in pool.map(lambda threads: tw.linear(x, w, threads=threads), [2, 3, 1000, None] * 3):
            assert_array_equal(y, expected)


def test_concurrent_first_calls_compile_once(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    objects, compile = [], Machine.object
    monkeypatch.setattr(Machine, "object", lambda *a: objects.append(1) or compile(*a))
    monkeypatch.setattr(api, "_kernel", cache(api._kernel.__wrapped__))
    monkeypatch.setattr("tilewright.runtime.host_kernel._loaded", {})
    x, w = normal(2, 40), tw.quantize(normal(3, 40), "bf16")
    with ThreadPoolExecutor(4) as pool:
        for y in pool.map(tw.linear, [x] * 4, [w] * 4):
            assert_matches(y, x, w)
    assert len(objects) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_work_in_a_forked_child():
    x, w = normal(64, 1024), normal(512, 1024)
    expected = tw.linear(x, w, threads=2)
    if (child := os.fork()) == 0:
        os._exit(not np.array_equal(tw.linear(x, w, threads=2), expected))
    assert os.waitpid(child, 0)[1] == 0


X, W = normal(4, 4), normal(4, 4, seed=1)
BYTES = np.ones((4, 4), np.int8)


@pytest.mark.parametrize(
    "x, w, options, message",
    [
        (X[:, :3], W, {}, r"x needs shape \(\.\.\., 4\), not \(4, 3\)"),
        (1.0, W, {}, "x needs shape"),
        (X, W[0], {}, "w must have 2 dimensions"),
        (X, None, {}, "w must be an array, not NoneType"),
        (tw.quantize(W, "f16"), X, {}, "x must be an array, not Weights"),
        (*(np.broadcast_to(1.0, (rows, 2**50)) for rows in (8, 1)), {}, "not enough memory"),
        (X.astype(int), W, {}, "x has dtype int64"),
        (X.astype(str), W, {}, "x has dtype"),
        (X, W.astype(complex), {}, "w has dtype complex128"),
        (BYTES, W, {}, "integers by floats"),
        (X, BYTES, {}, "integers by floats"),
        (BYTES, tw.quantize(W, "mxint8"), {}, "integers by floats"),
        (BYTES, BYTES, {"activations": "mxfp4"}, "integers"),
        (X, W, {"activations": "i8"}, "unknown activations"),
        (X, W, {"activations": ["f32"]}, "name of a format"),
        (X, W, {"emulate": "yes"}, "True or False"),
        (X, W, {"bias": X}, r"bias must have shape \(4,\)"),
        (X, W, {"bias": BYTES[0]}, "bias must be floating"),
        (BYTES, BYTES, {"bias": X[0]}, "bias must hold integers"),
        (BYTES, BYTES, {"bias": [2**31] * 4}, "int32"),
        (X, W, {"threads": 0}, "threads"),
        (X, W, {"threads": 1.5}, "threads"),
        (X, W, {"target": "z80"}, "unknown target 'z80'"),
        (X, W, {"out": X.tolist()}, "NumPy array"),
        (X, W, {"out": normal(4, 5)}, "out must be float32 of shape"),
        (X, W, {"out": X.astype(float)}, "out must be float32"),
        (X, W, {"out": X.astype(">f4")}, "out must be float32"),
        (X, W, {"out": read_only(X)}, "read-only"),
        (X, W, {"out": X.copy().T}, "C-contiguous"),
        (X, W, {"out": X}, "overlaps x"),
        (X.T, W, {"out": X}, "overlaps x"),
        (X, W, {"out": W}, "overlaps w"),
        (X, X, {"out": W, "bias": W[3]}, "overlaps bias"),
        (np.empty((2**40, 0)), np.empty((2**20, 0)), {}, "not enough memory"),
    ],
)
def test_refusals_come_before_any_machine_code(monkeypatch, x, w, options, message):
    monkeypatch.delattr(HostKernel, "__call__")
    with pytest.raises(tw.Error, match=message):
        tw.linear(x, w, **options)


@pytest.mark.parametrize(
    "a, b, message",
    [
        (X, W[:3], "inner sizes"),
        (X[0], W, "a must have 2 dimensions"),
        (X, tw.quantize(W, "f16"), "use linear"),
        (X, BYTES, "a is f32 and b is i8"),
    ],
)
def test_matmul_refusals(a, b, message):
    with pytest.raises(tw.Error, match=message):
        tw.matmul(a, b)
