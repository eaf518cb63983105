"""Every stage of a CPU kernel, run in the interpreter."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tilewright.api.run import entry_function, interpret
from tilewright.formats.catalog import FORMATS
from tilewright.formats.weights import panels_of, plain_weights
from tilewright.interpreter.core.options import Options
from tilewright.ir.printing import to_text
from tilewright.runtime.signature import WORKSPACE_ELEMENTS, Linear
from tilewright.targets.cpu.host import cpu_target, host
from tilewright.targets.cpu.vector_units import AVX2, NEON, VECTOR_UNITS

from support.float64 import assert_matches, normal, varied

N, K = 17, 35


def stages(unit, spec):
    """The kernel before any pass, and after each pass that changes it."""
    target, text = cpu_target(host().machine, unit), None
    module = target.build(spec)
    for step in [None, *target.passes]:
        if step is not None:
            replace(target, passes=[step]).lower(module)
        if text != (text := to_text(module)):
            yield entry_function(module, spec.name)


def result(function, spec, x, w, bias):
    scratch = next(each.dtype for each in spec.arguments() if each.name == "workspace")
    y, workspace = (np.full(size, -1, np.int32) for size in (len(x) * N, WORKSPACE_ELEMENTS))
    y = y.view(spec.accumulator)
    buffers = x, *panels_of(w).buffers.values(), bias, y, workspace.view(scratch)
    interpret(function, [*(each.ravel() for each in buffers), len(x), N, K, 0, 1], Options())
    return y.reshape(len(x), N)


@pytest.mark.first_tier("*nvfp4*")
@pytest.mark.parametrize(
    ("unit", "format", "activations", "rows"),
    [(AVX2, "mxfp4", "f32", 9), (NEON, "nvfp4", "f32", 1), (AVX2, "mxfp4", "mxfp4", 1)],
)
def test_each_stage_matches_float64(unit, format, activations, rows):
    x, w, bias = normal(rows, K), tw.quantize(varied(N, K), format), normal(N)
    spec = Linear(FORMATS[format], FORMATS[activations], bias=True)
    for function in stages(unit, spec):
        y = result(function, spec, x, w, bias)
        assert_matches(y, tw.quantize(x, activations).dequantize(), w, bias)


@pytest.mark.first_tier("mxfp4", "mxfp6_e2m3", "fp8_e4m3")
@pytest.mark.parametrize("format", ["mxfp4", "mxfp6_e2m3", "mxfp6_e3m2", "fp8_e4m3", "fp8_e5m2"])
def test_permutes_that_this_cpu_may_lack(format):
    *_, unit = (each for each in VECTOR_UNITS if each.has_permutes)
    target = cpu_target(host().machine, unit)
    spec = Linear(FORMATS[format], FORMATS["f32"], bias=True, rows=range(2, 3))
    module = target.lower(target.build(spec))
    assert "llvm.x86.avx512.vperm" in to_text(module) or "avx512.permvar" in to_text(module)
    x, w, bias = normal(2, K), tw.quantize(varied(N, K), format), normal(N)
    assert_matches(result(entry_function(module, spec.name), spec, x, w, bias), x, w, bias)


@pytest.mark.first_tier("formats0-*", "formats3-*")
@pytest.mark.parametrize(
    "unit",
    [unit for unit in VECTOR_UNITS if unit.schedule.dot_products and not unit.has_permutes],
    ids=lambda u: u.name,
)
@pytest.mark.parametrize(
    "formats", [(w, "mxint8") for w in ("mxfp4", "nvfp4", "mxint8")] + [("i8", "u8"), ("u8", "u8")]
)
def test_dot_products_that_this_cpu_may_lack(unit, formats):
    spec = Linear(*(FORMATS[name] for name in formats), bias=True)
    target = cpu_target(host().machine, unit)
    function = entry_function(target.lower(target.build(spec)), spec.name)
    for m in (1, 3, 10) if unit.schedule.has_integer_tiles else (2,):
        if spec.quantizes_x:
            x, w, bias = normal(m, K), tw.quantize(varied(N, K), formats[0]), normal(N)
            y = result(function, spec, x, w, bias)
            assert_matches(y, tw.quantize(x, "mxint8").dequantize(), w, bias)
        else:
            bytes = np.random.default_rng(0).integers(0, 256, (N + m, K), np.uint8)
            x, w, bias = bytes[:m], bytes[m:].view(spec.weights.element), np.arange(N, dtype="i4")
            y = result(function, spec, x, plain_weights(w, "w"), bias)
            np.testing.assert_array_equal(y, x.astype(int) @ w.T + bias)
