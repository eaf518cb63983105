"""The checker on AMD's wave-level ops."""

import pytest

import tilewright as tw

from support.amd_programs import SCALES, extension, extension_cases, function
from support.ir import run_passes, upstream

LOWERING = "convert-amdgpu-to-rocdl{chipset=gfx1250}"
CASES = [case for case in extension_cases() if case[0] in ("f4E2M1FN", "f8E4M3FN")]
HALVES, FLOATS = "vector<4xf16>", "vector<4xf32>"


@pytest.mark.parametrize("case", CASES, ids=str)
def test_our_lowering_of_widening_is_the_same(case):
    text = extension(*case, "bf16")
    assert tw.check(text, run_passes(text, LOWERING), trials=8).kind == "same"


def test_mlirs_lowering_of_the_second_byte_differs():
    text = extension("f4E2M1FN", 16, 0, 1)
    (lowered,) = upstream([text], f"-pass-pipeline=builtin.module({LOWERING})")
    assert tw.check(text, lowered).kind == "differs"


def mfma(result, a, b, c):
    types = f"{HALVES}, {HALVES}, {FLOATS}"
    return f"{result} = amdgpu.mfma 16x16x16 {a} * {b} + {c} blgp = none : {types}"


def products(*lines):
    return function("\n".join(lines), FLOATS, a=HALVES, b=HALVES, c=FLOATS)


def test_adding_the_accumulator_afterwards_changes_only_rounding():
    zero = f"%z = arith.constant dense<0.0> : {FLOATS}"
    after = products(zero, mfma("%p", "%a", "%b", "%z"), f"%r = arith.addf %p, %c : {FLOATS}")
    assert tw.check(products(mfma("%r", "%a", "%b", "%c")), after).kind == "rounding"


def test_swapping_a_and_b_differs_although_no_lane_alone_could_tell():
    texts = (products(mfma("%r", *pair, "%c")) for pair in [("%a", "%b"), ("%b", "%a")])
    assert tw.check(*texts).kind == "differs"


@pytest.mark.parametrize(("index", "kind"), [(1, "same"), (2, "differs")])
def test_the_index_of_a_scale_matters(index, kind):
    def scaled(index):
        source = "vector<32xf8E5M2>"
        body = (
            f"%r = amdgpu.scaled_mfma 16x16x128 (%s[0] * %a) * (%s[{index}] * %a) + %c"
            f" : {SCALES}, {source}, {SCALES}, {source}, {FLOATS}"
        )
        return function(body, FLOATS, a=source, s=SCALES, c=FLOATS)

    assert tw.check(scaled(1), scaled(index), trials=8).kind == kind
