"""Undefined values and behaviour."""

from xdsl.ir import Operation

from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.values import Value


@means("ub.poison")
def poison(m: Machine, op: Operation) -> Value:
    (result,) = op.results
    return m.undefined(op, "poison", m.kind(result), m.shape(result.type))


@means("ub.unreachable")
def unreachable(m: Machine, op: Operation) -> None:
    raise Undefined("this unreachable op was reached")
