"""Calls."""

from typing import Any

from xdsl.ir import SSAValue

from tilewright.dialects.func import CallIndirectOp, CallOp, ConstantOp, FuncOp, function_named
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import does_nothing, means
from tilewright.interpreter.runner_library import call_external

does_nothing("func.return")


@means("func.constant")
def constant(m: Machine, op: ConstantOp) -> FuncOp:
    return function_named(op.value, op)


@means("func.call", "func.call_indirect")
def call(m: Machine, op: CallOp | CallIndirectOp) -> list[Any]:
    callee = op.callee
    function = (
        m[callee]
        if isinstance(callee, SSAValue)
        else m.once(op, lambda: function_named(callee, op))
    )
    if function.body.first_block is None:
        return call_declared(m, function, m.values(op.arguments))
    return m.call(function.body, m.values(op.arguments))


def call_declared(m: Machine, function: Any, arguments: list[Any]) -> list[Any]:
    try:
        return call_external(m, function, arguments)
    except Unsupported:
        if m.world is None:
            raise
    return m.world.call(m, function, arguments)
