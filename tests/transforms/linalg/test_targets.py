"""Ops other than contractions, through each target's whole pipeline."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw

BLOCK = Path(__file__).with_name("block.mlir").read_text()


def block_case(tokens):
    random = np.random.default_rng(0)
    ids, table = random.integers(0, 9, (1, tokens)), random.normal(size=(9, 40))
    arrays = ids, table.astype(ml_dtypes.bfloat16), random.normal(size=40).astype(np.float32)
    x = arrays[1].astype(np.float64)[ids]
    x = x / np.sqrt((x**2).mean(-1, keepdims=True)) * arrays[2]
    z = x + np.concatenate([-x[..., 20:], x[..., :20]], -1)
    return arrays, z - np.log(np.exp(z).sum(-1, keepdims=True))


def test_a_transformers_steps_match_float64_on_any_number_of_threads():
    program = tw.compile(BLOCK)
    for tokens in (0, 1, 3000):
        arrays, exact = block_case(tokens)
        found = program(*arrays, threads=1)
        assert_allclose(found, exact, atol=1e-5)
        assert_array_equal(program(*arrays, threads=3), found)


@pytest.mark.first_tier("sm_80")
@pytest.mark.parametrize("target", ["sm_80", "gfx942", "sme"])
def test_they_run_on_other_targets(target):
    program, (arrays, exact) = tw.compile(BLOCK, target=target), block_case(3)
    assert_allclose(program(*arrays, emulate=True), exact, atol=1e-5)
    assert {"sm_80": "trap", "gfx942": "s_trap", "sme": "abort"}[target] in program.emit("asm")


def test_the_steps_of_a_norm_share_loops_and_call_no_library():
    lowered = tw.compile(BLOCK).emit("mlir", stage="lower-linalg")
    assert lowered.count("scf.parallel") == 4  # two of them for the halves
    assert not any(name in lowered for name in ("math.exp", "math.log", "math.pow", "call @"))


@pytest.mark.parametrize("exponent", [-8, -1, 2, 3, 1.5])
def test_whole_powers_are_within_an_ulp(exponent):
    type = "tensor<?xf32>"
    text = f"""func.func @f(%x: {type}) -> {type} {{
      %n = arith.constant {float(exponent)} : f32
      %r = linalg.map ins(%x : {type}) outs(%x : {type}) (%a: f32, %out: f32) {{
        %y = math.powf %a, %n : f32
        linalg.yield %y : f32
      }}
      return %r : {type}
    }}"""
    x = np.float32([0, 1e-45, 1e-5, 0.3, 1, 1.7, 3e4, 3e38, np.inf, np.nan])
    x, program = np.concatenate([x, -x]), tw.compile(text)
    found, expected = program(x), tw.run(text, x, entry="f")
    assert_allclose(found, expected, rtol=2**-23)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(found)].all()
    assert ("powf" in program.emit("llvm")) == (exponent == 1.5)


def test_a_loop_around_launches_may_use_elements_and_constants():
    type = "tensor<4xf32>"
    text = f"""func.func @f(%x: {type}) -> {type} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %table = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : {type}
      %first = tensor.extract %x[%c0] : {type}
      %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %x) -> {type} {{
        %element = tensor.extract %t[%i] : {type}
        %product = arith.mulf %element, %first : f32
        %all = tensor.splat %product : {type}
        %sum = arith.addf %all, %table : {type}
        scf.yield %sum : {type}
      }}
      return %r : {type}
    }}"""
    x = np.float32([2, 3, 5, 7])
    assert_array_equal(
        tw.compile(text, target="sm_80")(x, emulate=True), tw.run(text, x, entry="f")
    )


def test_arguments_that_overlap_are_taken_in_order():
    type = "memref<?xi32>"
    program = tw.compile(f"""func.func @f(%a: {type}, %b: {type}) {{
      linalg.add ins(%a, %b : {type}, {type}) outs(%b : {type})
      return
    }}""")
    numbers = np.ones(100, np.int32)
    program(numbers[:-1], numbers[1:])
    assert_array_equal(numbers, np.arange(1, 101))
