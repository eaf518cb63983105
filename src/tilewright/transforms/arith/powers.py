"""Small whole powers, which is how front ends write a square or a cube."""

from collections.abc import Sequence
from functools import reduce
from operator import mul

from xdsl.dialects.builtin import FloatAttr, IntegerAttr, f32, f64
from xdsl.ir import Operation, OpResult, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.arith.constants import constant_value
from tilewright.ir import types
from tilewright.ir.registry import op_class
from tilewright.transforms.rewrite import Declined, Rewrite

_LARGEST = 8  # f64 holds this power of any f32
_CASTS = ("arith.sitofp", "arith.truncf", "arith.extf")


def _constant(value: SSAValue) -> float | None:
    if isinstance(value, OpResult) and value.op.name in _CASTS and types.bits_of(value.type) >= 16:
        value = value.op.operands[0]
    constant = constant_value(value)
    return constant.value.data if isinstance(constant, IntegerAttr | FloatAttr) else None


class MultiplyOutPowers(Rewrite[Operation, int]):
    """math.powf %x, 3.0   ->   %x * %x * %x, in f64 so that it is rounded about once"""

    roots = (op_class("math.powf"), op_class("math.fpowi"))

    def match(self, op: Operation) -> int | Declined:
        exponent = _constant(op.operands[1])
        if exponent not in range(-_LARGEST, _LARGEST + 1) or not exponent:
            return Declined("the exponent is no small whole constant")
        if op.result_types[0] == f64 and exponent != 2:
            return Declined("there is no type wider than f64")
        return int(exponent)

    def rewrite(self, op: Operation, match: int, b: Builder) -> Sequence[Value]:
        x = b.wrap(op.operands[0])
        if match == 2:
            return [x * x]
        power = reduce(mul, [x.to_float(f32).to_float(f64)] * abs(match))
        if match < 0:
            power = b.binary("arith.divf", b.constant(1.0, f64), power)
        return [power.to_float(x.element)]
