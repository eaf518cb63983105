"""The `arith` dialect."""

from xdsl.ir import Operation

from tilewright.dialects import arith
from tilewright.interpreter import floats
from tilewright.interpreter.constants import constant_value
from tilewright.interpreter.machine import Machine
from tilewright.interpreter.meanings import means
from tilewright.interpreter.values import Value, derived

_FLOAT = {"arith.addf": floats.add, "arith.subf": floats.subtract, "arith.mulf": floats.multiply}


@means("arith.constant")
def constant(m: Machine, op: arith.ConstantOp) -> Value:
    return constant_value(m, op.value, op.result.type)


@means(*_FLOAT)
def float_binary(m: Machine, op: Operation) -> Value:
    return _FLOAT[op.name](m, *m.values(op.operands))


@means("arith.addi")
def add(m: Machine, op: Operation) -> Value:
    a, b = m.values(op.operands)
    return derived(a.kind.from_bits(a.kind.signed(a.data) + a.kind.signed(b.data)), a.kind, a, b)
