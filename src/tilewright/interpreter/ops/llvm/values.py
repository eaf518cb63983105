"""Calls, constants and casts."""

from typing import Any

from xdsl.ir import Attribute, Operation

from tilewright.dialects import llvm
from tilewright.dialects.llvm.aggregates import fields_of
from tilewright.interpreter.core.constants import constant_value
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import does_nothing, means, means_unverified
from tilewright.interpreter.core.values import Value, zeros
from tilewright.interpreter.numerics import casts, cpu_intrinsics
from tilewright.interpreter.numerics.integers import SIGNED, UNSIGNED
from tilewright.interpreter.ops.func import call_declared
from tilewright.ir import types
from tilewright.ir.symbols import symbol_named
from tilewright.ir.traversal import name_of


@means("llvm.call_intrinsic")
def call_intrinsic(m: Machine, op: llvm.CallIntrinsicOp) -> Value | tuple[Value, ...]:
    if op.intrin.data.startswith("llvm.nvvm."):
        from tilewright.interpreter.ops.nvvm import mma_sync

        return mma_sync.call_intrinsic(m, op)
    if (record := cpu_intrinsics.INTRINSICS.get(name := op.intrin.data)) is None:
        raise Unsupported(f"the interpreter has no meaning for the intrinsic {name}")
    *operands, result = cpu_intrinsics.signature(record)
    if (list(op.operand_types), list(op.result_types)) != (operands, [result]):
        raise Unsupported(f"{name} is run only on {', '.join(map(str, operands))} into {result}")
    return cpu_intrinsics.apply(m, record, m.kind(op.results[0]), m.values(op.args))


@means("llvm.inline_asm")
def inline_asm(m: Machine, op: llvm.InlineAsmOp) -> tuple[Value, ...]:
    from tilewright.interpreter.ops.nvvm import wgmma

    return wgmma.inline_asm(m, op)


@means_unverified("llvm.mlir.undef", "llvm.mlir.poison", "llvm.mlir.zero")
def filled(m: Machine, op: Operation) -> list[Any]:
    def of(type: Attribute) -> Any:
        if isinstance(type, llvm.PointerType):
            return None
        if fields := fields_of(type):
            return tuple(map(of, fields))
        if name_of(op) == "llvm.mlir.zero":
            return zeros(kind_of(type), m.shape(type))
        return m.undefined(op, "an undefined value", kind_of(type), m.shape(type))

    return [of(op.results[0].type)]


@means_unverified("llvm.call")
def call(m: Machine, op: Any) -> list[Any]:
    function = symbol_named(op.properties["callee"], op)
    if not isinstance(function, llvm.FuncOp):
        raise Unsupported(f"the interpreter has no meaning for {op.properties['callee']}")
    return call_declared(m, function, m.values(op.operands))


@means("llvm.mlir.constant")
def constant(m: Machine, op: llvm.ConstantOp) -> Value:
    stated = op.value.get_type()
    value = constant_value(m, op.value, types.with_element(op.res.type, types.element_of(stated)))
    if value.kind.is_float:
        return casts.bitcast(m, value, m.kind(op.res))
    return casts.resize(UNSIGNED if value.kind.bits == 1 else SIGNED, m, value, m.kind(op.res))


@means("llvm.bitcast")
def bitcast(m: Machine, op: llvm.BitcastOp) -> Value:
    return casts.reinterpreted(m, m[op.arg], m.kind(op.res), m.shape(op.res.type))


@means("llvm.zext")
def zero_extend(m: Machine, op: llvm.ZExtOp) -> Value:
    value: Value = m[op.arg]
    result = casts.resize(UNSIGNED, m, value, m.kind(op.res))
    is_broken = (value.kind.signed(value.data) < 0) & (op.nonNeg is not None)
    return m.poisoned(result, is_broken, "a broken `nneg` promise")


does_nothing("llvm.fence")  # memory is ordered already, and only barriers end a race
