"""Calls."""

from typing import Any

from xdsl.ir import Operation

from tilewright.dialects.func import CallIndirectOp, CallOp, ConstantOp, FuncOp, function_named
from tilewright.interpreter.machine import Machine
from tilewright.interpreter.meanings import means
from tilewright.interpreter.runner_library import call_external


@means("func.return")
def return_(m: Machine, op: Operation) -> None:
    pass


@means("func.constant")
def constant(m: Machine, op: ConstantOp) -> FuncOp:
    return function_named(op.value, op)


@means("func.call", "func.call_indirect")
def call(m: Machine, op: CallOp | CallIndirectOp) -> list[Any]:
    function = function_named(op.callee, op) if isinstance(op, CallOp) else m[op.callee]
    if function.body.first_block is None:
        return call_external(m, function, m.values(op.arguments))
    return m.call(function.body, m.values(op.arguments))
