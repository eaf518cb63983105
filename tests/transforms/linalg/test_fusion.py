import numpy as np
import pytest

from support.buffers import assert_keeps_meaning
from support.checking import expect
from support.ir import remarks, run_passes

T, ROW = "tensor<4x4xi32>", "tensor<4xi32>"
X = np.arange(16, dtype=np.int32).reshape(4, 4)


def generic(result, ins, out, body):
    """Operands are pairs of a name and its indices. The body takes `%a`, `%b`... and gives `%y`."""
    operands = [*ins, out]
    types = [T if "," in indices else ROW for _, indices in operands]
    maps = ", ".join(f"affine_map<(i, j) -> ({indices})>" for _, indices in operands)
    second = "parallel" if "j" in out[1] else "reduction"
    arguments = ", ".join(f"%{name}: i32" for name in "abc"[: len(operands)])
    return f"""{result} = linalg.generic
      {{indexing_maps = [{maps}], iterator_types = ["parallel", "{second}"]}}
      ins({", ".join(name for name, _ in ins)} : {", ".join(types[:-1])})
      outs({out[0]} : {types[-1]}) {{
      ^bb0({arguments}): {body} linalg.yield %y : i32
    }} -> {types[-1]}"""


def function(*ops, result=T):
    return f"""func.func @f(%x: {T}, %row: {ROW}) -> {result} {{
      {" ".join(ops)}
      return %r : {result}
    }}"""


ADD, SQUARE = "%y = arith.addi %a, %b : i32", "%y = arith.muli %a, %a : i32"
SQUARED = generic("%p", [("%x", "i, j")], ("%x", "i, j"), SQUARE)
COUNTED = """%n = linalg.index 0 : index
  %m = arith.index_cast %n : index to i32
  %y = arith.muli %a, %m : i32"""

FUSED = {
    "into a reduction": function(
        SQUARED, generic("%r", [("%p", "i, j")], ("%row", "i"), ADD), result=ROW
    ),
    "used twice by one op": function(
        SQUARED, generic("%r", [("%p", "i, j")] * 2, ("%p", "i, j"), ADD)
    ),
    "counters through a transpose": function(
        generic("%p", [("%x", "i, j")], ("%x", "j, i"), COUNTED),
        generic("%r", [("%p", "i, j"), ("%x", "i, j")], ("%x", "i, j"), ADD),
    ),
    "a producer that reads its output": function(
        generic("%p", [("%row", "j")], ("%x", "i, j"), ADD),
        generic("%r", [("%p", "j, i")], ("%x", "i, j"), SQUARE),
    ),
    "a broadcast with two users": function(
        f"%p = linalg.broadcast ins(%row : {ROW}) outs(%x : {T}) dimensions = [0]",
        generic("%q", [("%x", "i, j"), ("%p", "i, j")], ("%x", "i, j"), ADD),
        generic("%r", [("%q", "i, j"), ("%p", "j, i")], ("%x", "i, j"), ADD),
    ),
}


@pytest.mark.parametrize("case", FUSED)
def test_one_op_is_left(case):
    after = assert_keeps_meaning(FUSED[case], [X, X[1]], "fuse-elementwise")
    assert after.count(" outs(") == 1
    expect("same", FUSED[case], after)


DECLINED = {
    "its result has another use": function(
        SQUARED, generic("%r", [("%p", "i, j"), ("%p", "j, i")], ("%x", "i, j"), ADD)
    ),
    "each element would be computed several times": function(
        f"%p = linalg.mul ins(%row, %row : {ROW}, {ROW}) outs(%row : {ROW}) -> {ROW}",
        generic("%r", [("%p", "j")], ("%x", "i, j"), ADD),
    ),
    "it is no elementwise op with one result": function(
        generic("%p", [("%x", "i, j")], ("%row", "i"), ADD),
        generic("%r", [("%p", "i")], ("%x", "i, j"), ADD),
    ),
    "its body has side effects": function(
        generic("%p", [("%x", "i, j")], ("%x", "i, j"), f"{SQUARE} vector.print %y : i32"),
        generic("%r", [("%p", "i, j")], ("%x", "i, j"), ADD),
    ),
    "no operand would give the size of a loop": function(
        f"%p = linalg.broadcast ins(%row : {ROW}) outs(%x : {T}) dimensions = [1]",
        generic("%r", [("%p", "i, j")], ("%row", "i"), ADD),
        result=ROW,
    ),
}


@pytest.mark.parametrize("reason", DECLINED)
def test_reasons_to_decline(reason):
    text = DECLINED[reason]
    assert f"the producer of input 0 is not fused: {reason}" in remarks(text, "fuse-elementwise")
    assert run_passes(text, "fuse-elementwise") == run_passes(text)


@pytest.mark.parametrize(("returned", "results"), [("%largest", 1), ("%where", 2)])
def test_a_result_is_dropped_only_if_no_other_needs_it(returned, results):
    text = function(
        f"""%largest, %where = linalg.generic {{iterator_types = ["parallel", "reduction"],
          indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>,
                           affine_map<(i, j) -> (i)>]}}
          ins(%x : {T}) outs(%row, %row : {ROW}, {ROW}) {{
        ^bb0(%a: i32, %best: i32, %at: i32):
          %j = linalg.index 1 : index
          %here = arith.index_cast %j : index to i32
          %is_better = arith.cmpi sgt, %a, %best : i32
          %new_at = arith.select %is_better, %here, %at : i32
          %new_best = arith.maxsi %a, %best : i32
          linalg.yield %new_best, %new_at : i32, i32
        }} -> ({ROW}, {ROW})
        %r = tensor.cast {returned} : {ROW} to {ROW}""",
        result=ROW,
    )
    after = assert_keeps_meaning(text, [X % 5, X[0]], "fuse-elementwise")
    assert after.count("-> (d0)>") == results
