import re
from itertools import product

import pytest

from tilewright.dialects.linalg import StructuredOp
from tilewright.dialects.linalg.attributes import Function
from tilewright.dialects.linalg.scalars import arity
from tilewright.dialects.linalg.table import TABLE
from tilewright.ir.printing import to_text

from support.ir import assert_round_trips, expect_rejected, read, upstream
from support.programs.writer import joined
from support.snippets import assert_both_reject


def function(op, *operands, end=""):
    """The last operand is the output. One written as `2x?xf32` is a tensor, and `:f32` a scalar."""
    types = [
        each[1:] if each[0] == ":" else each if "<" in each else f"tensor<{each}>"
        for each in operands
    ]
    *ins, out = names = [f"%a{i}" for i in range(len(types))]
    text = f"linalg.{op} ins({joined(ins)} : {joined(types[:-1])}) outs({out} : {types[-1]}) {end}"
    if types[-1].startswith("tensor"):
        arrow = "" if re.match("map|reduce|transpose|broadcast", op) else f"-> {types[-1]}"
        text = f'%r = {text} {arrow}\n"test.use"(%r) : ({types[-1]}) -> ()'
    return f"func.func @f({joined(map('{}: {}'.format, names, types))}) {{\n{text}\nreturn\n}}"


def maps(loops, *operands):
    each = (f"affine_map<({joined(loops)}) -> ({joined(indices)})>" for indices in operands)
    return f"indexing_maps = [{joined(each)}]"


def of_row(name, input, output):
    """With every size dynamic, and a different stride and dilation for each window."""
    _, *operands = re.split(":|,|->", TABLE[name].indices)
    ranks = [len(re.findall(r"\(.*?\)|\w", each.replace("...", "ab"))) for each in operands]
    types = [f"{'?x' * rank}{input}" if rank else f":{input}" for rank in ranks[:-1]]
    if name == "select":
        types[0] = "?x?xi1"
    if "strides" in TABLE[name].options:
        count = TABLE[name].indices.count("+")
        strides, dilations = (
            f"dense<{each[:count]}> : tensor<{count}xi64>" for each in ([2, 1, 3], [4, 5, 1])
        )
        name += f" {{strides = {strides}, dilations = {dilations}}}"
    return function(name, *types, f"{'?x' * ranks[-1]}{output}")


def every_row():
    on_integers = ["add", "sub", "mul", "div", "div_unsigned", "max", "min", "fill", "select"]
    for name, row in TABLE.items():
        if "..." not in row.indices and name != "fill_rng_2d":
            pairs = [("i8", "i32"), *[("f16", "f32")] * (not row.unsigned)]
            yield from (of_row(name, *pair) for pair in pairs)
        elif name != "fill_rng_2d":
            types = ["f32"] * (name != "div_unsigned") + ["i16"] * (name in on_integers)
            yield from (of_row(name, type, type) for type in types)


def other_structured_ops():
    types = "i1", "i8", "i32", "f16", "f32"
    for source, dest, sign in product([*types, "index"], types, ["signed", "unsigned"]):
        if source != "index" or dest[0] == "i":
            cast = f"{{cast = #linalg.type_fn<cast_{sign}>}}"
            yield function(f"copy {cast}", f"4x{source}", f"4x{dest}")
    for kind in Function:
        type = "i8" if "signed" in kind else "f32"
        operands = ["3x4xi1" if kind == "select" else f"3x4x{type}", *[f"3x4x{type}"] * arity(kind)]
        yield function(f"elementwise kind=#linalg.elementwise_kind<{kind}>", *operands)
    add = f"elementwise kind=#linalg.elementwise_kind<add> {maps('ij', 'ji', 'j', 'ij')}"
    yield function(add, "3x2xf32", "3xf32", "2x3xf32")
    yield of_row("matmul", "i1", "i1")
    unsigned = "{cast = #linalg.type_fn<cast_unsigned>}"
    yield function(f"matmul {maps('mnk', 'k', 'nk', 'mn')} {unsigned}", "5xi8", "3x5xi8", "2x3xi32")
    batched = f"batch_matmul {maps('bmnk', 'bkm', 'kn', 'bmn')}"
    yield function(batched, "7x5x2xf32", "5x3xf32", "7x2x3xf32")
    yield function(f"contract {maps('kmjn', 'mjk', 'nkj', 'nm')}", *["?x?x?xf16"] * 2, "?x?xf32")
    yield function("transpose", "2x3x4xf32", "4x2x3xf32", end="permutation = [2, 0, 1]")
    yield function("broadcast", "3xf32", "2x3x4xf32", end="dimensions = [0, 2]")
    yield function("map { arith.subf }", "3xf32", "3xf32", "3xf32")
    yield function("reduce { arith.subf }", "2x3x4xf32", "3xf32", end="dimensions = [0, 2]")


def form_of(text):
    (op,) = (each for each in read(text).walk() if isinstance(each, StructuredOp))
    values = {value: i for i, value in enumerate(op.body.block.args)}
    body = []
    for each in op.body.block.ops:
        if each.name != "arith.constant":  # mlir-opt moves it out
            values.update((result, len(values)) for result in each.results)
            body.append((each.name, each.result_types, [values.get(v) for v in each.operands]))
    return list(map(str, op.maps)), list(op.iterators), body


@pytest.mark.parametrize("texts", [every_row, other_structured_ops])
def test_each_op_has_the_generic_form_that_mlir_gives_it(texts):
    used = list(texts())
    for text, theirs in zip(used, upstream(used, "-linalg-generalize-named-ops"), strict=True):
        assert "linalg.generic" in theirs or "linalg.map" in text
        assert form_of(text) == form_of(theirs), text
    ours = [to_text(read(text)) for text in used]
    assert upstream(ours) == upstream(used)


T, M = "tensor<?x4xf32>", "memref<?x4xf32>"
OTHERS = f"""
#traits = {{{maps("ij", "ij", "", "i", "j")}, iterator_types = ["parallel", "reduction"],
  doc = "x"}}
func.func @f(%t: {T}, %m: {M}, %v: tensor<?xf32>, %x: f32, %p: tensor<2x?x?x2xf32>, %n: index) {{
  %a:2 = linalg.generic #traits ins(%t, %x : {T}, f32) outs(%v, %v : tensor<?xf32>, tensor<?xf32>)
      attrs = {{a.b}} {{
  ^bb0(%0: f32, %1: f32, %2: f32, %3: f32):
    %i = linalg.index 1 : index
    linalg.yield %x, %0 : f32, f32
  }} -> (tensor<?xf32>, tensor<?xf32>)
  linalg.generic {{{maps("ij", "ij")}, iterator_types = ["parallel", "parallel"]}} ins(%m : {M}) {{
  ^bb0(%0: f32):
    linalg.yield
  }}
  linalg.map outs(%m : {M}) {{a.b}} (%out: f32) {{ linalg.yield %x : f32 }}
  %b:2 = linalg.reduce ins(%t, %t : {T}, {T}) outs(%v, %v : tensor<?xf32>, tensor<?xf32>)
    dimensions = [1] (%0: f32, %1: f32, %2: f32, %3: f32) {{ linalg.yield %1, %0 : f32, f32 }}
  linalg.map {{ arith.addf {{fastmath = #arith.fastmath<nnan>}} }}
    ins(%m, %m : {M}, {M}) outs(%m : {M})
  linalg.matmul {{a.b}} ins(%m, %m : {M}, {M}) outs(%m : {M})
  linalg.softmax dimension(0) ins(%m : {M}) outs(%m : {M})
  %c = linalg.softmax {{a.b}} dimension(1) ins(%t : {T}) outs(%t : {T}) -> {T}
  %d = linalg.pack %t padding_value(%x : f32) outer_dims_perm = [1, 0] inner_dims_pos = [0, 1]
    inner_tiles = [%n, 2] into %p {{a.b}} : {T} -> tensor<2x?x?x2xf32>
  %e = linalg.unpack %p outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [%n, 2]
    into %t : tensor<2x?x?x2xf32> -> {T}
  return
}}"""


def test_round_trips():
    random = function("fill_rng_2d", ":f64", ":f64", ":i32", "?x?xf32")
    ours, theirs = upstream([to_text(read(random)), random])
    assert ours == theirs
    assert_round_trips(
        OTHERS, of_row("conv_2d_nhwc_hwcf_q", "i8", "i32"), *[*other_structured_ops()][-10:]
    )


def pack(text, source, dest):
    return f"""func.func @f(%a: tensor<{source}>, %b: tensor<{dest}>) {{
      %r = linalg.pack %a {text} into %b : tensor<{source}> -> tensor<{dest}>
      return
    }}"""


def generic(operands, *indices, loops="i", body=""):
    kinds = joined(['"parallel"'] * len(loops))
    op = f"generic {{{maps(loops, *indices)}, iterator_types = [{kinds}]}}"
    end = f"{{ ^bb0(%x: f32, %y: f32): {body} linalg.yield %x : f32 }}"
    return function(op, *operands.split(), end=end)


SQUARES = ["2x2xf32"] * 3
INVALID = {
    "dimension 0 of operand 1 is 2, but": function("matmul", "4x3xf32", "2x8xf32", "4x8xf32"),
    "operand 0 must have rank 2, not 1": function("matmul", "4xf32", "4xf32", "4xf32"),
    "takes 2 ins and 1 outs, not 1 and 1": function("matmul", *SQUARES[1:]),
    "cannot mix tensors and memrefs": function("add", *SQUARES[1:], "memref<2x2xf32>"),
    "may only permute or drop": function(f"matmul {maps('mnk', 'mn', 'kn', 'mn')}", *SQUARES),
    "has no loop to sum over": function(f"contract {maps('mn', 'mn', 'nm', 'mn')}", *SQUARES),
    "only one operand uses": function(f"contract {maps('mjk', 'mk', 'jk', 'mk')}", *SQUARES),
    "has no exp for elements of type i8": function("exp", "4xi8", "4xi8"),
    "of one type, not f32 and f16": function("add", "4xf32", "4xf16", "4xf32"),
    "the yielded values must have types (f32)": function("fill", ":f64", "4xf32"),
    "reach index 5, outside dimension 0": function("conv_1d", "5xf32", "3xf32", "4xf32"),
    "must be a tensor<1xi64>": of_row("pooling_nwc_max", "f32", "f32").replace(
        "[2]> : tensor<1", "2> : tensor<2"
    ),
    "strides cannot be 0": of_row("pooling_nwc_max", "f32", "f32").replace("[2]", "[0]"),
    "no permutation": function("transpose", *SQUARES[1:], end="permutation = [1, 1]"),
    "distinct axes below 2": function("broadcast", "2xf32", "2x2xf32", end="dimensions = [2]"),
    "increasing": function("reduce { arith.addf }", "2x2xf32", "f32", end="dimensions = [1, 0]"),
    "no dimension 2": function("softmax dimension(2)", *SQUARES[1:]),
    "2 operands, but 1 indexing maps": generic("4xf32 4xf32", "i"),
    "no operand gives the size of loop d1": generic("4xf32 4xf32", "i", "i", loops="ij"),
    "reach index -3": generic("4xf32 4xf32", ["-i"], "i"),
    "region's arguments": generic("4xf16 4xf32", "i", "i"),
    "has only 1 loops": generic("4xf32 4xf32", "i", "i", body="%i = linalg.index 1 : index"),
    "body of a linalg op": "func.func @f() { %i = linalg.index 0 : index return }",
    "needs a padding_value": pack("inner_dims_pos = [0] inner_tiles = [2]", "5xf32", "3x2xf32"),
    "sizes 2x2, not 3x2": pack("inner_dims_pos = [0] inner_tiles = [2]", "4xf32", "3x2xf32"),
    "cannot have size 0": pack("inner_dims_pos = [0] inner_tiles = [0]", "?xf32", "?x0xf32"),
    "another axis": pack("inner_dims_pos = [0, 0] inner_tiles = [2, 2]", "4xf32", "1x2x2xf32"),
}


@pytest.mark.parametrize("message", INVALID)
def test_invalid_ops_are_rejected(message):
    assert_both_reject(INVALID[message], message)


def test_a_map_may_not_divide_by_zero():
    expect_rejected(generic("4xf32 4xf32", ["i mod 0"], "i"), "divide by a positive number")
