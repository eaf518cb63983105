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


def guard_divisions(root: Operation) -> None:
    for op in [op for op in nested_ops(root) if op.name in _DIVISIONS]:
        if constant_int(op.operands[1]):
            continue
        b = Builder(InsertPoint.before(op))
        b.location = op.location
        is_sound = b.compare("ne", b.wrap(op.operands[1]), 0)
        if isinstance(is_sound.type, VectorType):
            flat = b.value("vector.shape_cast", [is_sound], types.vector(i1, prod(is_sound.shape)))
            is_sound = b.value(
                "vector.reduction", [flat], i1, kind=CombiningKindAttr(CombiningKind.AND)
            )
        b.op("cf.assert", [is_sound], [], {"msg": StringAttr("division by zero")})
