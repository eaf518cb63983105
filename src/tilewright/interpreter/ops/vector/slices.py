"""Reading and replacing a box within a vector."""

from collections.abc import Sequence

from tilewright.dialects import vector
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.shapes import sliced, stretched
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.ops.vector.elements import overwritten

_MISFIT = "a slice out of bounds"


@means("vector.extract_strided_slice")
def extract_slice(m: Machine, op: vector.ExtractStridedSliceOp) -> Value:
    return sliced(m[op.source], *_box(vector.i64_values(op.offsets), m.shape(op.result.type)))


@means("vector.insert_strided_slice")
def insert_slice(m: Machine, op: vector.InsertStridedSliceOp) -> Value:
    part, whole = m.values(op.operands)
    sizes = (1,) * (len(whole.shape) - len(part.shape)) + part.shape
    return overwritten(stretched(m, part, sizes), whole, _box(vector.i64_values(op.offsets), sizes))


def _box(offsets: Sequence[int], sizes: Sequence[int]) -> list[slice]:
    return [slice(offset, offset + size) for offset, size in zip(offsets, sizes, strict=False)]


@means("vector.scalable.extract")
def extract_scalable(m: Machine, op: vector.ScalableExtractOp) -> Value:
    whole, shape = m[op.source], m.shape(op.result.type)
    start = op.pos.value.data * (m.vscale if vector.is_scalable(op.result.type) else 1)
    if not 0 <= start <= whole.shape[0] - shape[0]:
        return m.undefined(op, _MISFIT, whole.kind, shape)
    return sliced(whole, *_box([start], shape))


@means("vector.scalable.insert")
def insert_scalable(m: Machine, op: vector.ScalableInsertOp) -> Value:
    part, whole = m.values(op.operands)
    start = op.pos.value.data * (m.vscale if vector.is_scalable(op.source.type) else 1)
    if not 0 <= start <= whole.shape[0] - part.shape[0]:
        return m.undefined(op, _MISFIT, whole.kind, whole.shape)
    return overwritten(part, whole, _box([start], part.shape))
