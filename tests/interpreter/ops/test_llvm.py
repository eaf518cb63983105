"""The `llvm` ops, and the casts that lowerings leave around them."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

from support.elements import applied, numbers, value
from support.running import expect_fault

CAST = "builtin.unrealized_conversion_cast"


def program(source, result, body):
    return f"func.func @main(%a: {source}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"


@pytest.mark.parametrize(
    ("source", "given", "result", "expected"),
    [
        ("vector<4xi8>", [1, 2, 3, 4], "i32", 0x04030201),
        ("f32", -2, "vector<2xi16>", [0, -0x4000]),
        ("vector<4xi6>", [1, 0, 63, 0], "vector<3xi8>", [1, -16, 3]),
        ("vector<8xi1>", [1, 1, 0, 0, 0, 0, 0, 0], "i8", 3),
    ],
)
def test_bitcast(source, given, result, expected):
    text = program(source, result, f"%r = llvm.bitcast %a : {source} to {result}")
    assert tw.run(text, given).tolist() == expected


@pytest.mark.parametrize(
    ("result", "op", "expected"),
    [
        ("i64", "llvm.mlir.constant(-2 : i8) : i64", -2),
        ("i16", "llvm.mlir.constant(1.0 : f16) : i16", 0x3C00),
        ("vector<2xf32>", "llvm.mlir.constant(dense<[1.5, 2.0]> : tensor<2xf32>) : vector<2xf32>",
         [1.5, 2]),
        ("i32", "llvm.zext %a : i8 to i32", 255),
    ],
)  # fmt: skip
def test_values(result, op, expected):
    assert tw.run(program("i8", result, f"%r = {op}"), -1).tolist() == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%r = llvm.zext nneg %a : i8 to i32", "nneg"),
        ("%u = llvm.mlir.undef : vector<4xi8>\n%r = llvm.bitcast %u : vector<4xi8> to i32",
         "undef"),
        ('%r = llvm.call_intrinsic "llvm.foo"() : () -> i32',
         "no meaning for the intrinsic llvm.foo"),
        (f"%r = {CAST} %a : i8 to i32", "no meaning for a cast from (i8) to (i32)"),
    ],
)  # fmt: skip
def test_faults(body, message):
    expect_fault(program("i8", "i32", body), message, -1)


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("x86.avx2.pshuf.b", 32, [4, 2, 0, 16] * 4 + [20, 18, 0, 32] * 4),
        ("aarch64.neon.tbl1", 16, [4, 0, 0, 16] * 4),
    ],
)
def test_byte_shuffles(name, size, expected):
    table, indices = value("i8", range(1, size + 1)), value("i8", [3, 17, 128, 15] * (size // 4))
    op = f'llvm.call_intrinsic "llvm.{name}"(%a, %b) : ({{0}}, {{1}}) -> {{r}}'
    assert numbers(applied(op, "i8", table, indices)) == expected


@pytest.mark.parametrize(
    ("source", "given", "result", "expected"),
    [
        ("index", -5, "i64", -5),
        ("vector<2xf4E2M1FN>", [0.5, -6], "vector<2xi4>", [1, -1]),
        ("memref<1xf8E5M2>", np.ones(1, ml_dtypes.float8_e5m2), "memref<?xi8>", [0x3C]),
    ],
)
def test_an_unrealized_cast_keeps_the_bits(source, given, result, expected):
    text = program(source, result, f"%r = {CAST} %a : {source} to {result}")
    assert tw.run(text, given).tolist() == expected


def test_an_unrealized_cast_undoes_another():
    there, back = "i8 to !llvm.ptr", "!llvm.ptr to i8"
    body = f"%p = {CAST} %a : {there}\n%q = {CAST} %p : {back}\n%s = {CAST} %q : {there}\n"
    assert (
        tw.run(program("i8", "i8", f"{body}%r = {CAST} %s : {back}".replace("llvm.", "test.")), 5)
        == 5
    )
