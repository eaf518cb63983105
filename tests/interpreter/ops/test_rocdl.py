from itertools import cycle

import numpy as np
import pytest

import tilewright as tw

from support.amd_programs import extension, extension_cases, extension_inputs, function
from support.ir import run_passes, upstream
from support.running import expect_fault

LOWERING = "convert-amdgpu-to-rocdl{chipset=gfx1250}"
CASES = [(*case, wide) for case, wide in zip(extension_cases(), cycle(["f32", "bf16", "f16"]))]


def keeps_meaning(case, lowered):
    assert "rocdl.cvt.scale" in lowered
    assert "amdgpu" not in lowered
    results = (tw.run(text, *extension_inputs(case[0])) for text in (extension(*case), lowered))
    return np.array_equal(*(each.astype(np.float64) for each in results), equal_nan=True)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_our_lowering_keeps_the_meaning(case):
    assert keeps_meaning(case, run_passes(extension(*case), LOWERING))


def test_mlirs_lowering_differs_just_where_it_ignores_the_byte():
    lowered = upstream(
        [extension(*case) for case in CASES], f"-pass-pipeline=builtin.module({LOWERING})"
    )
    wrong = [c for c, text in zip(CASES, lowered, strict=True) if not keeps_meaning(c, text)]
    assert len(wrong) == 6
    assert wrong == [case for case in CASES if (case[1], case[3]) == (16, 1)]


def conversion(name, registers, count, code=0):
    wide = f"vector<{count}xf32>"
    body = f"%r = rocdl.cvt.scale.pk{count}.f32.{name} %v, %s[{code}] : {wide}"
    return function(body, wide, v=registers, s="i32")


def test_the_first_element_and_byte_have_the_lowest_bits():
    found = tw.run(conversion("fp4", "i32", 8), 0xF6543210, 0x0000817F)
    assert found[0].tolist() == [0, 0.5, 1, 1.5, 2, 3, 4, -6]
    assert np.array_equal(found[16], 4 * found[0])


def test_fp6_crosses_from_one_register_to_the_next():
    bits = sum(code << 6 * code for code in range(16))
    registers = [bits >> 32 * i & 0xFFFFFFFF for i in range(3)]
    found = tw.run(conversion("fp6", "vector<3xi32>", 16), registers, 127)
    assert found[0].tolist() == [code / 8 for code in range(16)]


@pytest.mark.parametrize(
    ("name", "registers", "source", "code"),
    [("fp4", "i32", 0, 8), ("fp4", "i32", 0, -1), ("fp8", "vector<2xi32>", [0, 0], 3)],
)
def test_a_reserved_selector_is_refused(name, registers, source, code):
    message = f"scaleSel {code} has no known meaning"
    expect_fault(conversion(name, registers, 8, code), message, source, 0)
