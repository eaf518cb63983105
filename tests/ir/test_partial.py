"""Generic forms that are valid, but go beyond our definition of an op, are carried along."""

import pytest

import tilewright as tw
from tilewright.ir.diagnostics import LocatedError
from tilewright.ir.parsing import parse

from support.checking import function
from support.ir import run_passes, upstream

PRODUCT = """func.func @product(%a: tensor<2x2xi8>) -> tensor<2x2xi8> {
  %r = linalg.matmul ins(%a, %a : tensor<2x2xi8>, tensor<2x2xi8>) outs(%a : tensor<2x2xi8>)
    -> tensor<2x2xi8>
  return %r : tensor<2x2xi8>
}"""
BEYOND = {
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


def test_a_form_that_we_define_keeps_its_meaning():
    (generic,) = upstream([PRODUCT], "-mlir-print-op-generic")
    assert tw.check(PRODUCT, generic, trials=5).kind == "same"
