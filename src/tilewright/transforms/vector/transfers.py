"""Lowering vector transfers, which may cross the edge of a memref, to loads and stores."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

from xdsl.dialects.builtin import MemRefType, NoneAttr, StridedLayoutAttr

from tilewright.builder import Builder, Value
from tilewright.dialects.vector import Transfer, TransferReadOp, TransferWriteOp
from tilewright.ir import types
from tilewright.ir.layouts import has_unit_last_stride
from tilewright.ir.types import is_scalable
from tilewright.transforms.rewrite import Declined, Rewrite


class SplitTransfers(Rewrite[Transfer, None]):
    """Move a whole tile directly, and a ragged one element by element through the stack.

                                        scf.if (the tile fits) { vector.store %v, %a[%i, %j] }
        vector.transfer_write      ->   else { vector.store %v, %stack[0, 0]
            %v, %a[%i, %j]                     copy the part that fits from %stack to %a }

    Masked instructions would be shorter, but NEON has none and AVX2's masked stores are slow.
    """

    roots = (TransferReadOp, TransferWriteOp)

    def match(self, op: Transfer) -> Declined | None:
        type = op.source.type
        if not isinstance(type, MemRefType) or type.element_type != types.element_of(
            op.vector_type
        ):
            return Declined("the source is not a memref of the vector's elements")
        if op.mask is not None or op.is_masked:
            return Declined("the transfer is masked")
        if is_scalable(op.vector_type):
            return Declined("the vector is scalable")
        if not isinstance(type.memory_space, NoneAttr):
            return Declined("the memref is not in the stack's memory space")
        if not op.indices or not op.permutation_map.data.is_minor_identity():
            return Declined("the transfer does not follow the memref's dimensions")
        if len(op.in_bounds) != len(op.indices):
            return Declined("the vector and the memref differ in rank")
        if not has_unit_last_stride(type):
            return Declined("the last dimension is not contiguous")
        return None

    def rewrite(self, op: Transfer, match: None, b: Builder) -> Sequence[Value]:
        memory, at = b.wrap(op.source), [b.wrap(index) for index in op.indices]
        if all(op.in_bounds):
            if isinstance(op, TransferReadOp):
                return [b.load(memory, at, *types.shape_of(op.result.type))]
            b.store(b.wrap(op.vector), memory, at)
            return []
        if isinstance(op, TransferReadOp):
            tile = _Tile(b, memory, at, types.shape_of(op.result.type))
            return [tile.read(b.wrap(op.padding))]
        value = b.wrap(op.vector)
        _Tile(b, memory, at, value.shape).write(value)
        return []


class _Tile:
    def __init__(self, b: Builder, memory: Value, at: list[Value], shape: tuple[int, ...]) -> None:
        self.b, self.memory, self.at, self.shape = b, memory, at, shape
        self.origin = [0] * len(shape)
        self.room = [b.dim(memory, axis) - index for axis, index in enumerate(at)]
        self.fits = reduce(and_, (room >= n for room, n in zip(self.room, shape, strict=True)))
        self.stack = b.stack_buffer(memory.element, *shape)

    def read(self, padding: Value) -> Value:
        # Choosing the address, not the data, leaves one load that can fold into its users.
        b = self.b
        layout = StridedLayoutAttr([*[None] * (len(self.shape) - 1), 1], None)
        type = MemRefType(self.memory.element, self.shape, layout)

        def in_place() -> Value:
            return b.value("memref.cast", [b.subview(self.memory, self.at, self.shape)], type)

        def staged() -> Value:
            b.store(b.broadcast(padding, *self.shape), self.stack, self.origin)
            self._copy_ragged(to_stack=True)
            return b.value("memref.cast", [self.stack], type)

        return b.load(b.choose(self.fits, type, in_place, staged), self.origin, *self.shape)

    def write(self, value: Value) -> None:
        def staged() -> None:
            self.b.store(value, self.stack, self.origin)
            self._copy_ragged(to_stack=False)

        self.b.branch(self.fits, lambda: self.b.store(value, self.memory, self.at), staged)

    def _copy_ragged(self, *, to_stack: bool) -> None:
        b = self.b
        extents = [b.min(room, n) for room, n in zip(self.room, self.shape, strict=True)]
        with b.loops(extents) as inner:
            outer = [start + i for start, i in zip(self.at, inner, strict=True)]
            ends = (self.memory, outer), (self.stack, inner)
            source, target = ends if to_stack else reversed(ends)
            b.store(b.load(*source), *target)
