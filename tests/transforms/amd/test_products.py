"""`-convert-amdgpu-to-rocdl` on matrix ops: against mlir-opt's text, and by meaning."""

import re
from itertools import cycle, product

import numpy as np
import pytest

import tilewright as tw
from tilewright.dialects import rocdl
from tilewright.isa.amd import matrix_cores as amd

from support.amd_programs import (
    E8M0,
    F16,
    FP4,
    SCALES,
    block_scales,
    e8m0,
    expected,
    function,
    in_lanes,
    label,
    matrices,
    plain,
    scaled,
    types_of,
)
from support.ir import assert_round_trips, expect_rejected, run_passes, upstream
from support.running import expect_fault

FP8 = ["f8E4M3FN", "f8E5M2"]


def lowering(chip):
    return f"convert-amdgpu-to-rocdl{{chipset={chip}}}"


def by_mlir(texts, chip):
    return upstream(texts, f"-convert-amdgpu-to-rocdl=chipset={chip}")


def assert_equals_mlir_opt(texts, chip):
    ours = upstream([run_passes(text, lowering(chip)) for text in texts])
    for our, their in zip(ours, by_mlir(texts, chip), strict=True):
        assert "amdgpu." not in our
        assert our == their
    return ours


@pytest.mark.parametrize("chip", ["gfx942", "gfx950", "gfx1250"])
def test_every_recorded_instruction_equals_mlir_opts(chip):
    choices = cycle(product(product(range(4), repeat=2), (E8M0, SCALES)))
    records = [record for record in amd.INSTRUCTIONS if chip in record.chips]
    assert_equals_mlir_opt(
        [scaled(r, *next(choices)) if r.block else plain(r) for r in records], chip
    )


def product_of(name, shape, a, b, c, attributes="", tail=""):
    body = f"%r = amdgpu.{name} {shape} %a * %b + %c {{{attributes}}} {tail} : {a}, {b}, {c}"
    return function(body, c, a=a, b=b, c=c)


def held(count, element):
    return element if count == 1 else f"vector<{count}x{element}>"


def mfma(size, k, blocks, source, total, attributes="", blgp="none"):
    a, c = held(blocks * size * k // 64, source), held(blocks * size * size // 64, total)
    attributes = f"blocks = {blocks} : i32" + (attributes and f", {attributes}")
    return product_of("mfma", f"{size}x{size}x{k}", a, a, c, attributes, f"blgp = {blgp}")


def wmma(k, count, a, b, results, c, attributes=""):
    types = held(count, a), held(count, b), held(results, c)
    return product_of("wmma", f"16x16x{k}", *types, attributes)


def other_forms():
    """For each chip, the forms that no record describes."""
    sources = [("f32", 1), ("f16", 4), ("bf16", 2), ("bf16", 4), ("i8", 4)]
    shapes = [(32, 1, 2), (16, 1, 4), (4, 1, 16), (32, 2, 1), (16, 4, 1)]
    yield (
        "gfx942",
        [
            *(
                mfma(size, depth * count, blocks, source, "i32" if source == "i8" else "f32")
                for (source, count), (size, depth, blocks) in product(sources, shapes)
            ),
            mfma(4, 1, 16, "f32", "f32", "cbsz = 2 : i32, abid = 3 : i32", "bcast_third_16"),
            mfma(16, 4, 1, "f64", "f64", "negateA, negateC"),
            mfma(4, 4, 4, "f64", "f64", "negateB"),
            mfma(16, 8, 1, "f32", "f32", "reducePrecision"),
            mfma(32, 4, 1, "f32", "f32", "reducePrecision"),
        ],
    )
    yield (
        "gfx1100",
        [
            *(wmma(16, 16, half, half, 8, "f32") for half in ("f16", "bf16")),
            *(
                wmma(16, 16, half, half, 16, half, "subwordOffset = 1 : i32")
                for half in ("f16", "bf16")
            ),
            *(wmma(16, 16, small, small, 8, "i32", "unsignedB, clamp") for small in ("i8", "i4")),
        ],
    )
    yield (
        "gfx1200",
        [
            *(wmma(16, count, a, b, count, "f32") for a, b, count in product(FP8, FP8, (4, 8))),
            wmma(16, 4, "i4", "i4", 4, "i32"),
            wmma(32, 16, "i4", "i4", 8, "i32"),
        ],
    )
    yield (
        "gfx1250",
        [
            wmma(4, 2, "f32", "f32", 8, "f32"),
            wmma(64, 32, "i8", "i8", 8, "i32", "unsignedA"),
            *(
                wmma(k, k // 2, a, b, 8, c)
                for k, a, b, c in product((64, 128), FP8, FP8, ("f16", "f32"))
            ),
        ],
    )


OTHER_FORMS = dict(other_forms())


@pytest.mark.parametrize(("chip", "texts"), OTHER_FORMS.items(), ids=OTHER_FORMS)
def test_the_other_forms_equal_mlir_opts(chip, texts):
    lowered = assert_equals_mlir_opt(texts, chip)
    assert_round_trips(lowered[0], lowered[-1])


def test_mlir_knows_every_op_of_ours():
    ops = [
        f'"{op.name}"({", ".join(["%v"] * 3 + ["%i"] * (op.OPERANDS - 3))})'
        f" : ({', '.join(['i32'] * op.OPERANDS)}) -> i32"
        for op in rocdl.MFMA
    ]
    assert_round_trips(
        function("\n".join([*ops, "%r = arith.addi %v, %i : i32"]), "i32", v="i32", i="i32")
    )


@pytest.mark.parametrize("record", amd.INSTRUCTIONS, ids=label)
def test_the_lowered_instruction_multiplies_whole_matrices(record):
    operands = [*matrices(record), *(block_scales(record) if record.block else ())]
    text = run_passes((scaled if record.block else plain)(record), lowering(record.chips[0]))
    assert np.array_equal(tw.run(text, *in_lanes(record, *operands)), expected(record, *operands))


def test_the_checker_sees_which_byte_a_lowered_instruction_selects():
    text = scaled(FP4, (1, 3), SCALES)
    assert tw.check(text, run_passes(text, lowering("gfx950")), trials=4).kind == "same"
    other = run_passes(scaled(FP4, (1, 2), SCALES), lowering("gfx950"))
    assert tw.check(text, other, trials=4).kind == "differs"


def with_zero_scales(scale, indices):
    """The result is f32, so 2^-127 twice shows only as a sum that stays at C."""
    a, b, c = types_of(FP4)
    zero = "dense<5.877470e-39>" if scale == SCALES else "0x00"
    body = (
        f"%s = arith.constant {zero} : {scale}\n%r = amdgpu.scaled_mfma 16x16x128"
        f" (%s[{indices[0]}] * %a) * (%s[{indices[1]}] * %b) + %c : {scale}, {a}, {scale}, {b}, {c}"
    )
    return function(body, c, a=a, b=b, c=c)


@pytest.mark.parametrize(
    ("scale", "indices"), [(E8M0, (0, 0)), *((SCALES, (i, 0)) for i in range(4))]
)
def test_scale_byte_0_is_not_one_even_when_both_scales_are_constants(scale, indices):
    text, operands = with_zero_scales(scale, indices), matrices(FP4)
    zeros = [e8m0(np.zeros(shape)) for shape in ((16, 4), (4, 16))]
    wanted, arguments = expected(FP4, *operands, *zeros), in_lanes(FP4, *operands)
    assert np.array_equal(tw.run(text, *arguments), wanted)
    assert np.array_equal(tw.run(run_passes(text, lowering("gfx950")), *arguments), wanted)
    (theirs,) = by_mlir([text], "gfx950")
    assert np.array_equal(tw.run(theirs, *arguments), expected(FP4, *operands))  # not scaled at all


def test_bytes_may_come_packed_in_an_integer():
    record = next(r for r in amd.MFMA if r.name == "v_mfma_i32_16x16x32_i8")
    text = plain(record, ["i64", "i64", "vector<4xi32>"])
    assert tw.check(text, run_passes(text, lowering("gfx942")), trials=4).kind == "same"


@pytest.mark.parametrize(("element", "signs"), [("ui8", []), ("si8", ["signA", "signB"])])
def test_a_type_that_states_its_sign_decides_it(element, signs):
    text = wmma(64, 32, element, element, 8, "i32", "unsignedA")
    (lowered,) = upstream([run_passes(text, lowering("gfx1250"))])
    assert re.findall(r"(sign.) = true", lowered) == signs


@pytest.mark.parametrize(
    ("chip", "text", "message"),
    [
        ("gfx942", scaled(FP4), "it came with gfx950"),
        ("gfx1250", plain(F16), "no intrinsic on gfx1250 for 16x16x16"),
        ("gfx950", plain(amd.WMMA[0]), "no intrinsic on gfx950"),
        ("gfx950", mfma(16, 32, 1, "f8E4M3FNUZ", "f32"), "no intrinsic on gfx950"),
        ("gfx942", mfma(16, 32, 1, "f8E4M3FN", "f32"), "no intrinsic on gfx942"),
        ("gfx950", mfma(16, 128, 1, "f4E2M1FN", "f32", "cbsz = 1 : i32"), "hold the element types"),
        ("gfx90a", mfma(16, 4, 1, "f64", "f64", "negateA"), "cannot negate"),
        ("gfx950", scaled(FP4).replace("<4xf32", "<16xf32"), "needs 4 results"),
        ("gfx950", scaled(FP4).replace("16x16x", "16x32x"), "no intrinsic on gfx950 for 16x32x128"),
        ("gfx942", plain(F16).replace("<4xf16", "<2x2xf16"), "only for 1-D vectors"),
        ("gfx1250", wmma(32, 8, "f16", "f16", 8, "f32"), "needs 16 values of A and 8 of C"),
        (
            "gfx1200",
            wmma(16, 8, "f16", "f16", 8, "f16", "subwordOffset = 1 : i32"),
            "subwordOffset",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_what_the_chip_cannot_do_is_an_error_at_the_op(chip, text, message):
    assert "amdgpu." in str(expect_rejected(text, message, lowering(chip))).splitlines()[1]


def test_the_interpreter_refuses_fields_and_bits_whose_meaning_it_lacks():
    text = run_passes(plain(F16, blgp="bcast_first_32"), lowering("gfx942"))
    expect_fault(text, "no meaning for 1", *in_lanes(F16, *matrices(F16)))
    body = """%z = arith.constant 0 : i32
      %r = rocdl.mfma.f32.16x16x32.fp8.fp8 %a, %a, %c, %z, %z, %z
        : (i64, i64, vector<4xf32>, i32, i32, i32) -> vector<4xf32>"""
    text = function(body, "vector<4xf32>", a="i64", c="vector<4xf32>")
    expect_fault(text, "depends on the chip", 0, np.zeros(4))
