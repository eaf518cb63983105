"""Views, loads and stores."""

from collections.abc import Sequence

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    BoolAttr,
    IntegerAttr,
    MemRefType,
    StridedLayoutAttr,
    TensorType,
    i32,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.rewriter import InsertPoint

from tilewright.builder.values import CoreBuilder, Index, Value
from tilewright.dialects import memref, vector
from tilewright.formats.arrays import CACHE_LINE
from tilewright.ir import types
from tilewright.ir.layouts import Layout, verified_layout


class MemoryBuilder(CoreBuilder):
    def view(
        self,
        buffer: Value,
        shape: Sequence[Index],
        offset: int = 0,
        *,
        strides: Sequence[Index] | None = None,
    ) -> Value:
        """An array that starts `offset` elements into a flat buffer, by default row-major."""
        strides = strides or _row_major(shape)
        layout = StridedLayoutAttr([_static(stride) for stride in strides], offset)
        type = MemRefType(buffer.element, static_shape(shape), layout)
        op = memref.ReinterpretCastOp.get(
            buffer.ssa, [offset], as_mixed(shape), as_mixed(strides), type
        )
        return self.wrap(self.insert(op).result)

    def subview(
        self, source: Value, offsets: Sequence[Value], shape: Sequence[int], *, drop: int = 0
    ) -> Value:
        """The tile of this shape that starts at run-time offsets, less `drop` leading axes."""
        layout = Layout(verified_layout(source.ssa.type).strides[drop:], DYNAMIC_INDEX).attribute()
        type = MemRefType(source.element, shape[drop:], layout, source.ssa.type.memory_space)
        op = memref.SubviewOp.get(source.ssa, as_mixed(offsets), shape, [1] * len(shape), type)
        return self.wrap(self.insert(op).result)

    def stack_buffer(self, element: Attribute, *shape: int) -> Value:
        """Allocated once, at the top of the function, even when it is asked for in a loop."""
        op = memref.AllocaOp.build(
            operands=[[], []],
            result_types=[MemRefType(element, shape)],
            properties={"alignment": IntegerAttr(CACHE_LINE, 64)},
        )
        with self.at(InsertPoint.at_start(self.entry_block())):
            return self.wrap(self.insert(op).memref)

    def dim(self, source: Value, axis: int) -> Value:
        if (size := source.shape[axis]) != DYNAMIC_INDEX:
            return self.constant(size)
        return self.value("memref.dim", [source, self.constant(axis)], types.INDEX)

    def sizes(self, source: Value) -> list[Index]:
        """Of a memref or a tensor. Static ones are numbers."""
        name = "tensor.dim" if isinstance(source.type, TensorType) else "memref.dim"
        return [
            self.value(name, [source, self.constant(axis)], types.INDEX)
            if size == DYNAMIC_INDEX
            else size
            for axis, size in enumerate(source.shape)
        ]

    def dynamic_sizes(self, type: Attribute, sizes: Sequence[Index]) -> list[Value]:
        """Those that the type leaves open."""
        pairs = zip(types.shape_of(type), sizes, strict=True)
        return [self.operand(size) for stated, size in pairs if stated == DYNAMIC_INDEX]

    def heap_buffer(self, type: Attribute, sizes: Sequence[Index]) -> Value:
        op = memref.AllocOp.build(
            operands=[[size.ssa for size in self.dynamic_sizes(type, sizes)], []],
            result_types=[type],
            properties={"alignment": IntegerAttr(CACHE_LINE, 64)},
        )
        return self.wrap(self.insert(op).memref)

    def cast_memref(self, source: Value, type: Attribute) -> Value:
        return source if source.type == type else self.value("memref.cast", [source], type)

    def address(self, source: Value) -> Value:
        """Of a view's first element, in bytes."""
        base = MemRefType(source.element, [], memory_space=source.ssa.type.memory_space)
        numbers = [types.INDEX] * (1 + 2 * len(source.shape))
        offset = self.op("memref.extract_strided_metadata", [source], [base, *numbers]).results[1]
        pointer = self.value("memref.extract_aligned_pointer_as_index", [source], types.INDEX)
        return pointer + self.wrap(offset) * -(-types.bits_of(source.type) // 8)

    def load(
        self, source: Value, at: Sequence[Index], *shape: int, alignment: int | None = None
    ) -> Value:
        """A vector of this shape, or one element. It must lie within bounds."""
        operands = [source, *map(self.operand, at)]
        if not shape:
            return self.value("memref.load", operands, source.element)
        type = types.vector(source.element, *shape)
        return self.value("vector.load", operands, type, **_aligned(alignment))

    def store(
        self, value: Value, target: Value, at: Sequence[Index], *, alignment: int | None = None
    ) -> None:
        name = "memref.store" if value.type == target.element else "vector.store"
        self.op(name, [value, target, *map(self.operand, at)], [], _aligned(alignment))

    def read(
        self, source: Value, at: Sequence[Index], *shape: int, in_bounds: bool = False
    ) -> Value:
        """Like `load`, with zeros for what lies past the end of a dimension."""
        op = vector.TransferReadOp(
            source.ssa,
            [self.operand(index).ssa for index in at],
            self.constant(0, source.element).ssa,
            types.vector(source.element, *shape),
            _bounds(in_bounds, len(shape)),
        )
        return self.wrap(self.insert(op).result)

    def write(
        self, value: Value, target: Value, at: Sequence[Index], *, in_bounds: bool = False
    ) -> None:
        """Like `store`, but drops what lies past the end of a dimension."""
        indices = [self.operand(index).ssa for index in at]
        bounds = _bounds(in_bounds, len(value.shape))
        self.insert(vector.TransferWriteOp(value.ssa, target.ssa, indices, in_bounds=bounds))

    def prefetch(self, source: Value, at: Sequence[Index], *, level: int = 1) -> None:
        """Into the cache of this level."""
        properties = {
            "isWrite": BoolAttr.from_bool(False),
            "localityHint": IntegerAttr(4 - level, i32),
            "isDataCache": BoolAttr.from_bool(True),
        }
        self.op("memref.prefetch", [source, *map(self.operand, at)], [], properties)


def _row_major(shape: Sequence[Index]) -> list[Index]:
    strides: list[Index] = [1]
    for size in reversed(shape[1:]):
        inner = strides[0]
        strides.insert(0, inner * size if isinstance(inner, Value) else size * inner)
    return strides


def _aligned(alignment: int | None) -> dict[str, Attribute]:
    return {} if alignment is None else {"alignment": IntegerAttr(alignment, 64)}


def _bounds(in_bounds: bool, rank: int) -> Attribute:
    return ArrayAttr([BoolAttr.from_bool(in_bounds)] * rank)


def _static(index: Index) -> int | None:
    return None if isinstance(index, Value) else index


def static_shape(shape: Sequence[Index]) -> list[int]:
    return [DYNAMIC_INDEX if isinstance(size, Value) else size for size in shape]


def as_mixed(indices: Sequence[Index]) -> list[SSAValue | int]:
    return [index.ssa if isinstance(index, Value) else index for index in indices]
