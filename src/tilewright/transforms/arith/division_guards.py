"""Making a division by zero an error. LLVM would otherwise assume that it never happens."""

from math import prod

from xdsl.dialects.builtin import StringAttr, VectorType, i1
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder
from tilewright.dialects.arith import constant_int
from tilewright.dialects.vector import CombiningKind, CombiningKindAttr
from tilewright.ir import types
from tilewright.ir.traversal import nested_ops

_DIVISIONS = {"arith.divsi", "arith.divui", "arith.remsi", "arith.remui"}


def guard_divisions(root: Operation, *, of_overflow: bool = False) -> None:
    """`of_overflow` adds the least integer divided by -1, on which a CPU may trap."""
    for op in [op for op in nested_ops(root) if op.name in _DIVISIONS]:
        may_overflow = of_overflow and op.name.endswith("si")
        if constant_int(op.operands[1]) not in (None, 0, -may_overflow):
            continue
        b = Builder(InsertPoint.before(op))
        b.location = op.location
        is_sound = b.compare("ne", b.wrap(op.operands[1]), 0)
        if may_overflow:
            least = 1 << types.bits_of(op.operands[0].type) - 1
            dividend, divisor = map(b.wrap, op.operands)
            is_sound &= b.compare("ne", dividend, least) | b.compare("ne", divisor, -1)
        if isinstance(is_sound.type, VectorType):
            flat = b.value("vector.shape_cast", [is_sound], types.vector(i1, prod(is_sound.shape)))
            is_sound = b.value(
                "vector.reduction", [flat], i1, kind=CombiningKindAttr(CombiningKind.AND)
            )
        message = "division by zero" + ", or one that overflows" * may_overflow
        b.op("cf.assert", [is_sound], [], {"msg": StringAttr(message)})
