"""Making tiles, and moving slices between tiles and vectors."""

from tilewright.dialects import arm_sme
from tilewright.dialects.arm_sme import Layout
from tilewright.dialects.arm_sme.tile_types import MIN_VECTOR_BITS
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.shapes import transposed
from tilewright.interpreter.core.values import Value, index, zeros
from tilewright.interpreter.ops.vector.elements import extracted, inserted


@means("arm_sme.streaming_vl")
def streaming_length(m: Machine, op: arm_sme.StreamingVLOp) -> Value:
    return index(MIN_VECTOR_BITS // op.type_size.data.bits * m.vscale)


@means("arm_sme.get_tile")
def get_tile(m: Machine, op: arm_sme.GetTileOp) -> Value:
    return m.undefined(op, "an uninitialized tile", m.kind(op.result), m.shape(op.result.type))


@means("arm_sme.zero")
def zero(m: Machine, op: arm_sme.ZeroOp) -> Value:
    return zeros(m.kind(op.result), m.shape(op.result.type))


@means("arm_sme.copy_tile")
def copy_tile(m: Machine, op: arm_sme.CopyTileOp) -> Value:
    tile: Value = m[op.tile]
    return tile


@means("arm_sme.extract_tile_slice")
def extract_slice(m: Machine, op: arm_sme.ExtractTileSliceOp) -> Value:
    return slice_of(m, m[op.tile], m[op.tile_slice_index], op.layout.data)


@means("arm_sme.insert_tile_slice")
def insert_slice(m: Machine, op: arm_sme.InsertTileSliceOp) -> Value:
    return with_slice(m, m[op.vector], m[op.tile], m[op.tile_slice_index], op.layout.data)


def oriented(tile: Value, layout: Layout) -> Value:
    """With its slices as rows, or back again."""
    return tile if layout is Layout.HORIZONTAL else transposed(tile, (1, 0))


def slice_of(m: Machine, tile: Value, at: Value, layout: Layout) -> Value:
    return extracted(m, oriented(tile, layout), [at])


def with_slice(m: Machine, slice: Value, tile: Value, at: Value, layout: Layout) -> Value:
    return oriented(inserted(m, slice, oriented(tile, layout), [at]), layout)
