"""Any record of the catalog on the CPU, with x as floats and as integers."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.checker.accuracy import compare_with_float64
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import BF16
from tilewright.formats.weights import panels_of
from tilewright.runtime.cpu_caches import Caches
from tilewright.runtime.signature import Linear, quantized_in_kernel
from tilewright.targets.cpu.host import cpu_target, host
from tilewright.targets.cpu.vector_units import AVX2, PORTABLE, best_unit

from support.float64 import assert_matches, normal, varied
from support.guarded import GuardedKernel
from support.planes import WITH_PLANES, fitting_k, random_weights, shuffled_groups

NATIVE = best_unit(host().machine)
UNITS = {"native": NATIVE, "portable": PORTABLE}
if "avx512f" in NATIVE.features:
    UNITS["AVX2"] = AVX2
AS_INTEGERS = [name for name in WITH_PLANES if quantized_in_kernel(FORMATS[name])]
K_QUANTS = [name for name in WITH_PLANES if not FORMATS[name].is_made_by_quantize]
SHAPES = st.tuples(
    st.sampled_from([0, 1, 2, 3, 7, 8, 9, 13, 29]),
    st.sampled_from([0, 1, 15, 17, 33, 131]),
    st.sampled_from([0, 1, 31, 33, 129, 521]),
)


@cache
def kernel(unit, format, activations):
    machine = host().machine
    if unit == "portable":
        machine = replace(machine, cpu="generic", features="")
    spec = Linear(format, FORMATS[activations], bias=True)
    return GuardedKernel(spec, cpu_target(machine, UNITS[unit]))


def run(unit, x, w, bias, activations, **options):
    panels = panels_of(w)
    inputs = {"x": x, "bias": bias, **panels.buffers}
    return kernel(unit, panels.format, activations)(inputs, len(x), *w.shape, **options)


def check(unit, x, w, activations, **options):
    bias = normal(w.shape[0])
    y = run(unit, x, w, bias, activations, **options)
    assert_matches(y, tw.quantize(x, activations).dequantize(), w, bias)


@pytest.mark.first_tier("native-q6_k-f32", "native-q4_k-int8_g32", "native-int4_g64-int8_g32")
@pytest.mark.parametrize(
    "unit, format, activations",
    [
        *((unit, format, "f32") for unit in ("native", "portable") for format in K_QUANTS),
        *(("native", format, "int8_g32") for format in AS_INTEGERS),
        *(
            (unit, format, "int8_g32")
            for unit in [*UNITS][1:]
            for format in ("int4_g32", *K_QUANTS)
        ),
        *(("native", format, "int8_row") for format in ("int8_row", "nvfp4", "q4_k")),
        *(("native", format, "mxint8") for format in ("int4_g128", "int8_row", "q4_k")),
        ("portable", "int8_row", "int8_row"),
    ],
)
@settings(max_examples=10)
@given(shape=SHAPES, threads=st.integers(1, 3), at_end=st.booleans())
@example(shape=(1, 81, 8192 + 33), threads=2, at_end=True)
@example(shape=(270, 40, 4500), threads=1, at_end=True)
def test_awkward_shapes(unit, format, activations, shape, threads, at_end):
    m, n, k = shape
    w = random_weights(format, n, k := fitting_k(format, k))
    check(unit, varied(m, k), w, activations, threads=threads, at_end=at_end)


@pytest.mark.first_tier("*-native")
@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("activations", ["int8_g32", "int8_row"])
class TestScaledInt8Activations:
    def test_x_is_rounded_exactly_as_by_quantize(self, unit, activations):
        """Every binade of float32, with ties and their neighbours."""
        ties = np.random.default_rng(0).integers(-254, 255, (277, 32)).astype(np.float32) / 128
        ties[::2, 0] = 254 / 128
        values = np.ldexp(ties, np.arange(-149, 128)[:, None])
        top = np.full((1, 32), np.finfo(np.float32).max)
        x = np.concatenate([values, np.nextafter(values, 0), np.nextafter(values, np.inf), top])
        identity = tw.Weights.from_parts("int8_row", np.eye(32, dtype=np.int8), 1.0)
        y = run(unit, x, identity, np.zeros(32, np.float32), activations)
        assert_array_equal(y, tw.quantize(x, activations).dequantize())

    def test_nan_and_inf_spoil_their_row_or_column(self, unit, activations):
        x, matrix = normal(5, 70), varied(19, 70)
        x[0, 3], x[1, 69], x[2, 50], x[3, :32], matrix[2, 5] = np.nan, np.inf, -np.inf, 0, np.nan
        check(unit, x, tw.quantize(matrix, "int8_row"), activations)

    @pytest.mark.parametrize("x_power, w_power", [(-120, 118), (122, -120), (60, 55), (-60, -55)])
    def test_extreme_scales(self, unit, activations, x_power, w_power):
        w = tw.quantize(np.ldexp(normal(19, 80), w_power), "int8_row")
        check(unit, np.ldexp(normal(3, 80), x_power), w, activations)


@pytest.mark.first_tier("*-nvfp4")
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "mxfp6_e2m3"])
@pytest.mark.parametrize("m", [1, 10])
def test_a_subnormal_scale_of_x_keeps_its_bits_beside_fractions(format, m):
    x, w = np.ldexp(normal(m, 64), -140), tw.quantize(np.ldexp(normal(19, 64), 100), format)
    y = run("native", x, w, np.zeros(19, np.float32), "int8_row")
    assert compare_with_float64(tw.quantize(x, "int8_row").dequantize(), panels_of(w), y).matches


@pytest.mark.first_tier("*-native")
@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("m", [1, 10])
def test_every_code_and_zero_point_in_the_largest_sums(unit, m):
    codes, zeros = (each.reshape(-1, 1) for each in np.mgrid[:16, :16])
    scales = np.ones((256, 1), np.float32)
    w = tw.Weights.from_parts("int4_g64", codes.repeat(64, axis=1), scales, zero_points=zeros)
    x = np.resize(np.float32([127, -127]), (m, 1)).repeat(64, axis=1)
    y = run(unit, x, w, np.zeros(256, np.float32), "int8_g32")
    assert_array_equal(y, x @ w.dequantize().T)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "caches", [Caches(), Caches(48 << 10, 1280 << 10), Caches(128 << 10, 4 << 20)]
)
def test_blocks_for_other_caches(caches):
    unit = replace(NATIVE, schedule=replace(NATIVE.schedule, caches=caches))
    spec = Linear(FORMATS["mxfp4"], FORMATS["f32"], rows=range(9, 999))
    x, w = normal(530, 600), tw.quantize(varied(550, 600), "mxfp4")
    y = GuardedKernel(spec, cpu_target(host().machine, unit))(
        {"x": x, **panels_of(w).buffers}, 530, 550, 600
    )
    assert_matches(y, x, w)


@pytest.mark.first_tier("*mxfp8_e5m2*")
@pytest.mark.parametrize("format", ["bf16", "mxfp4", "mxfp8_e5m2", "mxint8", "nvfp4", "fp8_e4m3"])
class TestBf16Activations:
    """Above 8 rows, these take bf16 dot products if the CPU has them."""

    def check(self, x, w, **options):
        x, bias = x.astype(BF16), np.zeros(w.shape[0], np.float32)
        assert_matches(run("native", x, w, bias, "bf16", **options), x, w)

    @pytest.mark.parametrize("shape", [(9, 1, 1), (29, 47, 33), (15, 131, 1100), (1200, 17, 40)])
    def test_awkward_shapes(self, format, shape):
        m, n, k = shape
        self.check(varied(m, k), tw.quantize(varied(n, k), format), threads=2, at_end=True)

    @pytest.mark.parametrize(
        "x_power, w_power", [(-130, 100), (100, -130), (-70, -68), (122, -9), (-9, 122)]
    )
    def test_no_subnormal_is_flushed_and_nothing_overflows(self, format, x_power, w_power):
        w = tw.quantize(np.ldexp(normal(19, 70), w_power), format)
        x = np.ldexp(normal(9, 70), x_power).astype(BF16)
        y = run("native", x, w, np.zeros(19, np.float32), "bf16")
        assert compare_with_float64(x, panels_of(w), y).matches and np.isfinite(y).all()

    def test_nan_and_inf(self, format):
        x, matrix = normal(9, 70), varied(19, 70)
        x[0, 3], x[1, 68], x[2, 51], matrix[2, 5], matrix[3, 4] = (
            np.nan,
            np.inf,
            -np.inf,
            np.nan,
            np.inf,
        )
        self.check(x, tw.quantize(matrix, format))


@pytest.mark.parametrize("activations", [None, "int8_g32"])
def test_activation_order_and_narrow_scales(activations):
    scales, groups = normal(19, 7).astype(BF16), shuffled_groups(200, 32)
    w = random_weights("int4_g32", 19, 200, scales=scales, zero_points=None, g_idx=groups)
    x = varied(3, 200)
    y = tw.linear(x, w, activations=activations)
    assert_matches(y, tw.quantize(x, activations or "f32").dequantize(), w)


@pytest.mark.exhaustive
def test_a_kernel_packs_any_variant_of_its_format():
    x, bias = normal(3, 70), normal(19)
    for each in random_weights("int4_g32", 19, 70), tw.quantize(varied(19, 70), "int4_g32"):
        packed = tw.kernel(weights="int4_g32").pack(each)
        inputs = dict(zip(["w", "zero_points", "block_scales"], packed, strict=True))
        y = kernel("native", FORMATS["int4_g32"], "f32")(inputs | {"x": x, "bias": bias}, 3, 19, 70)
        assert_matches(y, x, each, bias)
