import pytest

from tilewright.ir.diagnostics import LocatedError
from tilewright.ir.parsing import parse

from support.ir import assert_round_trips, expect_rejected, upstream


def matmul(a, b, c):
    a, b, c = (f"memref<{each}>" for each in (a, b, c))
    return f"""func.func @f(%a: {a}, %b: {b}, %c: {c}) {{
      linalg.matmul {{note}} ins(%a, %b : {a}, {b}) outs(%c : {c})
      return
    }}"""


def test_round_trips():
    assert_round_trips(
        matmul("4x?xf16", "2x8xf32", "4x8xf32"), matmul("2x2xi8", "2x2xi8", "2x2xi32")
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (matmul("4x3xf32", "2x8xf32", "4x8xf32"), "M x K, K x N and M x N"),
        (matmul("4x2xf32", "2x8xf32", "8x4xf32"), "M x K, K x N and M x N"),
        (matmul("4xf32", "4xf32", "4xf32"), "memrefs of rank 2"),
        (matmul("2x2xf32", "2x2xf32", "2x2xf16"), "can widen"),
        (matmul("2x2xi8", "2x2xf32", "2x2xf32"), "can widen"),
    ],
)
def test_refusals(text, message):
    expect_rejected(text, message)


@pytest.mark.parametrize(("old", "new"), [("extsi", "extui"), ("-> (d2, d1)", "-> (d1, d2)")])
def test_another_body_or_map_is_refused(old, new):
    (generic,) = upstream([matmul("2x2xi8", "2x2xi8", "2x2xi32")], "-mlir-print-op-generic")
    with pytest.raises(LocatedError, match="only the default"):
        parse(generic.replace(old, new))
