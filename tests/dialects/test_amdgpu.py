import pytest

from support.ir import assert_round_trips, expect_rejected, run_passes

SCALES = "vector<4xf8E8M0FNU>"


def function(op, *types):
    """`op` reads %0, %1 and so on, and ends with their types."""
    arguments = ", ".join(f"%{i}: {type}" for i, type in enumerate(types))
    return f"func.func @f({arguments}) {{\n{op} : {', '.join(types)}\nreturn\n}}"


def vectors(types):
    return [f"vector<{type}>" if "x" in type else type for type in types.split()]


def mfma(sizes, types, attributes="", blgp="none"):
    op = f"amdgpu.mfma {sizes} %0 * %1 + %2 {{{attributes}}} blgp = {blgp}"
    return function(op, *vectors(types))


def wmma(sizes, types, attributes=""):
    return function(f"amdgpu.wmma {sizes} %0 * %1 + %2 {{{attributes}}}", *vectors(types))


def scaled_mfma(sizes, types="32xf4E2M1FN 32xf8E5M2 4xf32", scale=SCALES, index=3):
    a, b, c = vectors(types)
    op = f"amdgpu.scaled_mfma {sizes} (%0[{index}] * %1) * (%2[1] * %3) + %4 {{note}}"
    return function(op, scale, a, SCALES, b, c)


def extension(source, result, size=32, scale=SCALES):
    op = (
        f"amdgpu.scaled_ext_packed_matrix {{note}} %0 scale(%1) blockSize({size})"
        " firstScaleLane(16) firstScaleByte(2)"
    )
    return function(op, f"vector<{source}>", scale).replace("\nreturn", f" -> {result}\nreturn")


def test_round_trip():
    assert_round_trips(
        mfma("16x16x16", "4xf16 4xf16 4xf32"),
        mfma("32x32x1", "f32 f32 32xf32", "blocks = 2 : i32, cbsz = 1 : i32, abid = 1 : i32"),
        mfma("16x16x8", "2xf32 2xf32 4xf32", "reducePrecision", blgp="rotate_16_right"),
        mfma("4x4x4", "f64 f64 f64", "blocks = 4 : i32, negateA, negateB, negateC"),
        mfma("16x16x32", "i64 i64 4xi32"),
        mfma("16x16x32", "8xf8E5M2FNUZ 8xf8E4M3FNUZ 4xf32"),
        mfma("32x32x64", "32xf6E2M3FN 32xf4E2M1FN 16xf32"),
        wmma("16x16x16", "16xf16 16xf16 16xf16", "subwordOffset = 1 : i32"),
        wmma("16x16x64", "32xui8 32xui8 8xi32", "unsignedA, unsignedB, clamp"),
        wmma("16x16x32", "16xi4 16xi4 8xi32"),
        wmma("16x16x128", "64xf8E5M2 64xf8E4M3FN 8xf32"),
        wmma("16x16x4", "2xf32 2xf32 8xf32"),
        scaled_mfma("16x16x128"),
        scaled_mfma("32x32x64", "32xf6E3M2FN 32xf8E4M3FN 16xf32", "f8E8M0FNU", 0),
        extension("16xf6E2M3FN", "vector<16xbf16>"),
        "func.func @f(%m: memref<4xf32, #amdgpu.address_space<fat_raw_buffer>>) {\n"
        "amdgpu.lds_barrier\nreturn\n}",
    )


REJECTED = [
    (mfma("16x16", "f32 f32 4xf32"), "three sizes"),
    (mfma("16x?x4", "f32 f32 4xf32"), "three sizes"),
    (mfma("16x16x4294967300", "f32 f32 4xf32"), "three sizes"),
    (mfma("8x16x4", "f32 f32 4xf32"), "m must be 4, 16 or 32, but is 8"),
    (mfma("16x8x4", "f32 f32 4xf32"), "n must be"),
    (mfma("16x16x3", "f32 f32 4xf32"), "k must be"),
    (mfma("16x16x4", "f32 f32 4xf32", "blocks = 3 : i32"), "blocks must be"),
    (mfma("16x16x4", "f16 f16 4xf32"), "A must be vector<4xf16> or vector<8xf16>"),
    (mfma("16x16x16", "4xf16 4xi16 4xf32"), "B must hold"),
    (mfma("16x16x16", "[4]xf16 [4]xf16 4xf32"), "fixed size"),
    (mfma("16x16x16", "4xf16 4xf16 4xf16"), "the accumulator must hold"),
    (mfma("16x16x16", "4xf16 4xbf16 4xf32"), "can be mixed"),
    (mfma("16x16x32", "8xf8E5M2 8xi8 4xf32"), "can be mixed"),
    (mfma("16x16x32", "8xf8E5M2 32xf8E5M2 4xf32"), "differ in length"),
    (mfma("16x16x16", "8xf16 8xf16 4xf32"), "holds 4 values of A, but has 8"),
    (mfma("16x16x32", "i32 i32 4xi32"), "holds 8 values of A, but has 4"),
    (mfma("16x16x4", "f32 f32 16xf32"), "holds 4 values of the accumulator"),
    (mfma("16x16x4", "f64 f64 4xf64", "cbsz = 1 : i32"), "cannot permute"),
    (mfma("16x16x4", "f64 f64 4xf64", blgp="bcast_first_16"), "cannot permute"),
    (mfma("16x16x4", "f32 f32 4xf32", "negateC"), "only an f64 product"),
    (mfma("16x16x4", "f32 f32 4xf32", "cbsz = 1 : i32, abid = 2 : i32"), "abid must be"),
    (mfma("16x16x4", "f32 f32 4xf32", "cbsz = 1 : i32, abid = -1 : i32"), "abid must be"),
    (wmma("16x32x16", "8xf16 8xf16 8xf32"), "n must be 16"),
    (wmma("16x16x16", "8xf16 16xf16 8xf32"), "differ in length"),
    (wmma("16x16x16", "8xf16 8xf16 8xi32"), "cannot accumulate"),
    (wmma("16x16x16", "8xi8 8xi8 8xf32"), "cannot accumulate"),
    (wmma("16x16x16", "8xf16 8xbf16 8xf32"), "can be mixed"),
    (wmma("16x16x16", "8xf16 8xf16 8xf32", "clamp"), "clamp is for integers"),
    (wmma("16x16x16", "8xf16 8xf16 8xf32", "subwordOffset = 2 : i32"), "must be 0 or 1"),
    (scaled_mfma("16x16x32"), "k must be 64 or 128"),
    (scaled_mfma("16x16x128", index=4), "scalesIdxA must be 0, 1, 2 or 3"),
    (scaled_mfma("16x16x128", index=-1), "scalesIdxA must be"),
    (scaled_mfma("16x16x128", scale="vector<2xf8E8M0FNU>"), "the scale of A must be"),
    (scaled_mfma("16x16x128", scale="tensor<4xf8E8M0FNU>"), "the scale of A must hold"),
    (extension("8xf16", "vector<8xf32>"), "the source must hold"),
    (extension("8xf6E2M3FN", "vector<8xf32>"), "the source must be vector<16xf6E2M3FN>"),
    (extension("8xf8E5M2", "vector<8xf64>"), "the result must hold"),
    (extension("8xf8E5M2", "vector<16xf32>"), "one length"),
    (extension("2x4xf8E5M2", "vector<2x4xf32>"), "1-D"),
    (extension("8xf8E5M2", "vector<8xf32>", size=8), "blockSize must be 16 or 32"),
    (extension("8xf8E5M2", "vector<8xf32>", scale="vector<4xi8>"), SCALES),
]


@pytest.mark.parametrize(("text", "message"), REJECTED, ids=[message for _, message in REJECTED])
def test_rejected(text, message):
    expect_rejected(text, message)


def test_products_are_pure_and_barriers_are_not():
    text = scaled_mfma("16x16x128").replace("return", "amdgpu.lds_barrier\n" * 2 + "return")
    result = run_passes(text, "cse")
    assert "scaled_mfma" not in result
    assert result.count("amdgpu.lds_barrier") == 2
