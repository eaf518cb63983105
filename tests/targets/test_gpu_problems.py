"""Epilogues and groups in the GPU loop nest, emulated. A race or a bank conflict fails a test."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import BF16, F32, I8
from tilewright.formats.weights import panels_of
from tilewright.runtime.epilogues import Epilogue, Operand
from tilewright.runtime.signature import Linear
from tilewright.targets.catalog import find_target
from tilewright.targets.convention import Call

from support.gpu_kernels import check_epilogue, check_groups, recorded_launches

pytestmark = pytest.mark.filterwarnings("error")

launches = pytest.fixture(recorded_launches, name="launches")


@pytest.mark.first_tier("sm_80-i8-*-relu-i32", "gfx942-*")
@pytest.mark.parametrize(
    ("target", "weights", "activations", "m", "epilogue", "out_dtype"),
    [
        ("sm_80", "i8", "i8", 3, "relu", "i32"),
        ("sm_80", "u8", "u8", 3, "silu", "f16"),
        ("sm_80", "f16", "f16", 17, None, "f16"),
        ("sm_90", "fp8_e4m3", "fp8_e4m3", 3, "gelu", "f32"),
        ("sm_90a", "bf16", "bf16", 17, "gelu_tanh", "bf16"),
        ("sm_90a", "mxfp4", "bf16", 130, "silu", "bf16"),
        ("sm_90a", "int4_g128", "bf16", 17, "gelu", "f16"),
        ("sm_120a", "nvfp4", "nvfp4", 3, "relu", "bf16"),
        ("gfx942", "bf16", "bf16", 3, "silu", "bf16"),
        ("gfx950", "mxfp4", "mxfp4", 3, "gelu", "f16"),
        ("gfx1250", "mxfp4", "bf16", 3, "gelu_tanh", "f32"),
    ],
)
def test_epilogues_match_float64(target, weights, activations, m, epilogue, out_dtype):
    for n in 36, 7:  # stored four at a time, and one by one
        check_epilogue(target, weights, activations, (m, n, 48), epilogue, out_dtype)


_WITH_OPERANDS = """
func.func @f(%sum: f32, %residual: bf16, %mask: i8, %row: f32, %column: f32, %all: f32) -> f32 {
  %0 = arith.extf %residual : bf16 to f32
  %1 = arith.sitofp %mask : i8 to f32
  %2 = arith.mulf %sum, %row : f32
  %3 = arith.addf %2, %0 : f32
  %4 = arith.mulf %3, %column : f32
  %5 = arith.mulf %4, %1 : f32
  %6 = arith.subf %5, %all : f32
  return %6 : f32
}"""


@pytest.mark.first_tier("sm_80-*")
@pytest.mark.parametrize(("target", "m"), [("sm_80", 3), ("sm_90a", 130), ("gfx950", 35)])
def test_an_epilogue_reads_operands_along_any_axes(target, m):
    kinds = {"residual": (BF16, "mn"), "mask": (I8, "mn"), "by_row": (F32, "m")}
    kinds |= {"by_column": (F32, "n"), "constant": (F32, "")}
    operands = tuple(Operand(name, *kind) for name, kind in kinds.items())
    epilogue = Epilogue(F32, function=_WITH_OPERANDS, operands=operands)
    spec = Linear(FORMATS["f16"], FORMATS["f16"], epilogue=epilogue)
    tw.Kernel(spec, find_target(target)).emit("asm")
    for n in 36, 7:  # small integers, so that every step is exact
        shapes = (m, 16), (n, 16), (m, n), (m, n), (m, 1), (n,), (1,)
        x, w, *extra = (np.random.default_rng(i).integers(-5, 6, s) for i, s in enumerate(shapes))
        given = {o.name: array.astype(o.dtype) for o, array in zip(operands, extra, strict=True)}
        y, weights = np.empty((m, n), F32), panels_of(tw.quantize(w.astype(F32), "f16"))
        find_target(target).emulate(Call(spec, x.astype(F32), weights, None, y, operands=given))
        residual, mask, by_row, by_column, constant = extra
        expected = (x @ w.T * by_row + residual) * by_column * mask - constant
        np.testing.assert_array_equal(y, expected)


GROUPED = [
    ("sm_80", "mxfp4", "bf16"),
    ("sm_80", "i8", "i8"),
    ("sm_90", "fp8_e4m3", "fp8_e5m2"),
    ("sm_90a", "f16", "f16"),
    ("sm_120a", "nvfp4", "nvfp4"),
    ("gfx942", "bf16", "bf16"),
    ("gfx950", "mxfp4", "mxfp8_e4m3"),
    ("gfx1250", "mxfp6_e2m3", "bf16"),
]


@pytest.mark.first_tier("sm_120a-*", "gfx942-*")
@pytest.mark.parametrize(("target", "weights", "activations"), GROUPED)
def test_groups_of_any_size_take_one_launch(launches, target, weights, activations):
    check_groups(target, weights, activations, (0, 3, 18, 0, 1, 0), 7, 35)
    assert len(launches) == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("target", "weights", "activations", "sizes", "entry", "blocks"),
    [
        ("sm_80", "bf16", "bf16", (1,) * 9 + (17,), "linear_m16", 11 * 2),  # more than a band
        ("sm_90a", "mxfp4", "bf16", (65, 0, 2), "linear_tma_m128", 3),
        ("sm_120a", "mxfp4", "mxfp4", (3, 62), "linear_m256", 3),  # the second starts in row 0
        ("sm_90", "u8", "u8", (0, 257), "linear", 3),
        ("gfx950", "mxfp4", "mxfp4", (21, 60), "linear", 2),
    ],
)
def test_the_sizes_choose_the_schedule_and_no_block_is_idle(
    launches, target, weights, activations, sizes, entry, blocks
):
    check_groups(target, weights, activations, sizes, 36, 64)
    assert [(each.entry, each.grid) for each in launches] == [(entry, (blocks, 1, 1))]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("target", "weights"), [("sm_80", "mxfp4"), ("gfx942", "bf16")])
def test_groups_take_an_epilogue_and_a_k_of_zero(target, weights):
    check_groups(target, weights, "bf16", (2, 0, 3), 8, 64, epilogue="silu", out_dtype="bf16")
    check_groups(target, weights, "bf16", (2, 0, 3), 5, 0)
