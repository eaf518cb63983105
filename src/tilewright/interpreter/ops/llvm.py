"""The ops of the `llvm` dialect that our passes read or write."""

from collections.abc import Callable

import numpy as np

from tilewright.dialects import llvm, types
from tilewright.formats.catalog import Array
from tilewright.interpreter import casts
from tilewright.interpreter.constants import constant_value
from tilewright.interpreter.faults import Unsupported
from tilewright.interpreter.integers import SIGNED, UNSIGNED
from tilewright.interpreter.machine import Machine
from tilewright.interpreter.meanings import means
from tilewright.interpreter.values import Value, derived, rearranged, where, zeros

_TABLE = 16  # bytes


def _within_lanes(indices: Array) -> tuple[Array, Array]:
    """x86: the low four bits index the same 16 bytes of the table, and the top bit gives zero."""
    return np.arange(indices.shape[1]) // _TABLE * _TABLE + indices % _TABLE, indices < 128


def _in_one_table(indices: Array) -> tuple[Array, Array]:
    """Arm: an index past the table gives zero."""
    return indices % _TABLE, indices < _TABLE


# The size of the table, and where indices read it and whether they do.
_BYTE_SHUFFLES: dict[str, tuple[int, Callable[[Array], tuple[Array, Array]]]] = {
    "llvm.x86.ssse3.pshuf.b.128": (16, _within_lanes),
    "llvm.x86.avx2.pshuf.b": (32, _within_lanes),
    "llvm.x86.avx512.pshuf.b.512": (64, _within_lanes),
    "llvm.aarch64.neon.tbl1": (16, _in_one_table),
}


@means("llvm.call_intrinsic")
def call_intrinsic(m: Machine, op: llvm.CallIntrinsicOp) -> Value:
    if (name := op.intrin.data) not in _BYTE_SHUFFLES:
        raise Unsupported(f"the interpreter has no meaning for the intrinsic {name}")
    size, decode = _BYTE_SHUFFLES[name]
    if [*op.operand_types, *op.result_types] != [types.vector(types.integer(8), size)] * 3:
        raise Unsupported(f"{name} is run only on two vectors of {size} bytes")
    table, indices = m.values(op.args)
    places, reads = decode(indices.data.view(np.uint8))
    looked_up = rearranged(lambda bytes: np.take_along_axis(bytes, places, axis=1), table)
    result = where(reads, looked_up, zeros(table.kind, table.shape))
    return derived(result.data, result.kind, result, indices)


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
