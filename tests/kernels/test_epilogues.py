"""Epilogues as machine code between guard pages: here, and under QEMU for NEON and SME."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import BF16, F16, F32, I8
from tilewright.formats.weights import plain_weights
from tilewright.runtime.epilogues import Epilogue, Operand, choose_epilogue
from tilewright.runtime.signature import Linear
from tilewright.targets.catalog import find_target
from tilewright.targets.cpu.host import cpu_target

from support.epilogues import assert_finished
from support.float64 import normal
from support.guarded import GuardedKernel
from support.layers import Layer
from support.qemu import QemuKernel
from support.vector_units import machine_and_unit


def machine_code(where, spec):
    if where.startswith("sme"):
        return QemuKernel(spec, find_target(where).object(spec))
    target = cpu_target(*machine_and_unit(where))
    if where.startswith("NEON"):
        return QemuKernel(spec, target.object(spec))
    return GuardedKernel(spec, target)


class Built:
    def __init__(self, where, weights, activations, epilogue, out_dtype, **options):
        finish = choose_epilogue(epilogue, out_dtype, FORMATS[weights].accumulator)
        formats = FORMATS[weights], FORMATS[activations]
        self.spec = Linear(*formats, bias=True, epilogue=finish, **options)
        self.kernel, self.names = machine_code(where, self.spec), (epilogue, out_dtype)

    def check(self, *shape, **options):
        layer = Layer.random(self.spec, *shape)
        y, x = self.kernel(layer.inputs, *layer.shape, **options), layer.x
        if self.spec.quantizes_x:
            x = tw.quantize(x, self.spec.activations.name).dequantize()
        assert_finished(y, x, layer.w, layer.bias, *self.names)
        return y


@pytest.mark.first_tier("sme-mxfp4-*")
@pytest.mark.parametrize(
    "case",
    [
        "native mxfp4 f32 silu bf16",
        "native mxfp4 mxint8 relu f16",
        "native i8 u8 relu i32",
        "AVX-512 int4_g32 int8_g32 gelu_tanh f32",
        "AVX2 bf16 bf16 gelu f16",
        "AVX2 nvfp4 mxint8 silu bf16",
        "portable f16 f32 gelu f16",
        "portable u8 u8 silu bf16",
        "NEON mxfp4 f32 gelu bf16",
        "NEON_DotProd int8_g32 int8_row gelu_tanh f16",
        "sme mxfp4 bf16 gelu bf16",
        "sme f32 f32 silu f16",
        "sme2 u8 i8 relu i32",
        "sme2 i8 i8 gelu_tanh f32",
    ],
    ids=lambda case: case.replace(" ", "-"),
)
def test_awkward_shapes(case):
    where, *rest = case.split()
    built = Built(where.replace("_", " "), *rest)
    for shape in (1, 81, 70), (6, 33, 0), (0, 5, 9), (9, 0, 9), (33, 47, 1100):
        built.check(*shape, at_end=shape[0] != 1)
    for shape in (3, 100, 40), (70, 19, 40):  # threads divide the columns, then the rows
        assert built.check(*shape, threads=3).tobytes() == built.check(*shape).tobytes()


@pytest.mark.first_tier("native-f32-*")
@pytest.mark.parametrize(
    "where, weights, activations",
    [("native", "f32", "f32"), ("native", "mxfp4", "mxint8"), ("sme", "f32", "f32")],
)
def test_several_blocks_of_sums(where, weights, activations):
    built = Built(where, weights, activations, "relu", "bf16", rows=range(9, 2000))
    built.check(1100, 19, 33)
    built.check(258, 4200, 3)
    if where == "native":
        built.check(1030, 2100, 3, threads=2)


CUSTOM = Epilogue(
    F16,
    "custom",
    """func.func @f(%sum: f32, %residual: bf16, %row: f32, %column: i8, %all: f16) -> f32 {
      %twice = arith.addf %all, %all : f16
      %a = arith.extf %twice : f16 to f32
      %c = arith.sitofp %column : i8 to f32
      %negated = arith.negf %residual : bf16
      %r = arith.extf %negated : bf16 to f32
      %0 = arith.mulf %sum, %row : f32
      %1 = math.tanh %0 : f32
      %2 = arith.mulf %1, %c : f32
      %3 = arith.addf %2, %r : f32
      %4 = arith.addf %3, %a : f32
      return %4 : f32
    }""",
    (
        Operand("residual", BF16, "mn"),
        Operand("of_rows", F32, "m"),
        Operand("of_columns", I8, "n"),
        Operand("of_all", F16, ""),
    ),
)


@pytest.mark.first_tier("native")
@pytest.mark.parametrize("where", ["native", "portable", "NEON", "sme"])
def test_extra_operands_along_every_axis(where):
    spec = Linear(FORMATS["f32"], FORMATS["f32"], epilogue=CUSTOM, rows=range(9, 2000))
    kernel = machine_code(where, spec)
    for m, n, threads in (9, 70, 2), (1100, 19, 1):
        layer = Layer(spec, normal(m, 9), plain_weights(normal(n, 9), "w"), None)
        residual, rows, columns = normal(m, n).astype(BF16), normal(m), np.arange(n, dtype=I8) - 9
        extras = residual, rows, columns, np.float16([0.75])
        inputs = layer.inputs | {o.name: a for o, a in zip(CUSTOM.operands, extras, strict=True)}
        sums = layer.x.astype(np.float64) @ layer.w.elements.T
        expected = np.tanh(sums * rows[:, None]) * columns - residual.astype(np.float64) + 1.5
        y = kernel(inputs, m, n, 9, threads=threads)
        np.testing.assert_allclose(y, expected, rtol=2**-11, atol=2e-4)


@pytest.mark.first_tier("bf16-native")
@pytest.mark.parametrize("where", ["native", "portable", "NEON"])
@pytest.mark.parametrize("out_dtype", ["f16", "bf16"])
@np.errstate(all="ignore")
def test_outputs_round_to_nearest_even(out_dtype, where):
    built = Built(where, "f32", "f32", None, out_dtype, rows=range(1, 2))
    # Each tie of both types, and its neighbours.
    bits = np.arange(2**20, dtype=np.uint32)[:, None] << 12
    values = (bits + np.uint32([0, 1, 0xFFF])).view(F32).ravel()[:: 1 if where == "native" else 7]
    values = values[values != 0]  # a sum is never -0
    layer = Layer(built.spec, normal(1, 0), plain_weights(normal(len(values), 0), "w"), values)
    y = built.kernel(layer.inputs, *layer.shape)[0]
    is_nan = np.isnan(values)
    assert_array_equal(np.isnan(y), is_nan)
    assert_array_equal(y.view(np.uint16)[~is_nan], values.astype(y.dtype).view(np.uint16)[~is_nan])


@pytest.mark.exhaustive
def test_rounding_to_bf16_takes_few_ops():
    def vector_ops(out_dtype):
        kernel = tw.kernel(weights="f32", shape=(1, 64, 1), epilogue="relu", out_dtype=out_dtype)
        text = kernel.emit("mlir", stage="expand-float-truncations")
        return len(re.findall(r"arith\.(?!constant|bitcast).*vector<32x", text))

    assert 0 < vector_ops("bf16") - vector_ops("f32") <= 10
