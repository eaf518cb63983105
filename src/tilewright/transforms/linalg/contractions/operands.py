"""A kernel's buffers, from the tensors that a contraction reads.

One that lies as the kernel wants it is passed as it is. Any other is written by a `linalg.generic`,
which may transpose, broadcast, convert, or gather a convolution's windows.
"""

from collections.abc import Sequence
from functools import partial

from xdsl.dialects.builtin import AffineMapAttr, TensorType, UnitAttr, f32
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap

from tilewright.builder import Builder, Index, Value
from tilewright.dialects.linalg import StructuredOp
from tilewright.ir import types
from tilewright.transforms.linalg.contractions.expressions import (
    Node,
    Outer,
    Position,
    Read,
    as_indices,
    compute,
    nodes_in,
    substituted,
)
from tilewright.transforms.linalg.contractions.matching import Side
from tilewright.transforms.linalg.generics import (
    elementwise,
    empty_of,
    generic,
    loop_index,
    selecting,
)
from tilewright.transforms.linalg.indices import product
from tilewright.transforms.linalg.sizes import delinearized, loop_size, written


class Operands:
    def __init__(self, b: Builder, op: StructuredOp, depth: Sequence[int]) -> None:
        self.b, self.depth = b, depth
        self._sizes = [written(b, loop_size(op, loop)) for loop in range(len(op.iterators))]
        self._tensors: dict[SSAValue, Value] = {}

    def sizes(self, loops: Sequence[int]) -> list[Index]:
        return [self._sizes[loop] for loop in loops]

    def size(self, loops: Sequence[int]) -> Index:
        return product(self.sizes(loops))

    def dense(self, node: Node, loops: Sequence[int], side: Side | None = None) -> Value:
        """With an axis for each of these loops. That of a factor has its side's format."""
        b, element = self.b, types.from_dtype(side.format.element) if side else node.type
        if isinstance(node, Read) and node.indices == as_indices(loops) and element == node.type:
            return self._tensor(node.array)
        rank, reads = len(loops), [each for each in nodes_in(node) if isinstance(each, Read)]
        renamed = as_indices([loops.index(i) if i in loops else 0 for i in range(len(self._sizes))])
        maps = [AffineMap(rank, 0, substituted(each.indices, renamed)) for each in reads]

        def body(*elements: Value) -> Value:
            known: dict[Node, Value] = dict(zip(reads, elements, strict=False))
            value = compute(
                b, node, lambda n: known[n] if n in known else self._at(self._counters(loops), n)
            )
            return converted(value, side) if side else value

        ins = [self._tensor(each.array) for each in reads]
        out = empty_of(b, element, self.sizes(loops))
        return generic(b, ins, out, [*maps, selecting(rank, range(rank))], body)

    def rows(self, side: Side, *, by_columns: bool = False) -> list[Value]:
        """Unpacked. A format's row scales are all 1."""
        loops = [*self.depth, *side.rows] if by_columns else [*side.rows, *self.depth]
        buffers = [self.dense(side.factor.value, [*side.batch, *loops], side)]
        if side.format.row_factor is not None:
            ones = empty_of(self.b, f32, self.sizes([*side.batch, *side.rows]))
            buffers.append(elementwise(self.b, [], ones, lambda: self.b.constant(1, f32)))
        return buffers

    def open(self, node: Node) -> None:
        """Make tensors of the memrefs that it reads, ahead of any body that needs them."""
        for each in nodes_in(node):
            if isinstance(each, Read):
                self._tensor(each.array)

    def element(self, node: Node, side: Side, row: Value, column: Value) -> Value:
        """Of a factor as a matrix, in the body of an op whose first loops are the batch."""
        at = self._counters(side.batch)
        for number, loops in (row, side.rows), (column, self.depth):
            at |= zip(loops, delinearized(number, self.sizes(loops)), strict=True)
        return compute(self.b, node, partial(self._at, at))

    def _counters(self, loops: Sequence[int]) -> dict[int, Value]:
        return {loop: loop_index(self.b, place) for place, loop in enumerate(loops)}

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


def converted(value: Value, side: Side) -> Value:
    element = types.from_dtype(side.format.element)
    if side.format.is_integer:
        return value.cast("extui" if side.factor.is_unsigned else "extsi", element)
    return value.to_float(element)
