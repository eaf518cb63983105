import re

import numpy as np
import pytest

import tilewright as tw

from support.buffers import TO_LAUNCHES, TO_VECTORS, assert_keeps_meaning
from support.checking import expect
from support.ir import expect_rejected, remarks, run_passes, upstream

VECTORIZE = TO_VECTORS[-1]


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(1, 9, shape).astype(dtype)


def generic(types, maps, body, loops="i"):
    """`@f` on one argument for each operand. The body takes `%a`, `%b`... and gives `%y`."""
    names, out = [f"%x{i}" for i in range(len(types))], types[-1]
    elements = [re.search(r"[<x]([a-z]+\d+|index)[,>]", type)[1] for type in types]
    spelt = ", ".join(f"affine_map<({', '.join(loops)}) -> ({each})>" for each in maps)
    kinds = ", ".join('"parallel"' if loop in maps[-1] else '"reduction"' for loop in loops)
    result = f"-> {out}" * out.startswith("tensor")
    return f"""func.func @f({", ".join(map("{}: {}".format, names, types))}) {result} {{
      {"%r =" * bool(result)} linalg.generic
          {{indexing_maps = [{spelt}], iterator_types = [{kinds}]}}
          ins({", ".join(names[:-1])} : {", ".join(types[:-1])}) outs({names[-1]} : {out}) {{
      ^bb0({", ".join(map("%{}: {}".format, "abc", elements))}):
        {body}
        linalg.yield %y : {elements[-1]}
      }} {result}
      return {f"%r : {out}" * bool(result)}
    }}"""


def row_reduction(op, element, size="?"):
    types = f"tensor<3x{size}x{element}>", f"tensor<3x{element}>"
    return generic(types, ["i, j", "i"], f"%y = arith.{op} %a, %b : {element}", "ij")


@pytest.mark.parametrize("size", [0, 1, 4, 15, 16, 17, 39])
def test_rows_of_any_length_are_summed_in_vectors(size):
    for stated in ("?", size):
        text = row_reduction("addf", "f32", stated)
        after = assert_keeps_meaning(text, [numbers(3, size), numbers(3)], *TO_VECTORS)
        assert size < 16 or re.search(r"vector.load .* vector<16xf32>", after)


@pytest.mark.parametrize("op", ["maximumf", "minimumf", "maxnumf", "minnumf", "addf", "mulf"])
def test_reductions_keep_nans_infinities_and_the_sign_of_zero(op):
    x = np.array([[-0.0] * 21, [-np.inf] * 20 + [np.nan], [-0.0] * 7 + [0.0] * 14], np.float32)
    assert_keeps_meaning(row_reduction(op, "f32"), [x, np.full(3, -0.0, np.float32)], *TO_VECTORS)


def test_the_checker_sees_only_rounding_in_a_reordered_sum():
    text = run_passes(row_reduction("addf", "f32", 21), "bufferize")
    expect("rounding", text, run_passes(text, VECTORIZE))


def test_narrow_floats_are_summed_in_order():
    x = np.full((3, 40), 1, np.float16)
    assert_keeps_meaning(
        row_reduction("addf", "f16"), [x, np.full(3, 2048, np.float16)], *TO_VECTORS
    )


def test_no_lane_divides_by_padding():
    text = generic(["tensor<?xi32>"] * 2, "ii", "%y = arith.divsi %b, %a : i32")
    after = assert_keeps_meaning(text, [numbers(11, dtype=np.int32)] * 2, *TO_VECTORS)
    assert re.search(r"divsi .* vector<8xi32>", after)


def test_what_a_row_shares_is_computed_once_and_only_if_it_has_elements():
    body = "%q = arith.divsi %b, %b : i32 %y = arith.addi %a, %q : i32"
    matrix = "tensor<2x?xi32>"
    text = generic([matrix, "tensor<2xi32>", matrix], ["i, j", "i", "i, j"], body, "ij")
    for size, divisor in (11, 3), (0, 0):
        x = numbers(2, size, dtype=np.int32)
        after = assert_keeps_meaning(text, [x, np.full(2, divisor, np.int32), x], *TO_VECTORS)
    assert after.count("divsi") == 1


def test_a_long_vector_is_shared_in_parts():
    for size in ("?", 9003):
        text = generic([f"tensor<{size}xf32>"] * 2, "ii", "%y = arith.mulf %a, %a : f32")
        after = assert_keeps_meaning(text, [numbers(9003)] * 2, *TO_VECTORS)
        assert re.search(r"scf.parallel .* step \(%c\d{4}", after)


def test_a_lookup_of_rows_loads_vectors():
    text = """func.func @f(%ids: tensor<3xi32>, %table: tensor<9x8xf32>) -> tensor<3x8xf32> {
      %e = tensor.empty() : tensor<3x8xf32>
      %r = linalg.generic {
          indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
          iterator_types = ["parallel", "parallel"]}
          ins(%ids : tensor<3xi32>) outs(%e : tensor<3x8xf32>) {
      ^bb0(%id: i32, %out: f32):
        %row = arith.index_cast %id : i32 to index
        %j = linalg.index 1 : index
        %nine = arith.constant 9 : index
        %is_inside = arith.cmpi ult, %row, %nine : index
        cf.assert %is_inside, "no such row"
        %y = tensor.extract %table[%row, %j] : tensor<9x8xf32>
        linalg.yield %y : f32
      } -> tensor<3x8xf32>
      return %r : tensor<3x8xf32>
    }"""
    after = assert_keeps_meaning(text, [numbers(3, dtype=np.int32), numbers(9, 8)], *TO_VECTORS)
    assert "vector.load %table" in after


@pytest.mark.parametrize("shape", [(3, 9), (4, 4), (7, 5), (66, 5), (4, 69)])
def test_transposes_go_by_tiles(shape):
    for rows, columns in (shape, "??"):
        types = [f"tensor<{columns}x{rows}xf32>", *[f"tensor<{rows}x{columns}xf32>"] * 2]
        text = generic(types, ["j, i", "i, j", "i, j"], "%y = arith.subf %a, %b : f32", "ij")
        arrays = [numbers(*shape[::-1]), numbers(*shape), numbers(*shape)]
        after = assert_keeps_meaning(text, arrays, *TO_VECTORS)
        assert ("vector.transpose" in after) == (rows != 3)


def softmax(axis, type="tensor<?x?xf32>"):
    return f"""func.func @f(%x: {type}) -> {type} {{
      %r = linalg.softmax dimension({axis}) ins(%x : {type}) outs(%x : {type}) -> {type}
      return %r : {type}
    }}"""


def test_the_steps_of_a_softmax_share_the_loop_over_rows():
    after = assert_keeps_meaning(softmax(1), [numbers(3, 21)], *TO_VECTORS, tolerance=1e-6)
    assert after.count("scf.parallel") == 1
    assert re.search(r"math.exp .* vector<8xf32>", after)
    upstream([after])


def test_rows_too_long_for_the_cache_are_split_among_threads():
    after = run_passes(softmax(1, "tensor<2x1000000xf32>"), *TO_VECTORS)
    assert len(re.findall(r"scf.parallel \(%\w+, %\w+\)", after)) == 2


def test_softmax_on_memrefs():
    type = "memref<3x21xf32>"
    text = f"""func.func @f(%x: {type}) {{
      linalg.softmax dimension(0) ins(%x : {type}) outs(%x : {type})
      return
    }}"""
    assert_keeps_meaning(text, [numbers(3, 21)], *TO_VECTORS, tolerance=1e-6)


@pytest.mark.parametrize("shift", [-1, 0, 1, 20])
def test_memrefs_that_overlap_keep_the_order_of_the_loops(shift):
    view = "memref<20xi32, strided<[1], offset: ?>>"
    text = run_passes(generic([view] * 2, "ii", "%y = arith.addi %a, %b : i32"), VECTORIZE)
    text = f"""{text.replace("@f(", "@g(").strip().removesuffix("}")}
    func.func @f(%m: memref<41xi32>, %from: index, %to: index) {{
      %a = memref.subview %m[%from] [20] [1] : memref<41xi32> to {view}
      %b = memref.subview %m[%to] [20] [1] : memref<41xi32> to {view}
      call @g(%a, %b) : ({view}, {view}) -> ()
      return
    }} }}"""
    found, expected = (numbers(41, dtype=np.int32) for _ in range(2))
    tw.run(text, found, 1, 1 + shift, entry="f")
    for i in range(1, 21):
        expected[i + shift] += expected[i]
    np.testing.assert_array_equal(found, expected)
    assert "vector.load" in text


@pytest.mark.parametrize("passes", [TO_VECTORS, TO_LAUNCHES])
def test_a_body_may_read_what_earlier_points_wrote(passes):
    body = """%i = linalg.index 0 : index
      %j = affine.max affine_map<(i) -> (i - 1, 0)>(%i)
      %before = memref.load %x1[%j] : memref<20xi32>
      %y = arith.addi %a, %before : i32"""
    text = generic(["memref<20xi32>"] * 2, "ii", body)
    assert_keeps_meaning(text, [numbers(20, dtype=np.int32)] * 2, *passes)


def test_a_body_prints_in_order(capsys):
    body = "%y = arith.addi %a, %b : i32 vector.print %y : i32"
    text = generic(["tensor<2x9xi32>", "tensor<9x2xi32>"], ["i, j", "j, i"], body, "ij")
    x = np.arange(18, dtype=np.int32)
    tw.run(run_passes(text, *TO_VECTORS), x.reshape(2, 9), 0 * x.reshape(9, 2), entry="f")
    assert capsys.readouterr().out.split() == [*map(str, x)]
    assert "not vectorized: its body has side effects" in remarks(text, *TO_VECTORS)[0]


@pytest.mark.parametrize("passes", [TO_VECTORS, TO_LAUNCHES])
def test_an_op_may_have_no_output(passes, capsys):
    text = """func.func @f(%x: tensor<2xi32>) {
      linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
          ins(%x : tensor<2xi32>) {
      ^bb0(%a: i32):
        vector.print %a : i32
        linalg.yield
      }
      return
    }"""
    tw.run(run_passes(text, *passes), np.int32([4, 5]), entry="f")
    assert capsys.readouterr().out == "4\n5\n"


def test_lanes_must_be_a_power_of_two():
    with pytest.raises(tw.Error, match="a power of two from 2 to 64, not 12"):
        run_passes("", "vectorize-linalg{lanes=12}")


SCALED = """func.func @f(%x: tensor<?xf32>) -> {result} {{
  %c0 = arith.constant 0 : index
  %first = tensor.extract %x[%c0] : tensor<?xf32>
  %scale = arith.mulf %first, %first : f32
  %y = linalg.map ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) (%a: f32, %out: f32) {{
    %b = arith.mulf %a, %scale : f32
    linalg.yield %b : f32
  }}
  %z = tensor.insert %scale into %y[%c0] : tensor<?xf32>
  return {returned} : {result}
}}"""


def test_only_launches_touch_buffers_on_a_gpu():
    text = SCALED.format(returned="%z", result="tensor<?xf32>")
    after = assert_keeps_meaning(text, [numbers(300)], *TO_LAUNCHES)
    host = [line for line in after.splitlines() if re.match(r" {4}\S", line)]
    assert not [line for line in host if re.search(r"load|store|mulf", line)]


def test_a_gpus_host_cannot_return_an_element():
    text = SCALED.format(returned="%z, %scale", result="tensor<?xf32>, f32")
    text = text.replace("-> tensor<?xf32>, f32", "-> (tensor<?xf32>, f32)")
    expect_rejected(text, "cannot use a value that only the GPU has", *TO_LAUNCHES)
