"""Which consecutive ops may share their first loops, so that a row stays in the cache.

The steps of a softmax or a layer norm each read only the row that the step before wrote.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineDimExpr

from tilewright.dialects.linalg.structured import is_array
from tilewright.ir.types import shape_of
from tilewright.transforms.linalg.aliases import may_overlap, memrefs_of, touches_no_memory
from tilewright.transforms.linalg.loops.nest import Nest

_MAX_OPS = 16  # in one group, whose buffers are all alive at once
_REGROUPINGS = ("memref.collapse_shape", "memref.expand_shape")


@dataclass
class Rows:
    nests: list[Nest]
    depth: int  # how many outer loops they share
    deallocs: list[Operation] = field(default_factory=list)  # between them, which must now wait


class _Access(NamedTuple):
    memref: SSAValue
    axes: tuple[int, ...] | None  # that the shared loops index, not counting those of size 1
    writes: bool


def group_by_rows(depths: Mapping[Nest, int | None]) -> list[Rows]:
    """`depths` has the nests in order, each with the most loops that it would like to share.

    One with None stays alone.
    """
    groups: list[Rows] = []
    for nest, depth in depths.items():
        if (
            groups
            and depth is not None
            and (deallocs := _joins(groups[-1], nest, depth)) is not None
        ):
            groups[-1].nests.append(nest)
            groups[-1].deallocs += deallocs
        else:
            groups.append(Rows([nest], depth or 0))
    return groups


def _joins(group: Rows, nest: Nest, depth: int) -> list[Operation] | None:
    """The deallocs that lie before it, if the nest can be the next of the group."""
    is_one_for_each_row = len(nest.outer) == group.depth and not nest.inner
    if not group.depth > 0 or len(group.nests) == _MAX_OPS:
        return None
    if depth < group.depth and not is_one_for_each_row:
        return None
    deallocs, op = [], nest.op.prev_op
    while op is not group.nests[-1].op:
        if op is None or not (op.name == "memref.dealloc" or touches_no_memory(op)):
            return None
        deallocs += [op] * (op.name == "memref.dealloc")
        op = op.prev_op
    earlier = [access for each in group.nests for access in _accesses(each, group.depth)]
    has_same_rows = False
    for old, new in product(earlier, _accesses(nest, group.depth)):
        is_same_row = old.memref is new.memref and old.axes == new.axes is not None
        if not is_same_row and (old.writes or new.writes) and may_overlap(old.memref, new.memref):
            return None
        has_same_rows |= is_same_row  # which also shows that the loops have the same sizes
    return deallocs if has_same_rows else None


def _accesses(nest: Nest, depth: int) -> Iterator[_Access]:
    op, shared = nest.op, [*map(AffineDimExpr, nest.outer[:depth])]
    for k, (operand, indexing) in enumerate(zip(op.operands, op.maps, strict=True)):
        if is_array(operand.type):
            pairs = zip(indexing.results, shape_of(operand.type), strict=True)
            indices = [index for index, size in pairs if size != 1]
            axes = tuple(map(indices.index, shared)) if {*shared} <= {*indices} else None
            yield _Access(_without_ones(operand), axes, k >= len(op.ins))
    for each in op.body.ops:
        yield from (_Access(memref, None, False) for memref in memrefs_of(each))


def _without_ones(memref: SSAValue) -> SSAValue:
    """Looks through views that only add or remove dimensions of size 1."""
    while isinstance(memref, OpResult) and memref.op.name in _REGROUPINGS:
        source = memref.op.operands[0]
        before, after = ([n for n in shape_of(each.type) if n != 1] for each in (source, memref))
        if before != after:
            break
        memref = source
    return memref
