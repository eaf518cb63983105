"""Folding transposes into reads. This stands on its own: it needs no group to convert."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, BoolAttr
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.rewriter import InsertPoint
from xdsl.traits import MemoryEffectKind, get_effects

from tilewright.builder import Builder, Value
from tilewright.builder.vectors import matmul_layout
from tilewright.dialects import arith, vector
from tilewright.ir.traversal import nested_ops
from tilewright.ir.types import element_of, with_element
from tilewright.transforms.gpu.vector_to_gpu.groups import INTEGER_EXTENSIONS
from tilewright.transforms.gpu.vector_to_gpu.matmuls import Factor, factors_of
from tilewright.transforms.gpu.vector_to_gpu.tiles import stays_in_bounds
from tilewright.transforms.rewrite import (
    UNRELATED,
    Declined,
    Rewrite,
    apply_rewrites,
    ignore_remark,
)


def fold_transposes_into_reads(root: Operation) -> None:
    reads = _Reads(root)
    apply_rewrites(root, [_FoldTranspose(reads), _FoldContractLayout(reads)], ignore_remark)


class _Source(NamedTuple):
    read: vector.TransferReadOp
    extension: Operation | None


def _source_of(value: SSAValue) -> _Source | None:
    """The whole, unmasked read that gives this value and nothing else, perhaps extended."""
    extension = None
    if value.has_one_use() and isinstance(value.owner, (arith.ExtFOp, *INTEGER_EXTENSIONS)):
        extension, value = value.owner, value.owner.operands[0]
    read = value.owner
    if not (value.has_one_use() and isinstance(read, vector.TransferReadOp)):
        return None
    is_plain = read.mask is None and element_of(read.source.type) == element_of(value.type)
    return _Source(read, extension) if is_plain and stays_in_bounds(read) else None


def _may_write(op: Operation) -> bool:
    effects = None if op.regions else get_effects(op)
    return effects is None or any(effect.kind != MemoryEffectKind.READ for effect in effects)


class _Reads:
    """Writes permuted reads: at their user if memory is the same there, or else in place."""

    def __init__(self, root: Operation) -> None:
        # Two ops have the same number if they share a block and nothing between them may write.
        self._stretch: dict[Operation, int] = {}
        for number, op in enumerate(nested_ops(root)):
            previous = op.prev_op
            if previous is None or _may_write(previous):
                self._stretch[op] = number
            else:
                self._stretch[op] = self._stretch[previous]

    def permuted(self, source: _Source, order: Sequence[int], user: Operation, b: Builder) -> Value:
        read, extension = source
        dims, old = vector.dims_of(read.result.type), read.permutation_map.data
        new = AffineMap(old.num_dims, 0, tuple(old.results[axis] for axis in order))
        stretch = self._stretch[read]
        with b.at(InsertPoint.before(user if self._stretch[user] == stretch else read)):
            op = b.insert(
                vector.TransferReadOp(
                    read.source,
                    read.indices,
                    read.padding,
                    vector.vector_of(element_of(read.result.type), [dims[axis] for axis in order]),
                    ArrayAttr([BoolAttr.from_bool(True)] * len(order)),
                    AffineMapAttr(new),
                )
            )
        self._stretch[op] = stretch
        result = b.wrap(op.result)
        if extension is None:
            return result
        wide = with_element(result.type, element_of(extension.results[0].type))
        return b.value(extension.name, [result], wide, **extension.properties)


class _FoldTranspose(Rewrite[vector.TransposeOp, _Source]):
    """`transpose(extend(read))` becomes `extend(read)`, with the read's map permuted."""

    roots = (vector.TransposeOp,)

    def __init__(self, reads: _Reads) -> None:
        self._reads = reads

    def match(self, op: vector.TransposeOp) -> _Source | Declined:
        return _source_of(op.vector) or UNRELATED

    def rewrite(self, op: vector.TransposeOp, match: _Source, b: Builder) -> Sequence[Value]:
        return [self._reads.permuted(match, op.permutation.get_values(), op, b)]


class _FoldContractLayout(Rewrite[vector.ContractionOp, Sequence[Factor]]):
    """A product becomes (m, k) × (k, n), if each factor that is the other way round is a read."""

    roots = (vector.ContractionOp,)

    def __init__(self, reads: _Reads) -> None:
        self._reads = reads

    def match(self, op: vector.ContractionOp) -> Sequence[Factor] | Declined:
        factors = factors_of(op)
        if isinstance(factors, Declined) or isinstance(op.parent_op(), vector.MaskOp):
            return UNRELATED
        sources = [_source_of(value) for value, transposed in factors if transposed]
        return factors if sources and all(sources) else UNRELATED

    def rewrite(
        self, op: vector.ContractionOp, match: Sequence[Factor], b: Builder
    ) -> Sequence[Value]:
        def row_major(factor: Factor) -> Value:
            source = _source_of(factor.value) if factor.transposed else None
            return self._reads.permuted(source, (1, 0), op, b) if source else b.wrap(factor.value)

        operands = [*map(row_major, match), b.wrap(op.acc)]
        new = b.op(op.name, operands, op.result_types, op.properties | matmul_layout())
        new.attributes.update(op.attributes)
        return [b.wrap(new.results[0])]
