"""The casts that a partial conversion leaves behind."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, MemRefType, TensorType, UnrankedMemRefType, VectorType
from xdsl.ir import Attribute, Operation

from tilewright.dialects.llvm.aggregates import fields_of
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.shapes import sliced, stacked
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.numerics.casts import reinterpreted
from tilewright.interpreter.ops.llvm.memory import described, descriptor
from tilewright.ir import types
from tilewright.ir.layouts import may_be_equal

_NAME = "builtin.unrealized_conversion_cast"


@means(_NAME)
def unrealized_cast(m: Machine, op: Operation) -> list[Any]:
    """It undoes another such cast, or else keeps the bits."""
    if (undone := _undone_by(op)) is not None:
        return m.values(undone.operands)
    if all(_undone_by(use.operation) is op for result in op.results for use in result.uses):
        return [None] * len(op.results)
    if len(op.operands) == len(op.results):
        results = [_as(m, m[a], b.type) for a, b in zip(op.operands, op.results, strict=True)]
        if None not in results:
            return results
    sources, targets = (", ".join(map(str, each)) for each in (op.operand_types, op.result_types))
    raise Unsupported(f"the interpreter has no meaning for a cast from ({sources}) to ({targets})")


def _undone_by(op: Operation) -> Operation | None:
    source = op.operands[0].owner if op.operands else None
    if not isinstance(source, Operation) or source.name != op.name or op.name != _NAME:
        return None
    is_inverse = tuple(op.operands) == source.results and op.result_types == source.operand_types
    # What a cast undoes may have no value, so a cast that undoes one is not itself undone.
    return source if is_inverse and _undone_by(source) is None else None


def _as_aggregate(m: Machine, found: Any, fields: Sequence[Attribute]) -> tuple[Any, ...] | None:
    """LLVM holds a memref as its descriptor, and an n-D vector as an array of its rows."""
    if isinstance(found, View):
        return descriptor(found) if len(fields) == (5 if found.sizes else 3) else None
    if not isinstance(found, Value) or found.shape[:1] != (len(fields),):
        return None
    m.spend(steps=len(fields))
    rows = tuple(_as(m, sliced(found, row), field) for row, field in enumerate(fields))
    return None if None in rows else rows


def _row_type(type: VectorType[Any]) -> Attribute:
    return VectorType(
        type.element_type, type.shape.data[1:], ArrayAttr(type.scalable_dims.data[1:])
    )


def _as(m: Machine, found: Any, type: Attribute) -> Any:
    if fields := fields_of(type):
        return _as_aggregate(m, found, fields)
    if (
        isinstance(found, tuple)
        and isinstance(type, VectorType)
        and len(found) == type.get_shape()[0]
    ):
        rows = [_as(m, each, _row_type(type)) for each in found]
        return None if None in rows else stacked(*rows)
    kind = kind_of(type)
    if isinstance(found, tuple) and isinstance(type, MemRefType):
        found = described(m, found, type)
    if isinstance(type, MemRefType | UnrankedMemRefType):
        if not isinstance(found, View) or found.element_shape != layouts.element_shape(m, type):
            return None
        view = layouts.as_type(m, replace(found, kind=kind), type)
        is_alike = kind.bits == found.kind.bits and kind.fills_bytes
        return view if is_alike or kind is found.kind else None
    if not isinstance(found, Value):
        return None
    is_sized = isinstance(type, VectorType) or types.element_of(type) == type
    shape = m.shape(type) if is_sized else found.shape
    if isinstance(type, TensorType) and not may_be_equal(type.get_shape(), shape):
        return None
    is_same_size = kind.bits == found.kind.bits and prod(shape) == prod(found.shape)
    return reinterpreted(m, found, kind, shape) if is_same_size else None
