import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw

from support.linalg_runs import TO_LOOPS, results_by_runner
from support.running import assert_prints_as_runner, expect_fault, in_threads, main


def matmul(factor, total):
    factor, total = (f"memref<?x?x{each}>" for each in (factor, total))
    return f"""func.func @main(%a: {factor}, %b: {factor}, %c: {total}) {{
      linalg.matmul ins(%a, %b : {factor}, {factor}) outs(%c : {total})
      return
    }}"""


def test_integers_are_widened_with_their_signs():
    random = np.random.default_rng(0)
    a, b = (random.integers(-128, 128, shape, np.int8) for shape in [(3, 5), (5, 4)])
    c = np.full((3, 4), 7, np.int32)
    tw.run(matmul("i8", "i32"), a, b, c)
    assert_array_equal(c, a.astype(int) @ b + 7)


def test_each_term_is_rounded_in_the_order_of_k():
    a = np.array([[2**12, 1, -(2**12)], [2**12, -(2**12), 1]], np.float16)
    c = np.zeros((2, 1), np.float32)
    tw.run(matmul("f16", "f32"), a, np.abs(a[:1].T), c)
    assert c[0, 0] == 0  # the 1 is lost beside 2^24
    assert c[1, 0] == 2**24


def test_sizes_must_fit():
    matrices = (np.zeros(shape, np.float32) for shape in [(2, 3), (2, 3), (2, 3)])
    expect_fault(
        matmul("f32", "f32"),
        "dimension 0 of operand 1 is 2, but dimension 1 of operand 0 is 3",
        *matrices,
    )


def test_a_large_product_takes_little_memory_and_few_steps():
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 256, 256)).astype(np.float32)
    c = np.zeros_like(a)
    tw.run(matmul("f32", "f32"), a, b, c, max_memory=2**24, max_steps=200_000)
    assert_array_equal(c, a @ b)


def reduction(op, element, dimensions):
    source, result = (f"tensor<{'?x' * rank}{element}>" for rank in (3, 3 - len(dimensions)))
    return f"""func.func @main(%a: {source}, %b: {result}) -> {result} {{
      %r = linalg.reduce {{ arith.{op} }} ins(%a : {source}) outs(%b : {result})
        dimensions = {dimensions}
      return %r : {result}
    }}"""


@pytest.mark.parametrize(
    ("op", "element", "function"),
    [("addf", "f32", np.add), ("maximumf", "f32", np.maximum), ("xori", "i32", np.bitwise_xor)],
)
def test_a_long_reduction_keeps_its_order_and_takes_few_steps(op, element, function):
    dtype = np.float32 if element == "f32" else np.int32
    x = np.random.default_rng(0).uniform(-1e4, 1e4, (200, 2, 300)).astype(dtype)
    start = np.array([3, 4], dtype)
    rows = np.column_stack([start, x.transpose(1, 0, 2).reshape(2, -1)])
    found = tw.run(reduction(op, element, [0, 2]), x, start, max_steps=50_000)
    assert_array_equal(found, function.accumulate(rows, 1)[:, -1])


def test_a_long_difference_is_not_taken_for_a_sum():
    assert tw.run(reduction("subi", "i32", [0, 1, 2]), np.ones((1, 1, 300), np.int32), 0) == -300


@pytest.mark.parametrize("size", [5, 300])
def test_the_checker_knows_how_a_sum_rounds(size):
    def dot(index):
        maps = ", ".join(f"affine_map<(k) -> ({each})>" for each in (index, index, "k", ""))
        return f"""func.func @f(%a: {type}, %b: {type}, %c: tensor<f32>) -> tensor<f32> {{
          %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["reduction"]}}
              ins(%a, %b, %a : {type}, {type}, {type}) outs(%c : tensor<f32>) {{
          ^bb0(%x: f32, %y: f32, %unused: f32, %sum: f32):
            %product = arith.mulf %x, %y : f32
            %next = arith.addf %sum, %product : f32
            linalg.yield %next : f32
          }} -> tensor<f32>
          return %r : tensor<f32>
        }}"""

    type = f"tensor<{size}xf32>"
    assert tw.check(dot("k"), dot(f"{size - 1} - k"), trials=8).kind == "rounding"
    assert tw.check(dot("k"), dot("k floordiv 2"), trials=8).kind == "differs"


def test_a_sum_of_no_terms_leaves_the_output():
    c = np.ones((2, 3), np.float32)
    tw.run(matmul("f32", "f32"), np.zeros((2, 0), np.float32), np.zeros((0, 3), np.float32), c)
    assert (c == 1).all()


V, T = "memref<?xi32, strided<[?], offset: ?>>", "tensor<?xi32>"


def generic(input, output, body, type=V, loops="i"):
    """`%x` and `%y` are elements of `%a` and `%b`, at these indices."""
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({each})>" for each in (input, output))
    kinds = ", ".join(['"parallel"'] * len(loops))
    result = f"-> {type}" * (type == T)
    return f"""func.func @main(%a: {type}, %b: {type}) {result} {{
      %zero = arith.constant 0 : i32
      {"%r =" * bool(result)} linalg.generic
          {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins(%a : {type}) outs(%b : {type}) {{
      ^bb0(%x: i32, %y: i32):
        {body}
        linalg.yield %z : i32
      }} {result}
      return {f"%r : {type}" * bool(result)}
    }}"""


ADD = "%z = arith.addi %x, %y : i32"


def test_memrefs_that_overlap_are_read_and_written_in_the_order_of_the_loops():
    numbers = np.arange(1, 6, dtype=np.int32)
    tw.run(generic("i", "i", ADD), numbers[:-1], numbers[1:])
    assert numbers.tolist() == [1, 3, 6, 10, 15]
    tw.run(generic("4 - i", "i", ADD), numbers, numbers)
    assert numbers.tolist() == [16, 13, 12, 23, 31]


def test_a_body_sees_what_earlier_points_wrote():
    body = f"""%i = linalg.index 0 : index
      %j = affine.max affine_map<(i) -> (i - 1, 0)>(%i)
      %before = memref.load %b[%j] : {V}
      %z = arith.addi %x, %before : i32"""
    sums = np.zeros(4, np.int32)
    tw.run(generic("i", "i", body), np.arange(1, 5, dtype=np.int32), sums)
    assert sums.tolist() == [1, 3, 6, 10]


def test_several_points_may_write_one_element():
    assert tw.run(generic("i", "i mod 2", ADD, T), [1, 2, 3, 4, 5], [0, 10, 7]).tolist() == [
        9,
        16,
        7,
    ]


def test_a_window_must_lie_inside_its_operand():
    expect_fault(generic("i + 1", "i", ADD, T), "reach index 2, outside", [1, 2], [1, 2])


def test_a_body_may_branch_and_gather():
    body = f"""%is_index = arith.cmpi sge, %x, %zero : i32
      %z = scf.if %is_index -> i32 {{
        %i = arith.index_cast %x : i32 to index
        %found = tensor.extract %b[%i] : {T}
        scf.yield %found : i32
      }} else {{
        scf.yield %zero : i32
      }}"""
    text = generic("i", "i", body, T)
    assert tw.run(text, [2, -9, 0], [5, 6, 7]).tolist() == [7, 0, 5]
    expect_fault(text, "out of bounds", [2, 3, 0], [5, 6, 7])


def test_a_body_prints_in_order(capsys):
    tw.run(generic("i", "i", f"{ADD} vector.print %z : i32", T), [1, 2, 3], [4, 5, 6])
    assert capsys.readouterr().out == "5\n7\n9\n"


def test_only_what_depends_on_an_empty_tensor_is_undefined():
    def text(op, end):
        return f"""func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {{
          %e = tensor.empty() : tensor<2xf32>
          %r = {op} ins(%a : tensor<2xf32>) outs(%e : tensor<2xf32>) {end}
          return %r : tensor<2xf32>
        }}"""

    assert tw.run(text("linalg.negf", "-> tensor<2xf32>"), [1, 2]).tolist() == [-1, -2]
    expect_fault(
        text("linalg.reduce { arith.addf }", "dimensions = []"), "uninitialized element", [1, 2]
    )


def test_each_thread_runs_the_op_on_its_own_values():
    text = """func.func @main(%thread: index) -> index {
      %row = arith.constant dense<[1, 2, 3]> : tensor<3xindex>
      %scaled = linalg.map ins(%row : tensor<3xindex>) outs(%row : tensor<3xindex>)
        (%x: index, %out: index) {
          %y = arith.muli %x, %thread : index
          linalg.yield %y : index
        }
      %start = tensor.from_elements %thread : tensor<index>
      %sum = linalg.reduce { arith.addi } ins(%scaled : tensor<3xindex>)
        outs(%start : tensor<index>) dimensions = [0]
      %r = tensor.extract %sum[] : tensor<index>
      return %r : index
    }"""
    assert in_threads(text, 3) == [[0, 7, 14]]


def unary(op, shape="?x?x?"):
    type = f"tensor<{shape}xf32>"
    return f"""func.func @f(%a: {type}) -> {type} {{
      %r = linalg.{op} ins(%a : {type}) outs(%a : {type}) -> {type}
      return %r : {type}
    }}"""


def test_functions_agree_with_mlir_runner():
    x = np.random.default_rng(0).uniform(0.1, 30, (2, 3, 5)).astype(np.float32)
    ops = "reciprocal", "round", "square", *(f"softmax dimension({axis})" for axis in range(3))
    texts = [unary(op, "2x3x5") for op in ops]
    for text, (theirs,) in zip(
        texts, results_by_runner((each, [x]) for each in texts), strict=True
    ):
        assert_allclose(tw.run(text, x, entry="f"), theirs, rtol=1e-6)


def test_softmax_does_not_overflow():
    x = np.array([[[1000, 1000, -np.inf]]], np.float32)
    assert tw.run(unary("softmax dimension(2)"), x, entry="f").tolist() == [[[0.5, 0.5, 0]]]


def test_random_fills_and_printed_tensors_agree_with_mlir_runner():
    body = """
      %low = arith.constant -2.0 : f64
      %high = arith.constant 5.0 : f64
      %seed = arith.constant 42 : i32
      %e = tensor.empty() : tensor<3x4xf32>
      %r = linalg.fill_rng_2d ins(%low, %high, %seed : f64, f64, i32) outs(%e : tensor<3x4xf32>)
        -> tensor<3x4xf32>
      %any = tensor.cast %r : tensor<3x4xf32> to tensor<*xf32>
      call @printMemrefF32(%any) : (tensor<*xf32>) -> ()"""
    declaration = "func.func private @printMemrefF32(tensor<*xf32>)"
    assert_prints_as_runner(main(body, declaration), passes=TO_LOOPS)


PACK = """func.func @main(%a: tensor<?xi32>, %b: tensor<?x?xi32>, %tile: index) -> tensor<?x?xi32> {
  %r = linalg.pack %a inner_dims_pos = [0] inner_tiles = [%tile] into %b
    : tensor<?xi32> -> tensor<?x?xi32>
  return %r : tensor<?x?xi32>
}"""


def test_a_tile_may_have_a_dynamic_size():
    assert tw.run(PACK, [*range(6)], [[0] * 3] * 2, 3).tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("tile", "message"),
    [
        (4, "needs a padding_value"),
        (2, "sizes 3x2, not 2x3"),
        (0, "size 0"),
        (-(2**63), "negative"),
    ],
)
def test_tiles_must_fit(tile, message):
    expect_fault(PACK, message, [*range(6)], [[0] * 3] * 2, tile)
