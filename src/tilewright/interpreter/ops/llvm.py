"""The ops of the `llvm` dialect that our passes read or write."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from tilewright.dialects import llvm
from tilewright.interpreter.core.constants import constant_value
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import does_nothing, means, prepares
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.numerics import casts, cpu_intrinsics
from tilewright.interpreter.numerics.integers import SIGNED, UNSIGNED
from tilewright.ir import types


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


@prepares("llvm.extractvalue")
def extract_value(m: Machine, op: llvm.ExtractValueOp) -> Callable[[Any], Any]:
    """A struct is a tuple of values."""
    return itemgetter(op.index)


@means("llvm.mlir.undef", "llvm.mlir.poison")
def undefined(m: Machine, op: llvm.ValueOp) -> Value:
    return m.undefined(op, "an undefined value", m.kind(op.res), m.shape(op.res.type))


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
