"""The memory that a transfer covers."""

from dataclasses import dataclass

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseIntOrFPElementsAttr, MemRefType
from xdsl.ir import SSAValue

from tilewright.dialects import arith, memref, vector
from tilewright.dialects.vector import Transfer
from tilewright.ir.types import element_of, shape_of
from tilewright.transforms.rewrite import Declined


@dataclass(frozen=True)
class Tile:
    """A whole rectangle inside a memref."""

    memref: SSAValue
    indices: tuple[SSAValue, ...]
    axes: tuple[int | None, ...]  # the dimensions that rows and columns follow; None repeats
    strides: tuple[int, ...]  # from one row to the next, and one column

    @property
    def contiguous_axis(self) -> int | None:
        """The one that follows the memref's last dimension."""
        last = len(self.indices) - 1
        return self.axes.index(last) if last in self.axes else None


def tile_of(op: Transfer, *, transposed: bool) -> Tile | Declined:
    source = _before_cast(op.source)
    if not isinstance(source.type, MemRefType):
        return Declined("the transfer is on a tensor")
    if element_of(source.type) != element_of(op.vector_type):
        return Declined("the memref and the vector have different element types")
    if op.mask is not None and not _is_all_true(op.mask):
        return Declined("the transfer is masked")
    if not stays_in_bounds(op):
        return Declined("the transfer may be out of bounds")
    layout = memref.layout_of(source.type)
    if layout is None or layout.strides[-1:] != (1,):
        return Declined("the memref's last dimension does not have stride 1")
    axes = tuple(op.source_axes()[:: -1 if transposed else 1])
    strides = tuple(0 if axis is None else layout.strides[axis] for axis in axes)
    return Tile(source, tuple(op.indices), axes, strides)


def rows_overlap(shape: tuple[int, ...], stride: int) -> Declined | None:
    """For a write, whose lanes would race. A dynamic stride is taken to be large enough."""
    overlap = shape[0] > 1 and stride != DYNAMIC_INDEX and abs(stride) < shape[1]
    return Declined("the rows of the write overlap") if overlap else None


def stays_in_bounds(op: Transfer) -> bool:
    """Whether each dimension is marked as in bounds, or constants show that it is."""
    extents = shape_of(_before_cast(op.source).type)
    dims = vector.dims_of(op.vector_type)
    for axis, (size, scalable), marked in zip(op.source_axes(), dims, op.in_bounds, strict=False):
        if marked or axis is None:
            continue
        start = arith.constant_int(op.indices[axis])
        if scalable or start is None or extents[axis] == DYNAMIC_INDEX:
            return False
        if not 0 <= start <= extents[axis] - size:
            return False
    return True


def _before_cast(source: SSAValue) -> SSAValue:
    """The memref that `source` was cast from, if that cast only forgot sizes or strides."""
    if not isinstance(source.owner, memref.CastOp):
        return source
    original = source.owner.source
    if not (isinstance(original.type, MemRefType) and isinstance(source.type, MemRefType)):
        return source
    known, kept = _static_parts(original.type), _static_parts(source.type)
    return original if known >= kept else source


def _static_parts(type: MemRefType) -> set[int]:
    """The positions, among the sizes followed by the strides, of those that are static."""
    layout = memref.layout_of(type)
    parts = (*shape_of(type), *(layout.strides if layout else ()))
    return {position for position, part in enumerate(parts) if part != DYNAMIC_INDEX}


def _is_all_true(mask: SSAValue) -> bool:
    if isinstance(mask.owner, vector.ConstantMaskOp):
        return tuple(mask.owner.mask_dim_sizes.get_values()) == shape_of(mask.type)
    lanes = arith.constant_value(mask)
    return isinstance(lanes, DenseIntOrFPElementsAttr) and all(lanes.get_values())
