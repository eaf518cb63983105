import re

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.isa.amd import matrix_cores as amd

from support.amd_layouts import distribute
from support.amd_programs import (
    E8M0,
    F16,
    FP4,
    FP8,
    PLAIN,
    SCALED,
    SCALES,
    TYPES,
    block_scales,
    e8m0,
    expected,
    extension,
    extension_cases,
    extension_inputs,
    function,
    in_lanes,
    label,
    matrices,
    named,
    plain,
    plain_op,
    scaled,
    types_of,
)
from support.ir import upstream
from support.running import expect_fault


@pytest.mark.parametrize("record", PLAIN, ids=label)
def test_a_wave_multiplies_whole_matrices(record):
    operands = matrices(record)
    found = tw.run(plain(record), *in_lanes(record, *operands))
    assert found.dtype == record.c.element
    assert np.array_equal(found, expected(record, *operands))


@pytest.mark.parametrize("record", SCALED, ids=label)
def test_each_block_has_its_own_scale(record):
    operands = *matrices(record), *block_scales(record)
    found = tw.run(scaled(record), *in_lanes(record, *operands))
    assert np.array_equal(found, expected(record, *operands))


@pytest.mark.parametrize("indices", [(0, 3), (1, 2), (2, 0), (3, 1)])
def test_an_index_selects_one_of_four_scales(indices):
    operands, choices = matrices(FP8), [block_scales(FP8, seed) for seed in range(4)]
    parts = [in_lanes(FP8, *operands, *pair) for pair in choices]
    registers = [np.stack([each[i] for each in parts], axis=1) for i in (3, 4)]
    found = tw.run(scaled(FP8, indices, SCALES), *parts[0][:3], *registers)
    chosen = choices[indices[0]][0], choices[indices[1]][1]
    assert np.array_equal(found, expected(FP8, *operands, *chosen))


def test_scale_byte_0_is_no_zero_and_scales_cancel():
    ones = np.ones(32), np.ones(32), np.zeros(4)
    assert (tw.run(scaled(FP4), *ones, e8m0(0), e8m0(127)) == 2.0**-120).all()
    assert (tw.run(scaled(FP4), *ones, e8m0(0), e8m0(254)) == 128).all()
    assert (tw.run(scaled(FP4), *ones, e8m0(254), e8m0(254)) == np.inf).all()


def test_a_scalar_scale_has_zeros_in_its_other_bytes():
    ones = np.ones(32), np.ones(32), np.zeros(4)
    assert (tw.run(scaled(FP4, (2, 0)), *ones, e8m0(130), e8m0(254)) == 128).all()


def test_a_nan_scale_reaches_its_row_or_column_even_through_zeros():
    (a, b, c), (scale_a, scale_b) = matrices(FP8), block_scales(FP8)
    scale_a[3, 1] = scale_b[2, 5] = np.nan
    found = tw.run(scaled(FP8), *in_lanes(FP8, np.zeros_like(a), b, c, scale_a, scale_b))
    row, column = np.indices((16, 16))
    assert np.array_equal(np.isnan(found), distribute(FP8, "c", (row == 3) | (column == 5)))


def test_an_i64_holds_eight_bytes_and_the_sum_wraps():
    record = named("v_mfma_i32_16x16x32_i8", "i8")
    a, b, c = matrices(record)
    c[:] = 2**31 - 1
    total = (a.astype(np.int64) @ b + c).astype(np.int32)
    assert total.min() < 0
    *sources, c = in_lanes(record, a, b, c)
    text = plain(record, ["i64", "i64", "vector<4xi32>"])
    found = tw.run(text, *(each.view(np.int64)[:, 0] for each in sources), c)
    assert np.array_equal(found, distribute(record, "c", total))


def test_vectors_of_two_dimensions_are_read_in_order():
    operands = matrices(F16)
    text = plain(F16, ["vector<2x2xf16>", "vector<2x2xf16>", "vector<2x2xf32>"])
    found = tw.run(text, *(each.reshape(64, 2, 2) for each in in_lanes(F16, *operands)))
    assert np.array_equal(found, expected(F16, *operands).reshape(64, 2, 2))


def test_each_wave_of_a_workgroup_has_its_own_matrices():
    halves, floats = "memref<128xvector<4xf16>>", "memref<128xvector<4xf32>>"
    text = f"""
    func.func @main(%A: {halves}, %B: {halves}, %C: {floats}) {{
      %1 = arith.constant 1 : index
      %n = arith.constant 128 : index
      gpu.launch blocks(%bx, %by, %bz) in (%gx = %1, %gy = %1, %gz = %1)
                 threads(%x, %y, %z) in (%sx = %n, %sy = %1, %sz = %1) {{
        %a = memref.load %A[%x] : {halves}
        %b = memref.load %B[%x] : {halves}
        %c = memref.load %C[%x] : {floats}
        amdgpu.lds_barrier
        {plain_op(F16)}
        memref.store %r, %C[%x] : {floats}
        gpu.terminator
      }}
      return
    }}"""
    waves = matrices(F16, 1), matrices(F16, 2)
    a, b, c = map(np.concatenate, zip(*(in_lanes(F16, *each) for each in waves), strict=True))
    tw.run(text, a, b, c)
    assert np.array_equal(c, np.concatenate([expected(F16, *each) for each in waves]))


def test_only_the_selected_scale_must_be_defined():
    before = f"""
      %p = ub.poison : {SCALES}
      %e = vector.extract %s[0] : {E8M0} from {SCALES}
      %one = vector.insert %e, %p[1] : {E8M0} into {SCALES}"""
    inputs = np.ones(32), np.ones(32), np.zeros(4), np.ones(4), np.ones(4)
    assert (tw.run(scaled(FP4, (1, 0), SCALES, before, "%one"), *inputs) == 128).all()
    expect_fault(scaled(FP4, (0, 0), SCALES, before, "%one"), "ub.poison", *inputs)


def test_an_undefined_element_spoils_just_its_row():
    text = f"""
    func.func @main(%given: vector<4xf16>, %bad: i1, %keep: vector<4xi1>) -> vector<4xf32> {{
      %p = ub.poison : vector<4xf16>
      %a = arith.select %bad, %p, %given : vector<4xf16>
      %b = arith.constant dense<1.0> : vector<4xf16>
      %c = arith.constant dense<0.0> : vector<4xf32>
      {plain_op(F16)}
      %kept = arith.select %keep, %r, %c : vector<4xi1>, vector<4xf32>
      return %kept : vector<4xf32>
    }}"""
    in_row = distribute(F16, "c", np.indices((16, 16))[0] == 5)
    inputs = np.ones(4), np.arange(64) == 21
    assert np.array_equal(tw.run(text, *inputs, ~in_row), 16 * ~in_row)
    expect_fault(text, "ub.poison", *inputs, in_row)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attributes": "{cbsz = 1 : i32}"}, "with this cbsz"),
        ({"attributes": "{reducePrecision}"}, "with this reducePrecision"),
        ({"blgp": "rotate_16_right"}, "with this blgp"),
        ({"types": ["i32", "i32", "vector<4xi32>"]}, "no instruction is recorded for amdgpu.mfma"),
    ],
)
def test_a_form_without_evidence_is_refused(options, message):
    source = 0 if "types" in options else np.zeros(4)
    expect_fault(plain(F16, **options), message, source, source, [0] * 4)


def test_several_blocks_are_refused():
    body = "%r = amdgpu.mfma 4x4x1 %a * %a + %c {blocks = 16 : i32} blgp = none : f32, f32, "
    text = function(body + "vector<4xf32>", "vector<4xf32>", a="f32", c="vector<4xf32>")
    expect_fault(text, "with this blocks", 1.0, np.zeros(4))


def test_waves_have_one_size():
    wmma = "%w = amdgpu.wmma 16x16x32 %h * %h + %f : vector<16xf16>, vector<16xf16>, vector<8xf32>"
    a, b, c = types_of(F16)
    arguments = {"a": a, "b": b, "c": c, "h": "vector<16xf16>", "f": "vector<8xf32>"}
    text = function(f"{wmma}\n{plain_op(F16)}", c, **arguments)
    expect_fault(text, "needs waves of 32 lanes", *map(np.zeros, (4, 4, 4, 16, 8)))


@pytest.mark.parametrize(("source", "block", "lane", "byte"), list(extension_cases()))
def test_widening_takes_the_scale_that_the_description_names(source, block, lane, byte):
    values, scales = extension_inputs(source)
    if source.startswith("f8"):
        upper = byte if block == 32 else {0: 2, 2: 3}[byte]
    else:
        upper = byte + (1 if block == 32 else 2)
    rows = scales[lane : lane + 16].astype(np.float64)
    product = values.astype(np.float64) * np.concatenate([rows[:, byte], rows[:, upper]])[:, None]
    found = tw.run(extension(source, block, lane, byte), values, scales)
    assert np.array_equal(found, product, equal_nan=True)


@pytest.mark.parametrize(
    ("result", "code", "wanted"),
    [
        ("f16", 127 + 14, [2**13, 2**14, 1.5 * 2**14, 2**15, 3 * 2**14, np.inf, np.inf, -np.inf]),
        ("f16", 127 - 24, np.array([0, 1, 2, 2, 3, 4, 6, -6]) * 2.0**-24),
        ("bf16", 0, np.array([0.5, 1, 1.5, 2, 3, 4, 6, -6]) * 2.0**-127),
        ("f32", 255, [np.nan] * 8),
    ],
)
def test_widening_rounds_once(result, code, wanted):
    values = np.array([0.5, 1, 1.5, 2, 3, 4, 6, -6], ml_dtypes.float4_e2m1fn)
    found = tw.run(extension("f4E2M1FN", 32, 0, 0, result), values, e8m0([code] * 4))
    assert found.dtype == TYPES[result]
    assert np.array_equal(found.astype(np.float64), np.tile(wanted, (32, 1)), equal_nan=True)


@pytest.mark.parametrize("chip", ["gfx942", "gfx950", "gfx1250"])
def test_mlir_picks_the_instruction_that_we_run(chip):
    records = [record for record in amd.INSTRUCTIONS if chip in record.chips]
    texts = [scaled(record) if record.block else plain(record) for record in records]
    lowered = upstream(texts, f"-convert-amdgpu-to-rocdl=chipset={chip}")
    for record, text in zip(records, lowered, strict=True):
        # LLVM has one intrinsic with and without scales, and other separators.
        ours, theirs = (re.sub(r"scale|1k|[._]", "", each) for each in (record.name[2:], text))
        assert f"rocdl{ours} " in theirs
