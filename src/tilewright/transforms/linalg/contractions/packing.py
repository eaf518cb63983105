"""Packing a factor as a kernel reads it: the layouts of `formats/`, as `linalg.generic`.

Each word of a buffer gathers its part of a stream of codes. Those past an edge are zeros.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from operator import or_

from xdsl.dialects.builtin import i64
from xdsl.ir import Attribute

from tilewright.builder import Index, Value
from tilewright.formats.dtypes import DType
from tilewright.formats.panels import PANEL, k_padding, word_type
from tilewright.formats.tiles import WORD, Packing, Tiling
from tilewright.ir import types
from tilewright.transforms.linalg.contractions.expressions import Node
from tilewright.transforms.linalg.contractions.matching import Side
from tilewright.transforms.linalg.contractions.operands import Operands, converted
from tilewright.transforms.linalg.generics import elementwise, empty_of, loop_index
from tilewright.transforms.linalg.indices import ceil_div, multiply
from tilewright.transforms.linalg.sizes import delinearized


@dataclass(frozen=True)
class _Plane:
    """A matrix of codes, with a row for each of the factor's."""

    bits: int
    columns: Index
    code: Callable[[Value, Value], Value]  # at a row and a column


def panels(o: Operands, side: Side) -> list[Value]:
    """A stream is one row, and a panel interleaves those of sixteen."""
    b, format, (elements, *scales) = o.b, side.format, _planes(o, side)
    run, word = k_padding(format), word_type(format)
    words = multiply(ceil_div(b, elements.columns, run), run * format.bits // (8 * word.itemsize))

    def write(plane: _Plane, stored: DType, count: Index) -> Value:
        def word_at(panel: Value, number: Value, lane: Value) -> Value:
            return _word(plane, stored, number, lambda place: (panel * PANEL + lane, place))

        return _buffer(
            o, side, stored, [ceil_div(b, o.size(side.rows), PANEL), count, PANEL], word_at
        )

    sides = zip(scales, format.block_planes, strict=True)
    return [write(elements, word, words), *(write(s, p.kernel_type, s.columns) for s, p in sides)]


def tiles(o: Operands, side: Side, packing: Packing) -> list[Value]:
    """A stream is one tile."""

    def write(plane: _Plane, tiling: Tiling, stored: DType) -> Value:
        def word_at(down: Value, across: Value, number: Value) -> Value:
            return _word(plane, stored, number, partial(_in_tile, tiling, down, across))

        counts = map(partial(ceil_div, o.b), (o.size(side.rows), plane.columns), tiling.shape)
        words = prod(tiling.shape) * plane.bits // (8 * stored.itemsize)
        return _buffer(o, side, stored, [*counts, words], word_at)

    (elements, scales), (stored,) = _planes(o, side), side.format.block_planes
    return [write(elements, packing.elements, WORD), write(scales, packing.scales, stored.type)]


def _planes(o: Operands, side: Side) -> list[_Plane]:
    """The elements, and any scales."""
    b, factor, format = o.b, side.factor, side.format
    rows, k = (b.operand(o.size(loops)) for loops in (side.rows, o.depth))
    o.open(factor.value)

    def code(node: Node, block: int, row: Value, column: Value) -> Value:
        column *= block
        value = o.element(node, side, b.min(row, rows - 1), b.min(column, k - 1))
        value = value if format.block_planes else converted(value, side)
        bits = value.cast("bitcast", types.integer(types.bits_of(value.type)))
        return b.select((row < rows) & (column < k), bits, 0)

    columns = o.size(o.depth)
    if not format.block_planes:
        return [_Plane(format.bits, columns, partial(code, factor.value, 1))]
    assert factor.elements is not None and factor.scales is not None
    return [
        _Plane(format.bits, columns, partial(code, factor.elements, 1)),
        _Plane(8, ceil_div(b, columns, format.block), partial(code, factor.scales, format.block)),
    ]


def _buffer(
    o: Operands, side: Side, stored: DType, shape: Sequence[Index], word_at: Callable[..., Value]
) -> Value:
    """The batch's axes come before `shape`."""
    b = o.b
    out = empty_of(b, types.from_dtype(stored), [*o.sizes(side.batch), *shape])
    axes = range(len(side.batch), len(out.shape))
    return elementwise(b, [], out, lambda: word_at(*(loop_index(b, axis) for axis in axes)))


def _word(
    plane: _Plane, stored: DType, number: Value, locate: Callable[[Value], tuple[Value, Value]]
) -> Value:
    """`locate` gives the row and the column of a place in the stream."""
    bits, width = plane.bits, 8 * stored.itemsize

    def joined(first: Value, count: int, type: Attribute) -> Value:
        codes = (plane.code(*locate(first + i)).cast("extui", type) for i in range(count))
        return reduce(or_, (each << i * bits for i, each in enumerate(codes)))

    if width % bits == 0:
        word = joined(number * (width // bits), width // bits, types.integer(width))
    else:  # it may begin and end inside a code
        run = joined(number * width // bits, -(-width // bits) + 1, i64)
        word = (run >> (number * width % bits).cast("index_cast", i64)).cast(
            "trunci", types.integer(width)
        )
    return word.cast("bitcast", types.from_dtype(stored))


def _in_tile(tiling: Tiling, row: Value, column: Value, place: Value) -> tuple[Value, Value]:
    """From a tile's row and column, to those of a place in it."""
    names, bases = tiling.stored.split(), {**tiling.rows, **tiling.columns}
    digits = dict(zip(names, delinearized(place, [bases[name] for name in names]), strict=True))
    for name, base in tiling.rows.items():
        row = row * base + digits[name]
    for name, base in tiling.columns.items():
        column = column * base + digits[name]
    return row, column
