"""Generic forms that are valid, but go beyond our definition of an op, are carried along."""

import pytest

import tilewright as tw
from tilewright.ir.diagnostics import LocatedError
from tilewright.ir.parsing import parse

from support.checking import ADD, SUBTRACT, function
from support.ir import run_passes, upstream


def matmul(a, c, options=""):
    operands = f"ins(%a, %a : {a}, {a}) outs(%c : {c})"
    if c.startswith("tensor"):
        return function(f"(%a: {a}, %c: {c}) -> {c}", f"%r = linalg.matmul {operands} -> {c}")
    return function(f"(%a: {a}, %c: {c})", f"linalg.matmul {options} {operands}")


MAPS = ", ".join(f"affine_map<(m, n, k) -> {each}>" for each in ("(k, m)", "(k, n)", "(m, n)"))
BEYOND = {
    "tensors": matmul("tensor<2x2xf32>", "tensor<2x2xf32>"),
    "narrowing": matmul("memref<2x2xf32>", "memref<2x2xf16>"),
    "unsigned": matmul(
        "memref<2x2xi8>", "memref<2x2xi32>", "{cast = #linalg.type_fn<cast_unsigned>}"
    ),
    "transposed": matmul("memref<2x2xf32>", "memref<2x2xf32>", f"indexing_maps = [{MAPS}]"),
    "body": "llvm.func @f(%a: i32) -> i32 { llvm.return %a : i32 }",
    "linkage": "llvm.func extern_weak fastcc @f(i32 {llvm.noundef})",
    "aggregates": "llvm.func @f(!llvm.array<4 x i32>) -> !llvm.struct<(ptr, i32)>",
    "pointers": function(
        "(%p: !llvm.ptr, %a: !llvm.array<2 x i32>)",
        'llvm.inline_asm "", "r,r" %p, %a : (!llvm.ptr, !llvm.array<2 x i32>) -> ()',
    ),
    "reduction": function("(%a: i32) -> i32", "%r = nvvm.barrier #nvvm.reduction<and> %a -> i32"),
}


@pytest.fixture(scope="module")
def generic():
    return dict(zip(BEYOND, upstream(BEYOND.values(), "-mlir-print-op-generic"), strict=True))


@pytest.mark.parametrize("name", BEYOND)
def test_it_comes_out_as_it_went_in(generic, name):
    ours, theirs = upstream([run_passes(generic[name], "canonicalize"), BEYOND[name]])
    assert ours == theirs


@pytest.mark.parametrize("name", BEYOND)
def test_it_is_refused_where_unregistered_ops_are(generic, name):
    with pytest.raises(LocatedError):
        parse(generic[name])


def test_the_other_functions_are_still_checked(generic):
    verdict = str(tw.check(*(generic["tensors"] + text for text in (ADD, SUBTRACT))))
    assert "no meaning for linalg.matmul" in verdict
    assert "\n@f: differs" in verdict


def test_a_form_that_we_define_keeps_its_meaning():
    text = matmul("memref<2x2xi8>", "memref<2x2xi32>")
    (generic,) = upstream([text], "-mlir-print-op-generic")
    assert tw.check(text, generic, trials=5).kind == "same"
