import tracemalloc

import numpy as np
import pytest

import tilewright as tw
from tilewright.checker.accuracy import compare_with_float64
from tilewright.formats.weights import panels_of, plain_weights

from support.float64 import normal


def judge(x, w, y):
    return compare_with_float64(x, panels_of(w), y)


def test_the_bound_is_the_stated_one():
    x, w = np.ones((1, 2), np.float32), tw.quantize(np.ones((1, 2)), "f32")
    bound = 4 * 2 * 2.0**-24 * 2
    assert judge(x, w, np.float32([[2 + bound / 2]])).fraction_of_bound == pytest.approx(0.5)
    assert not judge(x, w, np.float32([[2 + 2 * bound]])).matches


@pytest.mark.parametrize(
    "x, w, flushed, wrong",
    [
        (2.0**-127, 2.0**100, 0, 2.0**-25),
        (2.0**100, 2.0**-127, 0, 2.0**-25),
        (2.0**-100, 2.0**-27, 0, 2.0**-120),
        (np.inf, 2.0**-127, np.nan, 0),
    ],
)
def test_flushing_excuses_only_what_is_subnormal(x, w, flushed, wrong):
    def matches(y, flushes):
        weights = panels_of(tw.quantize([[w]], "f32"))
        inputs, result = np.float32([[x]]), np.float32([[y]])
        return compare_with_float64(inputs, weights, result, flushes=flushes).matches

    assert matches(flushed, flushes=True)
    assert not matches(flushed, flushes=False)
    assert not matches(wrong, flushes=True)


@pytest.mark.parametrize("wrong", [0.0, np.nan, np.inf])
def test_one_wrong_element_differs(wrong):
    x, w = normal(3, 64), tw.quantize(normal(20, 64), "mxfp4")
    y = tw.linear(x, w)
    assert judge(x, w, y).matches
    assert 0 < judge(x, w, y).relative_error < 1e-6
    y[2, 17] = wrong
    assert not judge(x, w, y).matches


@pytest.mark.parametrize("special, lost", [(np.nan, 0), (np.inf, 0), (np.inf, -np.inf)])
def test_nan_and_inf_must_propagate(special, lost):
    x, w = np.float32([[special, 1]]), tw.quantize([[1.0, 1.0]], "f32")
    assert judge(x, w, np.float32([[special]])).matches
    assert not judge(x, w, np.float32([[lost]])).matches


@pytest.mark.parametrize("m", [1, 9])
@pytest.mark.parametrize(
    "x_size, w_size", [(1e30, 1e30), (1e37, 1e-20), (1e-43, 1e30), (1e-30, 1e-30)]
)
@pytest.mark.parametrize("format", ["mxfp4", "fp8_e5m2"])
def test_leaving_float32s_range_is_no_false_alarm(format, x_size, w_size, m):
    x, w = normal(m, 64) * np.float32(x_size), tw.quantize(normal(20, 64) * w_size, format)
    assert judge(x, w, tw.linear(x, w)).matches


def test_integers_must_be_exact():
    x = np.full((1, 40_000), 255, np.uint8)
    w, y = plain_weights(x, "w"), tw.linear(x, x)
    assert judge(x, w, y).matches
    assert not judge(x, w, y + 1).matches


@pytest.mark.parametrize("m", [1, 9])
@pytest.mark.parametrize(
    "x, format, element, scale, outer",
    [
        (2.0**-100, "mxfp4", 7, 254, None),  # the weight alone is past float32's range
        (0.0, "mxfp4", 7, 254, None),
        (1e37, "nvfp4", 7, 0x7E, 1e-30),  # the block's scale overflows a sum
        (1e-42, "nvfp4", 1, 1, 1e30),  # or makes it underflow
        (1e-42, "mxfp8_e5m2", 1, 227, None),  # the scale is far above the weight
    ],
)
def test_a_scale_may_apply_before_or_after_the_sum(m, x, format, element, scale, outer):
    w = tw.Weights.from_parts(
        format, np.uint8([[element]]), np.uint8([[scale]]), global_scale=outer
    )
    inputs = np.full((m, 1), x, np.float32)
    assert judge(inputs, w, tw.linear(inputs, w)).matches
    assert not judge(inputs, w, np.full((m, 1), 1e6, np.float32)).matches


def test_a_tall_result_is_judged_in_pieces():
    x, w = normal(500_000, 1), tw.quantize(normal(32, 1), "f32")
    y = x * w.dequantize().T
    tracemalloc.start()
    assert judge(x, w, y).matches
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * y.nbytes
    y[-1, -1] += 1
    assert not judge(x, w, y).matches
