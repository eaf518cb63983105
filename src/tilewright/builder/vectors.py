"""Rearranging and multiplying vectors."""

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    ArrayAttr,
    BytesAttr,
    DenseArrayBase,
    StringAttr,
    i64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from tilewright.builder.values import CoreBuilder, Index, Value
from tilewright.dialects.arith.constants import splat_bits
from tilewright.dialects.llvm import CallIntrinsicOp
from tilewright.dialects.vector import BroadcastOp, IteratorType, IteratorTypeAttr, i64_array
from tilewright.ir import types

_MK, _KN, _NK, _MN = (
    AffineMapAttr(AffineMap(3, 0, tuple(map(AffineExpr.dimension, loops))))
    for loops in ((0, 2), (2, 1), (1, 2), (0, 1))
)
_COLUMN_MAPS = ArrayAttr(
    AffineMapAttr(AffineMap.from_callable(indices))
    for indices in (lambda n, k: (k, n), lambda n, k: (k, n), lambda n, k: (n,))
)
_MATMUL_ITERATORS = ArrayAttr(
    map(IteratorTypeAttr, (IteratorType.PARALLEL, IteratorType.PARALLEL, IteratorType.REDUCTION))
)


def matmul_layout(*, by_rows: bool = False) -> dict[str, Attribute]:
    """The properties of the contract that `VectorBuilder.matmul` writes."""
    maps = ArrayAttr([_MK, _NK if by_rows else _KN, _MN])
    return {"indexing_maps": maps, "iterator_types": _MATMUL_ITERATORS}


class VectorBuilder(CoreBuilder):
    def zeros(self, element: Attribute, *shape: int) -> Value:
        return self.constant(0, types.vector(element, *shape))

    def broadcast(self, value: Value, *shape: int) -> Value:
        return self.value("vector.broadcast", [value], types.vector(value.element, *shape))

    def broadcast_to(self, value: Value, type: Attribute) -> Value:
        return value if value.type == type else self.value("vector.broadcast", [value], type)

    def splat_like(self, splat: SSAValue, type: Attribute) -> Value:
        """A splat constant, or a broadcast scalar, in another shape or as a scalar."""
        if isinstance(splat.owner, BroadcastOp):
            return self.broadcast_to(self.wrap(splat.owner.source), type)
        bits = splat_bits(splat)
        assert bits is not None
        return self.local_constant(bits, type)

    def extract(self, source: Value, *position: Index, type: Attribute | None = None) -> Value:
        """`type` must be given if the result is scalable."""
        if not position:
            return source
        if type is None:
            rest = source.shape[len(position) :]
            type = types.vector(source.element, *rest) if rest else source.element
        return self._at_position("vector.extract", [source], position, type)

    def replace(self, whole: Value, part: Value, *position: Index) -> Value:
        return self._at_position("vector.insert", [part, whole], position, whole.type)

    def _at_position(
        self, name: str, operands: list[Value], position: Sequence[Index], type: Attribute
    ) -> Value:
        dynamic = [each for each in position if isinstance(each, Value)]
        static = _integers(DYNAMIC_INDEX if isinstance(each, Value) else each for each in position)
        return self.value(name, operands + dynamic, type, static_position=static)

    def stack(self, rows: Sequence[Value]) -> Value:
        """The vector whose first dimension holds these."""
        result = self.zeros(rows[0].element, len(rows), *rows[0].shape)
        for index, row in enumerate(rows):
            result = self.replace(result, row, index)
        return result

    def shuffle(self, first: Value, second: Value, picks: Iterable[int]) -> Value:
        """Along the first dimension, numbered through the first vector and then the second."""
        mask = _integers(picks)
        type = types.vector(first.element, len(mask), *first.shape[1:])
        return self.value("vector.shuffle", [first, second], type, mask=mask)

    def slice(self, source: Value, start: int, size: int) -> Value:
        if source.shape == (size,):
            return source
        return self.shuffle(source, source, range(start, start + size))

    def tile(self, source: Value, at: Sequence[int], shape: Sequence[int]) -> Value:
        if source.shape == tuple(shape):
            return source
        lists = {"offsets": at, "sizes": shape, "strides": [1] * len(shape)}
        fields = {name: i64_array(numbers) for name, numbers in lists.items()}
        type = types.vector(source.element, *shape)
        return self.value("vector.extract_strided_slice", [source], type, **fields)

    def concatenate(self, parts: Sequence[Value]) -> Value:
        if len(parts) == 1:
            return parts[0]
        middle = len(parts) // 2
        first, second = self.concatenate(parts[:middle]), self.concatenate(parts[middle:])
        return self.shuffle(first, second, range(first.shape[0] + second.shape[0]))

    def transpose(self, source: Value, order: Sequence[int] = (1, 0)) -> Value:
        type = types.vector(source.element, *(source.shape[axis] for axis in order))
        return self.value("vector.transpose", [source], type, permutation=_integers(order))

    def reshape(self, source: Value, *shape: int) -> Value:
        if source.shape == shape:
            return source
        return self.value("vector.shape_cast", [source], types.vector(source.element, *shape))

    def from_elements(self, scalars: Sequence[Value]) -> Value:
        type = types.vector(scalars[0].type, len(scalars))
        return self.value("vector.from_elements", scalars, type)

    def reinterpret(self, source: Value, element: Attribute) -> Value:
        """The same bits as other elements. The last dimension grows or shrinks to fit."""
        *outer, last = source.shape
        count = last * types.bits_of(source.type) // types.bits_of(element)
        return self.value("vector.bitcast", [source], types.vector(element, *outer, count))

    def matmul(self, lhs: Value, rhs: Value, acc: Value, *, by_rows: bool = False) -> Value:
        """acc[m, n] + the sum over k of lhs[m, k] × rhs[k, n], or × rhs[n, k] if `by_rows`."""
        layout = matmul_layout(by_rows=by_rows)
        return self.value("vector.contract", [lhs, rhs, acc], acc.type, **layout)

    def column_dots(self, lhs: Value, rhs: Value, acc: Value) -> Value:
        """acc[n] + the sum over k of lhs[k, n] × rhs[k, n]."""
        return self.value(
            "vector.contract",
            [lhs, rhs, acc],
            acc.type,
            indexing_maps=_COLUMN_MAPS,
            iterator_types=ArrayAttr(_MATMUL_ITERATORS.data[1:]),
        )

    def multiply_add(self, lhs: Value, rhs: Value, acc: Value, is_fused: bool) -> Value:
        if is_fused and not types.is_integer(acc.type):
            return self.value("vector.fma", [lhs, rhs, acc], acc.type)
        return lhs * rhs + acc

    def intrinsic(self, name: str, operands: Sequence[Value], type: Attribute) -> Value:
        call = CallIntrinsicOp.build(
            operands=[[operand.ssa for operand in operands], []],
            result_types=[type],
            properties={"intrin": StringAttr(name)},
        )
        return self.wrap(self.insert(call).results[0])


def _integers(values: Iterable[int]) -> DenseArrayBase:
    # Much faster than `from_list`, which checks the range of each value.
    return DenseArrayBase(i64, BytesAttr(i64.pack(list(values))))
