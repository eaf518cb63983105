import tracemalloc
from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

import tilewright as tw

from support.float64 import normal, varied
from support.number_formats import (
    FORMATS,
    MX,
    ROUNDINGS,
    ROW_SCALED,
    SCALED,
    magnitudes,
    mx_block,
    nearest,
)

F32_MAX = np.finfo(np.float32).max


def assert_follows_the_specification(row, format, rounding):
    w = tw.quantize(row[None], format, scale_rounding=rounding)
    blocks = [mx_block(row[i : i + 32], MX[format], rounding) for i in range(0, len(row), 32)]
    assert w.scales.view(np.uint8)[0].tolist() == [scale for scale, _ in blocks]
    with np.errstate(over="ignore"):
        expected = np.float32([value for _, values in blocks for value in values])
    assert_array_equal(w.dequantize()[0], expected)


@pytest.mark.parametrize("format", MX)
@settings(max_examples=25)
@given(arrays(np.float32, st.integers(1, 40)), st.sampled_from(ROUNDINGS))
def test_mx_on_any_float32(format, row, rounding):
    assert_follows_the_specification(row, format, rounding)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("format", MX)
def test_mx_scales_on_both_sides_of_each_boundary(format, rounding):
    top, below_top = map(float, magnitudes(MX[format])[:-3:-1])
    power = 2.0 ** np.floor(np.log2(top))
    step = 2 * power - top if format == "mxfp8_e4m3" else top - below_top
    for boundary in power, top, 2 * power - step / 2, 2 * power - step / 4:
        for shift in -140, -127, 0, 100:
            at = np.float32(boundary * 2.0**shift)
            for amax in np.nextafter(at, 0), at, np.nextafter(at, F32_MAX):
                assert_follows_the_specification(np.float32([-amax, amax / 3]), format, rounding)


@pytest.mark.parametrize("format", [*MX, *ROW_SCALED, "nvfp4"])
def test_ties_go_to_even_and_their_neighbours_do_not(format):
    element = {**MX, **ROW_SCALED, "nvfp4": "e2m1"}[format]
    values = magnitudes(element)
    ties = np.float32([(a + b) / 2 for a, b in pairwise(values)])
    probes = np.concatenate([ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, F32_MAX)])
    # The first column makes each scale 1, and the last block does the same for nvfp4's outer one.
    matrix = np.zeros((len(probes), 33), np.float32)
    matrix[:, 0], matrix[:, 1] = values[-1], probes
    matrix[:, 32] = 6 * 448 if format == "nvfp4" else 0
    expected = [float(nearest(float(probe), element)) for probe in probes]
    assert tw.quantize(matrix, format).dequantize()[:, 1].tolist() == expected


@pytest.mark.parametrize(
    "format, value, saturated",
    [
        ("mxfp4", 7.9, 6),
        ("mxfp8_e4m3", 511, 448),
        ("mxfp8_e5m2", 65000, 57344),
        ("mxint8", 1.999, 127 / 64),
    ],
)
def test_saturation(format, value, saturated):
    w = tw.quantize(np.float32([[value, -value]]), format)
    assert w.dequantize().tolist() == [[saturated, -saturated]]


def test_extreme_scales():
    w = tw.quantize(np.float32([[F32_MAX], [2.0**-133], [0], [np.inf], [np.nan]]), "mxint8")
    assert w.scales.view(np.uint8).ravel().tolist() == [254, 0, 0, 255, 255]
    assert_array_equal(w.dequantize().ravel(), [127 * 2.0**121, 2.0**-133, 0, np.nan, np.nan])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("format", SCALED)
def test_a_value_that_is_not_finite_spoils_only_its_block(format, bad):
    clean = normal(3, 96)
    clean[1, 40] = 0
    matrix = clean.copy()
    matrix[1, 40] = bad
    spoilt = np.zeros(clean.shape, bool)
    spoilt[1, slice(40, 41) if format in ROW_SCALED else slice(32, 64 if format in MX else 48)] = (
        True
    )
    clean[spoilt] = 0
    values = tw.quantize(matrix, format).dequantize()
    assert_array_equal(values[spoilt], bad if format == "fp8_e5m2" else np.nan)
    assert_array_equal(values[~spoilt], tw.quantize(clean, format).dequantize()[~spoilt])


@pytest.mark.parametrize("largest", [0, 1e-45, 3e-42, 1e-38, 1, 1e30, F32_MAX])
@pytest.mark.parametrize("format", [*ROW_SCALED, "nvfp4"])
def test_outer_scales_span_float32(format, largest):
    matrix = np.float32([[largest, -largest, 0]])
    np.testing.assert_allclose(tw.quantize(matrix, format).dequantize(), matrix, rtol=0.125)


def test_fp8_has_a_scale_per_row_and_nvfp4_one_per_tensor():
    matrix = varied(300, 1000)
    assert_array_equal(tw.quantize(matrix, "fp8_e4m3").scales, np.abs(matrix).max(1) / 448)
    w = tw.quantize(matrix, "nvfp4")
    assert w.global_scale == np.abs(matrix).max() / np.float32(6 * 448)
    assert w.scales.shape == (300, 63)


@pytest.mark.parametrize(
    "format, dtype", [("f32", np.float32), ("f16", np.float16), ("bf16", ml_dtypes.bfloat16)]
)
@given(matrix=arrays(np.float32, (3, 5)))
def test_plain_formats_are_casts(format, dtype, matrix):
    with np.errstate(all="ignore"):
        expected = matrix.astype(dtype).astype(np.float32)
    assert_array_equal(tw.quantize(matrix, format).dequantize(), expected)


@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0), (1, 1), (17, 33), (150, 2880)])
@pytest.mark.parametrize("format", FORMATS)
def test_any_shape_in_any_layout(format, shape):
    matrix = normal(*shape)
    values = tw.quantize(matrix, format).dequantize()
    assert (values.shape, values.dtype) == (shape, np.float32)
    assert np.linalg.norm(values - matrix) <= 0.25 * np.linalg.norm(matrix)
    for other in np.asfortranarray(matrix), matrix.astype(">f4"), matrix.astype(np.float64):
        assert_array_equal(tw.quantize(other, format.upper()).dequantize(), values)


@pytest.mark.first_tier("mxfp4-*")
@pytest.mark.parametrize("format, bits", [("mxfp4", 4.25), ("mxfp6_e2m3", 6.25), ("bf16", 16)])
def test_weights_stay_packed_after_use(format, bits):
    matrix, x = normal(1024, 2048), normal(20, 2048)
    for rows in x, x[:1]:  # compile both kernels
        tw.linear(rows, tw.quantize(matrix[:16], format), threads=1)
    tracemalloc.start()
    w = tw.quantize(matrix, format)
    tw.linear(x, w, threads=1)
    tw.linear(x[:1], w, threads=1)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 8 * w.nbytes / matrix.size == bits
    assert held < 1.05 * w.nbytes
    assert peak < w.nbytes + matrix.nbytes / 2


@pytest.mark.parametrize("format", ["f16", "fp8_e4m3", "mxfp6_e3m2", "nvfp4"])
@pytest.mark.parametrize(
    "shape, dtype, order",
    [
        ((16, 1 << 17), "f4", "C"),
        ((1 << 16, 32), "f2", "C"),
        ((1024, 2048), ml_dtypes.bfloat16, "F"),
    ],
)
def test_quantizing_holds_no_float32_copy(format, shape, dtype, order):
    matrix = np.ones(shape, dtype, order)
    tracemalloc.start()
    w = tw.quantize(matrix, format)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - w.nbytes < 4 * matrix.size


@pytest.mark.parametrize("format", ["mxfp4", "int4_g128", "fp8_e4m3_b128"])
def test_short_rows_are_not_all_padded_to_blocks_at_once(format):
    matrix = np.ones((1 << 17, 1), np.float32)
    tracemalloc.start()
    w = tw.quantize(matrix, format)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - w.nbytes < 12 << 20


@pytest.mark.parametrize("format", FORMATS)
def test_tiles_and_input_types_do_not_change_the_result(format, monkeypatch):
    matrix = normal(21, 150).astype(ml_dtypes.bfloat16).astype(np.float16)
    matrix[3, 100], matrix[5, 7], matrix[20, 149] = np.inf, np.nan, 64
    expected = tw.quantize(matrix.astype(np.float32), format).dequantize()
    monkeypatch.setattr("tilewright.formats.quantize._TILE", 256)
    monkeypatch.setattr("tilewright.formats.quantize._TILE_WIDTH", 128)
    for same in matrix, np.asfortranarray(matrix), matrix.astype(ml_dtypes.bfloat16):
        assert_array_equal(tw.quantize(same, format).dequantize(), expected)


@pytest.mark.parametrize(
    "array, format, options, message",
    [
        (np.ones((2, 2)), "fp4", {}, "unknown format 'fp4'.*mxfp4"),
        (np.ones((2, 2)), None, {}, "unknown format"),
        (np.ones((2, 2)), "mxfp4", {"scale_rounding": "up"}, "floor, ceil, even, rceil"),
        (np.ones(4), "mxfp4", {}, "2 dimensions"),
        (np.ones((2, 2), np.int8), "mxfp4", {}, "int8"),
        (np.ones((2, 2), complex), "mxfp4", {}, "complex128"),
        ([[1.0], [1.0, 2.0]], "mxfp4", {}, "cannot be read as a NumPy array"),
        (np.ma.masked_all((2, 2)), "mxfp4", {}, "masked"),
    ],
)
def test_refusals(array, format, options, message):
    with pytest.raises(tw.Error, match=message):
        tw.quantize(array, format, **options)
