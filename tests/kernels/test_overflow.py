"""A product that fits float32 is finite in every schedule, whatever happens on the way to it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright.formats.catalog import FORMATS

from support.float64 import assert_matches, normal

ROWS = [1, 3, 17]
N, K = 37, 75


@pytest.mark.first_tier("fp8_e5m2-*", "mxfp4-*")
@pytest.mark.parametrize("m", ROWS)
@pytest.mark.parametrize(
    "format, activations",
    [("fp8_e5m2", None), ("nvfp4", None), ("mxint8", None), ("mxfp4", "mxint8")],
)
def test_large_x_times_small_scales(format, activations, m):
    x, w = np.ldexp(normal(m, K), 125), tw.quantize(np.ldexp(normal(N, K), -20), format)
    bias = np.ldexp(normal(N), 105)
    y = tw.linear(x, w, bias=bias, activations=activations)
    assert_matches(y, tw.quantize(x, activations or "f32").dequantize(), w, bias)


@pytest.mark.parametrize("m", ROWS)
def test_small_x_times_weights_that_their_scale_takes_past_float32(m):
    sixes = np.full((N, K), 6, FORMATS["mxfp4"].element)
    w = tw.Weights.from_parts("mxfp4", sixes, np.full((N, 3), 254, np.uint8))
    assert_array_equal(tw.linear(np.full((m, K), 2.0**-100), w), np.full((m, N), K * 6 * 2.0**27))


@pytest.mark.first_tier("C-*", "F-17")
@pytest.mark.parametrize("m", ROWS)
@pytest.mark.parametrize("order", "CF")
def test_sums_that_come_back_into_range(order, m):
    x = np.tile(np.float32([3e38] * 300 + [-3e38] * 299), (m, 1))
    assert_allclose(tw.linear(x, np.ones((N, 599), np.float32, order)), 3e38, rtol=1e-6)


@pytest.mark.parametrize("m", [3, 17])
def test_only_what_overflowed_changes(m):
    x, matrix, bias = normal(m, K), normal(N, K) * 1e-3, normal(N)
    matrix[5], matrix[6, 0], bias[7] = 1e30, np.nan, -np.inf
    w = tw.quantize(matrix, "fp8_e5m2")
    ordinary = tw.linear(x, w, bias=bias)
    x[0, 0], x[1] = np.inf, 1e36
    y = tw.linear(x, w, bias=bias)
    assert not np.isfinite(y[0]).any()
    assert_array_equal(y[1, 5:8], [np.inf, np.nan, -np.inf])
    assert np.isfinite(np.delete(y[1], [5, 6, 7])).all()
    assert_array_equal(y[2:], ordinary[2:])


def test_the_emulator_agrees():
    x, w = np.full((1, 32), 1e33, np.float32), tw.quantize(np.full((3, 32), 1e-3), "fp8_e5m2")
    assert_allclose(tw.linear(x, w, emulate=True), 3.2e31, rtol=1e-6)
