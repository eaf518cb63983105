"""Every schedule and format, run here between guard pages."""

import signal
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.formats.catalog import FORMATS as CATALOG
from tilewright.formats.weights import panels_of, plain_weights
from tilewright.runtime.signature import Linear, Storage
from tilewright.targets.cpu.host import cpu_target, host
from tilewright.targets.cpu.vector_units import AVX2, AVX512, NEON, PORTABLE, best_unit

from support.float64 import assert_matches, normal, varied
from support.guarded import GuardedKernel
from support.number_formats import FORMATS, MX, SCALED, every_code
from support.oracles import ROOT

# Other CPUs' schedules, with no instruction that this CPU might lack.
UNITS = {
    "native": best_unit(host().machine),
    **{
        u.name: replace(PORTABLE, schedule=replace(u.schedule, dot_products=()))
        for u in (AVX512, AVX2, NEON)
    },
    "portable": PORTABLE,
}
SHAPES = st.tuples(
    st.sampled_from([0, 1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 29]),
    st.sampled_from([0, 1, 2, 15, 16, 17, 31, 33, 47, 131, 257]),
    st.sampled_from([0, 1, 7, 16, 31, 32, 33, 257, 512, 521, 2880]),
)


@cache
def kernel(unit, weights, activations="f32", storage=Storage.PANELS):
    machine = host().machine
    if unit == "portable":  # also without this CPU's features, as on the oldest of its kind
        machine = replace(machine, cpu="generic", features="")
    spec = Linear(weights, CATALOG[activations], bias=True, storage=storage)
    return GuardedKernel(spec, cpu_target(machine, UNITS[unit]))


def run(unit, x, w, bias, activations=None, **options):
    inputs = {"x": x, "bias": bias, **panels_of(w).buffers}
    activations = activations or plain_weights(x[:0], "x").format
    return kernel(unit, panels_of(w).format, activations)(inputs, len(x), *w.shape, **options)


@pytest.mark.first_tier("native-*", "portable-mxfp4", "AVX2-mxfp6_e2m3")
@pytest.mark.parametrize(
    "unit, format",
    [
        *product(["native", "portable"], FORMATS),
        # What depends on a schedule's sizes: wide words, short words, and short runs.
        *product(["AVX-512", "AVX2", "NEON"], ["bf16", "mxfp6_e2m3", "nvfp4"]),
    ],
)
@settings(max_examples=15)
@given(shape=SHAPES, threads=st.integers(1, 3), at_end=st.booleans())
@example(shape=(5, 17, 8192 + 33), threads=1, at_end=True)
@example(shape=(1, 81, 8192 + 33), threads=2, at_end=True)
@example(shape=(1100, 19, 40), threads=1, at_end=True)
@example(shape=(33, 290, 545), threads=1, at_end=True)
def test_awkward_shapes(unit, format, shape, threads, at_end):
    m, n, k = shape
    x, w, bias = normal(m, k), tw.quantize(varied(n, k), format), normal(n)
    assert_matches(run(unit, x, w, bias, threads=threads, at_end=at_end), x, w, bias)


@pytest.mark.first_tier("*-native", "mxfp4-portable")
@pytest.mark.parametrize("unit", ["native", "portable"])
@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=25)
@given(
    m=st.sampled_from([1, 2, 3, 9]),
    specials=st.lists(
        st.tuples(
            st.booleans(),
            st.integers(0, 10_000),
            st.sampled_from([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, 1e-30, 1e4]),
        ),
        max_size=4,
    ),
)
def test_awkward_values(unit, format, m, specials):
    x, matrix, bias = normal(m, 70), varied(19, 70), normal(19)
    matrix[3], matrix[4, 32:64] = 0, 0
    for in_x, position, value in specials:
        target = x if in_x else matrix
        target.flat[position % target.size] = value
    w = tw.quantize(matrix, format)
    assert_matches(run(unit, x, w, bias), x, w, bias)


@pytest.mark.first_tier("*-native-*")
@pytest.mark.parametrize("m", [1, 9])
@pytest.mark.parametrize("unit", ["native", "portable"])
class TestExactDecoding:
    def decoded(self, unit, m, w):
        return run(unit, np.ones((m, 1), np.float32), w, np.zeros(w.shape[0], np.float32))[-1]

    @pytest.mark.parametrize("format", SCALED)
    def test_every_element(self, unit, m, format):
        w, values = every_code(format)
        assert_array_equal(self.decoded(unit, m, w), values)

    @pytest.mark.parametrize("format", ["f16", "bf16"])
    def test_every_16_bit_float(self, unit, m, format):
        elements = np.arange(1 << 16, dtype=np.uint16).view(CATALOG[format].element)
        w = tw.Weights.from_parts(format, elements[:, None])
        assert_array_equal(self.decoded(unit, m, w), w.dequantize()[:, 0])

    @pytest.mark.parametrize("format", [*MX, "nvfp4"])
    def test_every_scale(self, unit, m, format):
        scales = np.arange(256, dtype=np.uint8)[:, None]
        outer = 0.5 if format == "nvfp4" else None
        w = tw.Weights.from_parts(format, np.full_like(scales, 2), scales, global_scale=outer)
        assert_array_equal(self.decoded(unit, m, w), w.dequantize()[:, 0])


@pytest.mark.first_tier("f32-*ROW*-native", "bf16-*COLUMN*-native")
@pytest.mark.parametrize("unit", ["native", "AVX-512"])
@pytest.mark.parametrize("storage", [Storage.ROW_MAJOR, Storage.COLUMN_MAJOR])
@pytest.mark.parametrize("format", ["f32", "bf16"])
@settings(max_examples=25)
@given(shape=SHAPES, at_end=st.booleans())
@example(shape=(3, 17, 8192 + 33), at_end=True)
@example(shape=(1, 4096 + 21, 300), at_end=True)
@example(shape=(1, 19, 15), at_end=False)
def test_plain_arrays_give_the_same_bits_in_either_order(unit, storage, format, shape, at_end):
    m, n, k = shape
    x, w, bias = normal(m, k), tw.quantize(varied(n, k), format), normal(n)
    stored = w.elements if storage is Storage.ROW_MAJOR else w.elements.T
    inputs = {"x": x, "w": stored, "bias": bias}
    y = kernel(unit, CATALOG[format], storage=storage)(inputs, m, n, k, at_end=at_end)
    if m != 1:
        return assert_array_equal(y, run(unit, x, w, bias))
    assert_matches(y, x, w, bias)  # one row has a schedule of its own
    by_rows = kernel(unit, CATALOG[format], storage=Storage.ROW_MAJOR)
    assert_array_equal(y, by_rows(inputs | {"w": w.elements}, m, n, k, threads=3))


@pytest.mark.first_tier("f16-native")
@pytest.mark.parametrize("unit", ["native", "portable"])
@pytest.mark.parametrize("activations", ["f16", "bf16"])
@settings(max_examples=10)
@given(shape=SHAPES)
def test_16_bit_activations(unit, activations, shape):
    m, n, k = shape
    x, w = normal(m, k).astype(CATALOG[activations].element), tw.quantize(varied(n, k), "mxfp4")
    assert_matches(run(unit, x, w, normal(n)), x, w, normal(n))


@pytest.mark.first_tier("native-i8-u8-*PANELS", "portable-*ROW_MAJOR")
@pytest.mark.parametrize(
    "unit, x_format, w_format, storage",
    [
        *product(["native"], ["i8", "u8"], ["i8", "u8"], [Storage.PANELS]),
        *product(["native", "portable"], ["i8"], ["u8"], [Storage.ROW_MAJOR, Storage.COLUMN_MAJOR]),
        ("AVX-512", "u8", "i8", Storage.PANELS),
    ],
)
@settings(max_examples=15)
@given(shape=SHAPES, threads=st.integers(1, 3), at_end=st.booleans())
@example(shape=(130, 17, 5500), threads=1, at_end=True)
@example(shape=(33, 1100, 2100), threads=2, at_end=True)
def test_integers(unit, x_format, w_format, storage, shape, threads, at_end):
    m, n, k = shape
    random = np.random.default_rng(shape)
    x, w = (
        random.integers(0, 256, (rows, k)).astype(CATALOG[format].element)
        for rows, format in ((m, x_format), (n, w_format))
    )
    for matrix in x, w:
        matrix.view(np.uint8)[:1], matrix.view(np.uint8)[1:2] = 128, 255  # the extremes
    bias = random.integers(-999, 999, n, np.int32)
    stored = {Storage.ROW_MAJOR: w, Storage.COLUMN_MAJOR: w.T}.get(storage)
    inputs = panels_of(plain_weights(w, "w")).buffers if stored is None else {"w": stored}
    y = kernel(unit, CATALOG[w_format], x_format, storage)(
        {"x": x, "bias": bias, **inputs}, m, n, k, threads, at_end
    )
    assert_array_equal(y, x.astype(int) @ w.T + bias)


@pytest.mark.first_tier("*mxint8-native")
@pytest.mark.parametrize("unit", ["native", "portable"])
@pytest.mark.parametrize("activations", ["mxint8", "mxfp4"])
class TestQuantizingX:
    def check(self, unit, activations, x, w, **options):
        bias = normal(w.shape[0])
        y = run(unit, x, w, bias, activations, **options)
        assert_matches(y, tw.quantize(x, activations).dequantize(), w, bias)

    @settings(max_examples=20)
    @given(shape=SHAPES, threads=st.integers(1, 3), at_end=st.booleans())
    @example(shape=(130, 17, 8192 + 33), threads=1, at_end=True)
    @example(shape=(33, 600, 200), threads=2, at_end=False)
    @example(shape=(520, 600, 40), threads=1, at_end=True)  # several blocks of rows
    @example(shape=(7, 17, 140_000), threads=1, at_end=True)  # more k than the workspace holds
    @example(shape=(6, 3, 70), threads=3, at_end=True)  # threads divide the few rows
    def test_awkward_shapes(self, unit, activations, shape, threads, at_end):
        m, n, k = shape
        w = tw.quantize(varied(n, k), "mxfp4")
        self.check(unit, activations, varied(m, k, seed=1), w, threads=threads, at_end=at_end)

    def test_the_largest_sums_do_not_saturate(self, unit, activations):
        signs = np.float32([[1], [-1]]) * np.ones(64, np.float32)
        self.check(unit, activations, 1.999 * signs, tw.quantize(6 * signs, "mxfp4"))

    def test_nan_and_inf_spoil_their_row_or_column(self, unit, activations):
        x, matrix = normal(5, 70), varied(19, 70)
        x[0, 3], x[1, 69], x[2, 40], x[3, :32], matrix[2, 5] = np.nan, np.inf, -np.inf, 0, np.nan
        self.check(unit, activations, x, tw.quantize(matrix, "mxfp4"))

    def test_x_is_rounded_exactly_as_by_quantize(self, unit, activations):
        """Every binade of float32, with the ties of both formats and their neighbours."""
        ties = np.random.default_rng(0).integers(-255, 256, (3, 277, 32)).astype(np.float32) / 128
        ties[1] = np.round(ties[1] * 16) / 16
        values = np.ldexp(ties.clip(-1.999, 1.999), np.arange(-149, 128)[:, None]).reshape(-1, 32)
        x = np.concatenate([values, np.nextafter(values, 0), np.nextafter(values, np.inf)])
        identity = tw.Weights.from_parts(
            "mxfp4", np.eye(32).astype(CATALOG["mxfp4"].element), np.full((32, 1), 127, np.uint8)
        )
        y = run(unit, x, identity, np.zeros(32, np.float32), activations)
        assert_array_equal(y, tw.quantize(x, activations).dequantize())

    @pytest.mark.parametrize("m", [3, 11])
    @pytest.mark.parametrize(
        "x_power, w_power",
        # From about 2^105 on, the anchor of a block's sum is inf.
        [(-126, 124), (120, -126), (-70, -62), (60, 55), *((p, -p) for p in range(102, 114))],
    )
    def test_extreme_scales(self, unit, activations, m, x_power, w_power):
        w = tw.quantize(np.ldexp(normal(19, 64), w_power), "mxfp4")
        x = np.ldexp(normal(m, 64), x_power)
        y = run(unit, x, w, np.zeros(19, np.float32), activations)
        assert_matches(y, tw.quantize(x, activations).dequantize(), w)


@pytest.mark.first_tier("*nvfp4-native")
@pytest.mark.parametrize("unit", ["native", "portable"])
@pytest.mark.parametrize("format", ["nvfp4", "mxint8", "mxfp6_e2m3"])
class TestOtherWeightsAsIntegers:
    def check(self, unit, x, w, **options):
        bias = normal(w.shape[0])
        y = run(unit, x, w, bias, "mxint8", **options)
        assert_matches(y, tw.quantize(x, "mxint8").dequantize(), w, bias)

    @settings(max_examples=20)
    @given(shape=SHAPES, threads=st.integers(1, 3), at_end=st.booleans())
    @example(shape=(130, 17, 8192 + 17), threads=1, at_end=True)
    @example(shape=(7, 33, 140_001), threads=2, at_end=True)
    def test_awkward_shapes(self, unit, format, shape, threads, at_end):
        m, n, k = shape
        w = tw.quantize(varied(n, k), format)
        self.check(unit, varied(m, k, seed=1), w, threads=threads, at_end=at_end)

    @pytest.mark.parametrize("m", [1, 10])
    def test_every_code_in_the_largest_sums(self, unit, format, m):
        codes = np.arange(2 ** CATALOG[format].bits, dtype=np.uint8)[:, None].repeat(32, axis=1)
        scales = np.full((len(codes), CATALOG[format].blocks(32)), 126, np.uint8)
        outer = {"global_scale": 0.25} if format == "nvfp4" else {}
        w = tw.Weights.from_parts(format, codes, scales, **outer)
        self.check(unit, np.resize(np.float32([1.999, -1.999]), (m, 1)).repeat(32, axis=1), w)

    @pytest.mark.parametrize("x_power, w_power", [(-126, 120), (120, -120), (108, -108), (60, 55)])
    def test_extreme_scales(self, unit, format, x_power, w_power):
        w = tw.quantize(np.ldexp(normal(19, 80), w_power), format)
        self.check(unit, np.ldexp(varied(3, 80), x_power - 4), w)

    def test_nan_and_inf_spoil_their_row_or_column(self, unit, format):
        x, matrix = normal(5, 70), varied(19, 70)
        x[0, 3], x[1, 69], x[2, 50], x[3, :32], matrix[2, 5] = np.nan, np.inf, -np.inf, 0, np.nan
        self.check(unit, x, tw.quantize(matrix, format))


@pytest.mark.parametrize("format, activations", [("nvfp4", "f32"), ("mxfp4", "mxint8")])
@pytest.mark.parametrize("shape", [(3, 100, 600), (40, 100, 600), (100, 40, 600)])
def test_results_do_not_depend_on_the_thread_count(format, activations, shape):
    m, n, k = shape
    x, w, bias = normal(m, k), tw.quantize(varied(n, k), format), normal(n)
    alone = run("native", x, w, bias, activations)
    for threads in 2, 3, 7, 64:
        assert_array_equal(run("native", x, w, bias, activations, threads=threads), alone)


@pytest.mark.parametrize("at_end, offset", [(True, 12), (False, -1)])
def test_the_guard_pages_catch_one_stray_byte(at_end, offset):
    program = (
        "import ctypes, numpy; from support.guarded import Guarded;"
        f"guarded = Guarded(numpy.ones(3, 'f'), {at_end});"
        f"ctypes.string_at(guarded.address + {offset}, 1)"
    )
    status = subprocess.run([sys.executable, "-c", program], cwd=ROOT / "tests").returncode
    assert -status in (signal.SIGSEGV, signal.SIGBUS)


@pytest.mark.first_tier("*-native")
@pytest.mark.parametrize("unit", ["native", "portable"])
@pytest.mark.parametrize("shape", [(3, 47, 40), (40, 47, 40), (47, 17, 40)])
def test_each_thread_sums_its_own_overflows_again(unit, shape):
    m, n, k = shape
    x, w = np.ldexp(normal(m, k), 125), tw.quantize(np.ldexp(normal(n, k), -4), "mxfp8_e5m2")
    x[:, :2], bias = [3e38, -3e38], normal(n)
    w = tw.quantize(np.c_[np.full((n, 2), 4), w.dequantize()[:, 2:]], w.format)
    alone = run(unit, x, w, bias)
    assert_matches(alone, x, w, bias)
    assert_array_equal(run(unit, x, w, bias, threads=3, at_end=True), alone)
