"""Fragments as `!gpu.mma_matrix` values."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    DenseIntOrFPElementsAttr,
    IntegerAttr,
    MemRefType,
    UnitAttr,
)
from xdsl.ir import Attribute

from tilewright.builder import Builder, Value
from tilewright.dialects import arith, gpu, memref, vector
from tilewright.dialects.constants import bits_in, from_bits
from tilewright.dialects.types import INDEX, element_of
from tilewright.transforms.rewrite import Declined
from tilewright.transforms.vector_to_gpu.fragments import Fragment, Step
from tilewright.transforms.vector_to_gpu.groups import ELEMENTWISE, SPLATS
from tilewright.transforms.vector_to_gpu.tiles import Tile, Transfer, tile_of

_MAX_LEAD = 2**31 - 1  # the instructions take a 32-bit stride


class _Access(NamedTuple):
    tile: Tile
    lead: int
    transposed: bool


class Wmma:
    def type_of(self, fragment: Fragment) -> Attribute:
        return gpu.MmaMatrixType.of(fragment.shape, fragment.element, fragment.form.role)

    def check(self, step: Step) -> Declined | None:
        op, fragment = step.op, step.fragment
        is_factor = fragment.form.role != gpu.Role.C
        if fragment.element not in (gpu.FACTOR_ELEMENTS if is_factor else gpu.ACCUMULATOR_ELEMENTS):
            return Declined(f'an "{fragment.form.role}" matrix cannot hold {fragment.element}')
        if isinstance(op, SPLATS) and fragment.element not in gpu.CONSTANT_ELEMENTS:
            return Declined(f"a constant matrix cannot hold {fragment.element}")
        if isinstance(op, Transfer) and isinstance(access := _access(op, fragment), Declined):
            return access
        return None

    def emit(self, step: Step, inputs: Sequence[Value], b: Builder) -> Value | None:
        op, type = step.op, self.type_of(step.fragment)
        if isinstance(op, Transfer):
            access = _access(op, step.fragment)
            assert isinstance(access, _Access)
            address = [b.wrap(value) for value in (access.tile.memref, *access.tile.indices)]
            layout: dict[str, Attribute] = {"leadDimension": IntegerAttr(access.lead, INDEX)}
            if access.transposed:
                layout["transpose"] = UnitAttr()
            if isinstance(op, vector.TransferReadOp):
                return b.value(gpu.SubgroupMmaLoadMatrixOp.name, address, type, **layout)
            b.op(gpu.SubgroupMmaStoreMatrixOp.name, [*inputs, *address], [], layout)
            return None
        if isinstance(op, SPLATS):
            return b.value(gpu.SubgroupMmaConstantMatrixOp.name, [_scalar(op, b)], type)
        if isinstance(op, vector.ContractionOp):
            return b.value(gpu.SubgroupMmaComputeOp.name, inputs, type)
        kind = gpu.ElementwiseAttr(ELEMENTWISE[op.name])
        return b.value(gpu.SubgroupMmaElementwiseOp.name, inputs, type, opType=kind)


def _scalar(splat: arith.ConstantOp | vector.BroadcastOp, b: Builder) -> Value:
    if isinstance(splat, vector.BroadcastOp):
        return b.wrap(splat.source)
    assert isinstance(splat.value, DenseIntOrFPElementsAttr)
    element = element_of(splat.result.type)
    value = from_bits(element, bits_in(splat.value)[:1])
    return b.value(arith.ConstantOp.name, [], element, value=value)


def _access(op: Transfer, fragment: Fragment) -> _Access | Declined:
    tile = tile_of(op, transposed=fragment.form.transposed)
    if isinstance(tile, Declined):
        return tile
    assert isinstance(tile.memref.type, MemRefType)
    layout = memref.layout_of(tile.memref.type)
    if layout is None or layout.strides[-1:] != (1,):
        return Declined("the memref's last dimension does not have stride 1")
    down, across = (0 if axis is None else layout.strides[axis] for axis in tile.axes)
    if 1 not in (down, across):
        return Declined("neither the rows nor the columns of the tile are contiguous")

    transposed = across != 1
    lead = across if transposed else down
    if lead == DYNAMIC_INDEX:
        return Declined("the stride between rows is dynamic")
    if not 0 <= lead <= _MAX_LEAD:
        return Declined("the stride between rows is negative or does not fit 32 bits")
    count, length = fragment.shape[:: -1 if transposed else 1]
    if isinstance(op, vector.TransferWriteOp) and count > 1 and lead < length:
        return Declined("the rows of the write overlap")
    return _Access(tile, lead, transposed)
