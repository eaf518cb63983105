"""A kernel's buffers, from the tensors that a contraction reads.

One that lies as the kernel wants it is passed as it is. Any other is written by a `linalg.generic`,
which may transpose, broadcast, convert, gather a convolution's windows, or pack.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from operator import or_

from xdsl.dialects.builtin import AffineMapAttr, TensorType, UnitAttr, f32, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap

from tilewright.builder import Builder, Index, Value
from tilewright.dialects.linalg import StructuredOp
from tilewright.formats.panels import PANEL, k_padding, word_type
from tilewright.formats.tiles import WORD, Packing, Tiling
from tilewright.ir import types
from tilewright.transforms.linalg.contractions.expressions import (
    Node,
    Outer,
    Position,
    Read,
    as_indices,
    compute,
    nodes_in,
)
from tilewright.transforms.linalg.contractions.matching import Side
from tilewright.transforms.linalg.generics import (
    elementwise,
    empty_of,
    generic,
    loop_index,
    selecting,
)
from tilewright.transforms.linalg.indices import ceil_div, multiply, product
from tilewright.transforms.linalg.sizes import delinearized, loop_size, written

# From the indices of a word within one matrix: the number of the word in its stream of codes, and
# what gives the row and the column for a place in that stream.
_Word = tuple[Value, Callable[[Value], tuple[Value, Value]]]
_Layout = Callable[..., _Word]


class Operands:
    def __init__(self, b: Builder, op: StructuredOp, depth: Sequence[int]) -> None:
        self.b, self._depth = b, depth
        self._sizes = [written(b, loop_size(op, loop)) for loop in range(len(op.iterators))]
        self._tensors: dict[SSAValue, Value] = {}

    def sizes(self, loops: Sequence[int]) -> list[Index]:
        return [self._sizes[loop] for loop in loops]

    def size(self, loops: Sequence[int]) -> Index:
        return product(self.sizes(loops))

    def dense(
        self,
        node: Node,
        loops: Sequence[int],
        convert: Callable[[Value], Value] | None = None,
        element: Attribute | None = None,
    ) -> Value:
        """With an axis for each of these loops."""
        b, element = self.b, element or node.type
        if isinstance(node, Read) and node.indices == as_indices(loops) and element == node.type:
            return self._tensor(node.array)
        renamed: list[AffineExpr] = [AffineConstantExpr(0)] * len(self._sizes)
        for place, loop in enumerate(loops):
            renamed[loop] = AffineDimExpr(place)
        reads = [each for each in nodes_in(node) if isinstance(each, Read)]
        maps = [
            AffineMap(
                len(loops), 0, tuple(i.replace_dims_and_symbols(renamed, ()) for i in r.indices)
            )
            for r in reads
        ]

        def body(*elements: Value) -> Value:
            def leaf(each: Node) -> Value:
                if isinstance(each, Read):
                    return elements[reads.index(each)]
                return self._at({loop: loop_index(b, i) for i, loop in enumerate(loops)}, each)

            value = compute(b, node, leaf)
            return convert(value) if convert else value

        ins, out = (
            [self._tensor(each.array) for each in reads],
            empty_of(b, element, self.sizes(loops)),
        )
        return generic(b, ins, out, [*maps, selecting(len(loops), range(len(loops)))], body)

    def rows(self, side: Side, *, by_columns: bool = False) -> list[Value]:
        """Unpacked. A format's row scales are all 1."""
        loops = [*self._depth, *side.rows] if by_columns else [*side.rows, *self._depth]
        element = types.from_dtype(side.format.element)
        convert = lambda value: _converted(value, side)  # noqa: E731
        buffers = [self.dense(side.factor.value, [*side.batch, *loops], convert, element)]
        if side.format.row_factor is not None:
            ones = empty_of(self.b, f32, self.sizes([*side.batch, *side.rows]))
            buffers.append(elementwise(self.b, [], ones, lambda: self.b.constant(1, f32)))
        return buffers

    def panels(self, side: Side) -> list[Value]:
        """As in `formats/panels.py`."""
        b, format, k = self.b, side.format, self.size(self._depth)
        word, count = types.from_dtype(word_type(format)), ceil_div(b, self.size(side.rows), PANEL)
        run = k_padding(format)
        words = multiply(ceil_div(b, k, run), run * format.bits // types.bits_of(word))

        def layout(panel: Value, word: Value, lane: Value) -> _Word:
            return word, lambda place: (panel * PANEL + lane, place)

        buffers = [self._packed(side, word, [count, words, PANEL], layout)]
        for plane in format.block_planes:
            shape = [count, ceil_div(b, k, format.block), PANEL]
            buffers.append(
                self._packed(side, types.from_dtype(plane.kernel_type), shape, layout, True)
            )
        return buffers

    def tiles(self, side: Side, packing: Packing) -> list[Value]:
        """As in `formats/tiles.py`."""
        b, format, k = self.b, side.format, self.size(self._depth)
        planes = (
            (packing.elements, WORD, format.bits, k),
            (packing.scales, format.block_planes[0].type, 8, ceil_div(b, k, format.block)),
        )
        buffers = list[Value]()
        for tiling, stored, bits, columns in planes:
            counts = map(ceil_div, (b, b), (self.size(side.rows), columns), tiling.shape)
            shape = [*counts, prod(tiling.shape) * bits // (8 * stored.itemsize)]
            word = types.from_dtype(stored)
            buffers.append(self._packed(side, word, shape, _in_tiles(tiling), bool(buffers)))
        return buffers

    def _packed(
        self,
        side: Side,
        word: Attribute,
        shape: Sequence[Index],
        layout: _Layout,
        of_scales: bool = False,
    ) -> Value:
        """Each word takes its part of a stream of codes. Those past an edge are zeros."""
        b, factor, is_scaled = self.b, side.factor, bool(side.format.block_planes)
        node = (
            factor.scales if of_scales else factor.elements if is_scaled else None
        ) or factor.value
        bits, width = 8 if of_scales else side.format.bits, types.bits_of(word)
        rows, k = (b.operand(self.size(loops)) for loops in (side.rows, self._depth))
        for each in nodes_in(node):
            if isinstance(each, Read):
                self._tensor(each.array)

        def code(row: Value, column: Value) -> Value:
            column *= side.format.block if of_scales else 1
            at = {loop: loop_index(b, i) for i, loop in enumerate(side.batch)}
            at |= self._split(b.min(row, rows - 1), side.rows)
            at |= self._split(b.min(column, k - 1), self._depth)
            value = compute(b, node, lambda each: self._at(at, each))
            value = value if is_scaled else _converted(value, side)
            value = value.cast("bitcast", types.integer(bits))
            return b.select((row < rows) & (column < k), value, 0)

        def body() -> Value:
            number, locate = layout(*(loop_index(b, len(side.batch) + i) for i in range(3)))
            if width % bits == 0:
                count, wide = width // bits, types.integer(width)
                codes = (
                    code(*locate(number * count + i)).cast("extui", wide) for i in range(count)
                )
                return reduce(or_, (each << i * bits for i, each in enumerate(codes))).cast(
                    "bitcast", word
                )
            first, count = number * width // bits, -(-width // bits) + 1
            codes = (code(*locate(first + i)).cast("extui", i64) for i in range(count))
            before = (number * width % bits).cast("index_cast", i64)
            stream = reduce(or_, (each << i * bits for i, each in enumerate(codes)))
            return (stream >> before).cast("trunci", word)

        return elementwise(b, [], empty_of(b, word, [*self.sizes(side.batch), *shape]), body)

    def _split(self, number: Value, loops: Sequence[int]) -> dict[int, Value]:
        return dict(zip(loops, delinearized(number, self.sizes(loops)), strict=True))

    def _at(self, at: dict[int, Value], node: Node) -> Value:
        """A leaf, where the loops have these values."""
        b = self.b

        def index(expression: AffineExpr) -> Value:
            if isinstance(expression, AffineDimExpr):
                return at[expression.position]
            loops = [at.get(loop, b.constant(0)) for loop in range(len(self._sizes))]
            map = AffineMapAttr(AffineMap(len(loops), 0, (expression,)))
            return b.value("affine.apply", loops, types.INDEX, map=map)

        if isinstance(node, Read):
            operands = [self._tensor(node.array), *map(index, node.indices)]
            return b.value("tensor.extract", operands, node.type)
        assert isinstance(node, Outer | Position)
        return b.wrap(node.value) if isinstance(node, Outer) else index(node.index)

    def _tensor(self, array: SSAValue) -> Value:
        if array not in self._tensors:
            value = self.b.wrap(array)
            if not isinstance(array.type, TensorType):
                type = TensorType(value.element, value.shape)
                value = self.b.value("bufferization.to_tensor", [value], type, restrict=UnitAttr())
            self._tensors[array] = value
        return self._tensors[array]


def _converted(value: Value, side: Side) -> Value:
    element = types.from_dtype(side.format.element)
    if side.format.is_integer:
        return value.cast("extui" if side.factor.is_unsigned else "extsi", element)
    return value.to_float(element)


def _in_tiles(tiling: Tiling) -> _Layout:
    bases = {**tiling.rows, **tiling.columns}

    def layout(down: Value, across: Value, word: Value) -> _Word:
        def locate(place: Value) -> tuple[Value, Value]:
            digits, row, column = {}, down, across
            for name in reversed(tiling.stored.split()):
                digits[name], place = place % bases[name], place // bases[name]
            for name, base in tiling.rows.items():
                row = row * base + digits[name]
            for name, base in tiling.columns.items():
                column = column * base + digits[name]
            return row, column

        return word, locate

    return layout
