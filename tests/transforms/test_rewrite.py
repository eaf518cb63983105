from tilewright.dialects.arith import constant_int
from tilewright.ir.diagnostics import position_of
from tilewright.ir.printing import to_text
from tilewright.ir.registry import op_class
from tilewright.transforms.rewrite import Declined, Rewrite, apply_rewrites

from support.ir import read, upstream


class DropZero(Rewrite):
    roots = (op_class("arith.addi"),)

    def __init__(self):
        self.looks = 0

    def match(self, op):
        self.looks += 1
        return op.lhs if constant_int(op.rhs) == 0 else Declined("not zero")

    def rewrite(self, op, match, b):
        return [b.wrap(match)]


def test_a_long_chain_with_a_wide_user_takes_one_look_at_each_op():
    count = 2000  # more than Python's limit on recursion
    values = ", ".join(f"%x{i + 1}" for i in range(count))
    types = ", ".join(["i32"] * count)
    chain = "\n".join(f"%x{i + 1} = arith.addi %x{i}, %zero : i32" for i in range(count))
    heading = f"func.func @f(%x0: i32) -> ({types})"
    module = read(
        f"{heading} {{ %zero = arith.constant 0 : i32\n{chain}\nreturn {values} : {types} }}"
    )
    apply_rewrites(module, [rewrite := DropZero()], lambda op, reason: None)
    expected = f"{heading} {{ return {', '.join(['%x0'] * count)} : {types} }}"
    assert upstream([to_text(module)]) == upstream([expected])
    assert rewrite.looks == count


def test_only_refusals_that_stand_are_reported():
    module = read(
        """func.func @f(%x: i32) -> i32 {
          %zero = arith.constant 0 : i32
          %also_zero = arith.addi %zero, %zero : i32
          %at_first_refused = arith.addi %x, %also_zero : i32
          %refused = arith.addi %at_first_refused, %x : i32
          return %refused : i32
        }"""
    )
    said = []
    apply_rewrites(
        module,
        [DropZero()],
        lambda op, why: said.append((position_of(op).line, why)),
        backwards=True,
    )
    assert said == [(5, "not zero")]
