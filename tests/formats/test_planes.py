"""Formats as planes: their values, their variants, and parts of them."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import BF16
from tilewright.formats.record import Format, Plane

from support.float64 import normal, varied
from support.number_formats import INT4
from support.planes import (
    WITH_PLANES,
    contents,
    fitting_k,
    random_planes,
    random_weights,
    shuffled_groups,
)


def stretched(array, rows, columns, shape):
    return np.float64(array).repeat(rows, 0).repeat(columns, 1)[: shape[0], : shape[1]]


@pytest.mark.parametrize("format", INT4)
@pytest.mark.parametrize("scale_type", ["f4", ">f2", BF16])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_int4_values(format, scale_type, has_zero_points):
    group, planes = int(format[6:]), random_planes(format, 19, 300)
    codes, scales = planes["elements"], planes["scales"].astype(scale_type)
    zeros = planes["zero_points"] if has_zero_points else None
    w = tw.Weights.from_parts(format, codes.astype(np.int32), scales, zero_points=zeros)
    offsets = stretched(zeros, 1, group, w.shape) if has_zero_points else 8.0
    expected = (codes - offsets) * stretched(scales, 1, group, w.shape)
    assert_array_equal(w.dequantize(), np.float32(expected))
    assert w.scales.dtype.type is scales.dtype.type
    assert_array_equal(w.zero_points, zeros)


def test_block_wise_fp8_values():
    planes = random_planes("fp8_e4m3_b128", 300, 130)
    assert planes["scales"].shape == (3, 2)
    expected = np.float64(planes["elements"]) * stretched(planes["scales"], 128, 128, (300, 130))
    w = tw.Weights.from_parts("fp8_e4m3_b128", **planes)
    assert_array_equal(w.dequantize(), np.float32(expected))


def test_g_idx_names_each_columns_group():
    planes, groups = random_planes("int4_g32", 19, 100), shuffled_groups(100, 32)
    w = tw.Weights.from_parts("int4_g32", **planes, g_idx=groups)
    codes = np.float32(planes["elements"]) - planes["zero_points"][:, groups]
    assert_array_equal(w.dequantize(), codes * planes["scales"][:, groups])
    assert_array_equal(w.g_idx, groups)
    assert_array_equal(w.elements, planes["elements"])
    assert random_weights("int4_g32", 3, 100, g_idx=np.arange(100) // 32).g_idx is None


@pytest.mark.parametrize(
    "format, bits",
    [("int4_g32", 4.5), ("int4_g128", 4.125), ("int8_g32", 8.5), ("fp8_e4m3_b128", 8.25)],
)
def test_made_weights_stay_packed(format, bits):
    assert 8 * tw.quantize(normal(32, 256), format).nbytes / (32 * 256) == bits


@pytest.mark.parametrize("format", [*INT4, "int8_g32", "int8_row"])
@pytest.mark.parametrize("power", [-140, -126, 0, 100, 119])
def test_integers_are_within_half_a_step_that_is_nearly_the_least(format, power):
    matrix = np.ldexp(varied(9, 256), power)
    matrix[0], matrix[1], matrix[2] = 0, abs(matrix[1]), -abs(matrix[2])
    w, group = tw.quantize(matrix, format), 256 if format == "int8_row" else int(format[6:])
    blocks = np.float64(matrix).reshape(9, -1, group)
    least = abs(blocks).max(2) / (7.5 if format in INT4 else 127)
    error = abs(w.dequantize() - np.float64(matrix)).reshape(blocks.shape).max(2)
    assert (error <= least * 0.505 + 2.0**-133).all()


@pytest.mark.parametrize("format", [*INT4, "int8_g32", "int8_row", "fp8_e4m3_b128"])
def test_the_largest_floats_stay_finite(format):
    top = np.finfo(np.float32).max
    matrix = np.float32([[top, -top, 1], [top, 0, 0], [-top, -top, -top]])
    assert (abs(np.float64(tw.quantize(matrix, format).dequantize()) - matrix) < top / 7).all()


@pytest.mark.parametrize(
    "format, spoilt", [("int4_g32", 32), ("int8_g32", 32), ("int8_row", 70), ("fp8_e4m3_b128", 1)]
)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_nan_and_inf_are_not_lost(format, spoilt, value):
    matrix = normal(3, 70)
    matrix[1, 0] = value
    expected = np.zeros((3, 70), bool)
    expected[1, :spoilt] = True
    assert_array_equal(np.isnan(tw.quantize(matrix, format).dequantize()), expected)


def test_block_wise_fp8_scales_each_tile_and_each_row_of_x_on_its_own():
    matrix = varied(300, 200)
    tiles = [[abs(matrix[i : i + 128, j : j + 128]).max() for j in (0, 128)] for i in (0, 128, 256)]
    assert_array_equal(tw.quantize(matrix, "fp8_e4m3_b128").scales, np.float32(tiles) / 448)
    y = tw.linear(matrix[:3], np.eye(200, dtype="f4"), activations="fp8_e4m3_b128")
    assert_array_equal(y[1:2], tw.quantize(matrix[1:2], "fp8_e4m3_b128").dequantize())


def test_int8_g32_activations_lose_less_than_mxint8():
    x, w = normal(64, 1024), tw.quantize(normal(64, 1024, seed=1), "mxfp4")
    exact = tw.linear(x, w)
    g32, mx = (
        np.linalg.norm(tw.linear(x, w, activations=each) - exact) / np.linalg.norm(exact)
        for each in ("int8_g32", "mxint8")
    )
    assert g32 < 5.7e-3 < 7.5e-3 < mx


def variants(format):
    k = fitting_k(format, 200)
    w = random_weights(format, 150, k)
    yield from (w, w.rows(5, 140), w.rows(0, 0), w.columns(0, 0))
    yield tw.Weights.concatenate([w, random_weights(format, 3, k, seed=1)])
    if format in INT4:
        scales, groups = w.scales.astype(BF16), shuffled_groups(k, FORMATS[format].block)
        yield random_weights(format, 150, k, scales=scales, zero_points=None, g_idx=groups)


@pytest.mark.parametrize("format", WITH_PLANES)
def test_files_and_pickles_keep_every_bit(format, tmp_path):
    for w in variants(format):
        tw.save(tmp_path / "w.safetensors", {"w": w})
        assert contents(tw.load(tmp_path / "w.safetensors")) == contents(w)
        assert contents(pickle.loads(pickle.dumps(w))) == contents(w)


@pytest.mark.parametrize("format", [*WITH_PLANES, "bf16", "i8"])
@settings(max_examples=8)
@given(bounds=st.lists(st.integers(0, 300), min_size=2, max_size=2).map(sorted))
def test_rows_columns_and_concatenate_keep_the_values(format, bounds):
    (start, stop), k = bounds, fitting_k(format, 600)
    w, other = random_weights(format, 300, k), random_weights(format, 21, k, seed=1)
    values = w.dequantize()
    assert_array_equal(w.rows(start, stop).dequantize(), values[start:stop])
    assert_array_equal(w.columns(256, k).dequantize(), values[:, 256:])
    assert_array_equal(w.columns(0, 512).dequantize(), values[:, :512])
    joined = tw.Weights.concatenate([other, w.rows(start, stop), other])
    pieces = [other.dequantize(), values[start:stop], other.dequantize()]
    assert_array_equal(joined.dequantize(), np.vstack(pieces))
    halves = w.rows(0, start), w.rows(start, 300)
    assert contents(tw.Weights.concatenate(halves)) == contents(w)


def test_concatenating_variants_takes_one_that_holds_them_all():
    made, planes = tw.quantize(normal(5, 64), "int4_g32"), random_planes("int4_g32", 7, 64)
    loaded = tw.Weights.from_parts("int4_g32", planes["elements"], np.float16(planes["scales"]))
    joined = tw.Weights.concatenate([made, loaded])
    assert_array_equal(joined.dequantize(), np.vstack([made.dequantize(), loaded.dequantize()]))
    first, second = (tw.quantize(normal(2, 16) * size, "nvfp4") for size in (1, 3))
    scales = tw.Weights.concatenate([first, second]).global_scale
    assert scales.tolist() == [first.global_scale] * 2 + [second.global_scale] * 2


@pytest.mark.parametrize("type, bits, columns", [("i1", 4, 32), ("u1", 3, 32), ("u1", 4, 48)])
def test_a_record_that_cannot_be_packed_is_refused(type, bits, columns):
    scales = Plane("scales", BF16, columns)
    with pytest.raises(ValueError, match=r"^new: (integer elements|a plane's columns)"):
        Format("new", Plane("elements", np.dtype(type), bits=bits) * scales)


W = random_weights("int4_g64", 4, 128)
SHUFFLED = random_weights("int4_g64", 4, 128, g_idx=shuffled_groups(128, 64))


@pytest.mark.parametrize(
    "message, call",
    [
        (r"rows\(3, 2\) must have", lambda: W.rows(3, 2)),
        ("stop <= 4", lambda: W.rows(0, 5)),
        (r"rows\(-1, 2\)", lambda: W.rows(-1, 2)),
        (r"columns\(0.0, 64\)", lambda: W.columns(0.0, 64)),
        ("blocks of 64 columns", lambda: W.columns(32, 128)),
        ("blocks of 256 columns", lambda: random_weights("q4_k", 1, 256).columns(0, 32)),
        ("have a g_idx", lambda: SHUFFLED.columns(0, 64)),
        ("no weights", lambda: tw.Weights.concatenate([])),
        ("list of Weights, not Weights", lambda: tw.Weights.concatenate(W)),
        ("holds a ndarray", lambda: tw.Weights.concatenate([W, normal(4, 128)])),
        ("K differs", lambda: tw.Weights.concatenate([W, W.columns(0, 64)])),
        ("g_idx differ", lambda: tw.Weights.concatenate([W, SHUFFLED])),
        (
            "int4_g64 and mxfp4",
            lambda: tw.Weights.concatenate([W, random_weights("mxfp4", 4, 128)]),
        ),
        ("multiple of 256, not 64", lambda: random_weights("q6_k", 4, 64)),
        ("loaded, but not made", lambda: tw.quantize(normal(4, 256), "Q4_K")),
        ("loaded, but not made", lambda: tw.linear(normal(1, 128), W, activations="q4_k")),
        ("q4_k needs mins", lambda: random_weights("q4_k", 4, 256, mins=None)),
        ("exact in float16", lambda: random_weights("q6_k", 1, 256, super_scales=[[0.1]])),
        (
            "int8_g32 has no zero_points",
            lambda: random_weights("int8_g32", 1, 32, zero_points=[[1]]),
        ),
        (
            r"zero_points of shape \(1, 1\)",
            lambda: random_weights("int4_g32", 1, 9, zero_points=[1, 2]),
        ),
        ("from 0 to 15", lambda: random_weights("int4_g32", 1, 1, zero_points=[[16]])),
        ("from 0 to 15", lambda: random_weights("int4_g32", 1, 1, elements=[[-1]])),
        ("not be infinite", lambda: random_weights("int4_g32", 1, 1, scales=[[np.inf]])),
        ("its 32 columns", lambda: random_weights("int4_g32", 1, 64, g_idx=[0] * 33 + [1] * 31)),
        ("g_idx must be 64 integers", lambda: random_weights("int4_g32", 1, 64, g_idx=[0])),
        ("has no groups", lambda: random_weights("int8_row", 1, 1, g_idx=[0])),
        ("has a g_idx", lambda: tw.kernel(weights="int4_g64").pack(SHUFFLED)),
        ("sm_80 has no kernel for q4_k.*mxfp4", lambda: tw.kernel("sm_80", weights="q4_k")),
    ],
)
def test_errors_name_the_cause(message, call):
    with pytest.raises(tw.Error, match=message):
        call()
