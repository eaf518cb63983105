"""Every schedule and format, run here between guard pages."""

import signal
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.formats.catalog import FORMATS as CATALOG
from tilewright.formats.weights import panels_of, plain_weights
from tilewright.runtime.signature import Linear, Storage
from tilewright.targets.host import AVX2, AVX512, NEON, PORTABLE, best_unit, cpu_target, host

from support.float64 import assert_matches, normal, varied
from support.guarded import GuardedKernel
from support.number_formats import FORMATS, MX, SCALED, every_code
from support.oracles import ROOT

# Other CPUs' schedules, with no instruction that this CPU might lack.
UNITS = {
    "native": best_unit(host().machine),
    **{u.name: replace(PORTABLE, schedule=u.schedule) for u in (AVX512, AVX2, NEON)},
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
    spec = Linear(CATALOG[weights], CATALOG[activations], bias=True, storage=storage)
    return GuardedKernel(spec, cpu_target(machine, UNITS[unit]))


def run(unit, x, w, bias, **options):
    inputs = {"x": x, "bias": bias, **panels_of(w).buffers}
    activations = plain_weights(x[:0], "x").format
    return kernel(unit, w.format, activations)(inputs, len(x), *w.shape, **options)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=15)
@given(shape=SHAPES, threads=st.integers(1, 3), at_end=st.booleans())
@example(shape=(5, 17, 8192 + 33), threads=1, at_end=True)
@example(shape=(1100, 19, 40), threads=1, at_end=True)
@example(shape=(33, 290, 545), threads=1, at_end=True)
def test_awkward_shapes(unit, format, shape, threads, at_end):
    m, n, k = shape
    x, w, bias = normal(m, k), tw.quantize(varied(n, k), format), normal(n)
    assert_matches(run(unit, x, w, bias, threads=threads, at_end=at_end), x, w, bias)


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


@pytest.mark.parametrize("unit", ["native", "AVX-512"])
@pytest.mark.parametrize("storage", [Storage.ROW_MAJOR, Storage.COLUMN_MAJOR])
@pytest.mark.parametrize("format", ["f32", "bf16"])
@settings(max_examples=25)
@given(shape=SHAPES, at_end=st.booleans())
@example(shape=(3, 17, 8192 + 33), at_end=True)
def test_plain_arrays_in_place_give_the_same_bits_as_panels(unit, storage, format, shape, at_end):
    m, n, k = shape
    x, w, bias = normal(m, k), tw.quantize(varied(n, k), format), normal(n)
    stored = w.elements if storage is Storage.ROW_MAJOR else w.elements.T
    inputs = {"x": x, "w": stored, "bias": bias}
    y = kernel(unit, format, storage=storage)(inputs, m, n, k, at_end=at_end)
    assert_array_equal(y, run(unit, x, w, bias))


@pytest.mark.parametrize("unit", ["native", "portable"])
@pytest.mark.parametrize("activations", ["f16", "bf16"])
@settings(max_examples=10)
@given(shape=SHAPES)
def test_16_bit_activations(unit, activations, shape):
    m, n, k = shape
    x, w = normal(m, k).astype(CATALOG[activations].element), tw.quantize(varied(n, k), "mxfp4")
    assert_matches(run(unit, x, w, normal(n)), x, w, normal(n))


@pytest.mark.parametrize("unit", ["native", "AVX-512"])
@pytest.mark.parametrize("x_type, w_type", [(np.int8, np.uint8), (np.uint8, np.int8)])
@settings(max_examples=15)
@given(shape=SHAPES)
def test_integers(unit, x_type, w_type, shape):
    m, n, k = shape
    random = np.random.default_rng(shape)
    x, w = (
        random.integers(0, 256, (m, k)).astype(x_type),
        random.integers(0, 256, (n, k)).astype(w_type),
    )
    bias = random.integers(-999, 999, n, np.int32)
    assert_array_equal(run(unit, x, plain_weights(w, "w"), bias), x.astype(int) @ w.T + bias)


@pytest.mark.parametrize("shape", [(3, 100, 600), (40, 100, 600), (100, 40, 600)])
def test_results_do_not_depend_on_the_thread_count(shape):
    m, n, k = shape
    x, w, bias = normal(m, k), tw.quantize(varied(n, k), "nvfp4"), normal(n)
    for threads in 2, 3, 7, 64:
        assert_array_equal(run("native", x, w, bias, threads=threads), run("native", x, w, bias))


@pytest.mark.parametrize("at_end, offset", [(True, 12), (False, -1)])
def test_the_guard_pages_catch_one_stray_byte(at_end, offset):
    program = (
        "import ctypes, numpy; from support.guarded import Guarded;"
        f"guarded = Guarded(numpy.ones(3, 'f'), {at_end});"
        f"ctypes.string_at(guarded.address + {offset}, 1)"
    )
    status = subprocess.run([sys.executable, "-c", program], cwd=ROOT / "tests").returncode
    assert -status in (signal.SIGSEGV, signal.SIGBUS)
