import numpy as np
from numpy.testing import assert_array_equal

import tilewright as tw

from support.running import expect_fault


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
