"""One index map for each kind of view: where an element of the view lies in its source."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import SSAValue

from tilewright.dialects import memref
from tilewright.dialects.affine import Role, Roles
from tilewright.dialects.affine.roles import size_operands
from tilewright.dialects.arith import constant_int
from tilewright.ir.types import shape_of
from tilewright.transforms.generic.alias_folding.indices import IndexWriter
from tilewright.transforms.generic.alias_folding.polynomials import Polynomial


class Reach(Enum):
    """What an access touches, and so what it promises about its indices."""

    ELEMENT = auto()  # each index is in bounds
    MEMORY = auto()  # together they give an address in the buffer
    PERHAPS_NOTHING = auto()  # it may be all masked off


class Run(NamedTuple):
    """How some consecutive positions along one dimension of a view lie in the source."""

    axis: int  # the source's dimension that is nearest in meaning
    is_consecutive: bool  # they are consecutive along it too
    ends_together: bool = False  # a position is past the end of both dimensions or of neither
    carries: bool = False  # a position out of bounds may put another dimension out of bounds


class View(ABC):
    def __init__(self, op: memref.SubviewOp | memref.ExpandShapeOp | memref.CollapseShapeOp):
        self.source: SSAValue = op.source
        self.source_shape = shape_of(op.source.type)
        self.type = op.result.type
        self.shape = shape_of(op.result.type)

    @abstractmethod
    def resolve(self, at: Sequence[Polynomial], w: IndexWriter, reach: Reach) -> list[Polynomial]:
        """The indices into the source."""

    @abstractmethod
    def run(self, axis: int, start: int | None, count: int | None) -> Run | None:
        """For `count` positions from `start`, where known. None if the source has rank 0."""

    @abstractmethod
    def keeps_affine(self, at: Sequence[Sequence[SSAValue]], roles: Roles) -> bool:
        """Whether valid affine indices, computed from these values, resolve to valid ones."""


class Subview(View):
    """source[offset + index * step], and just the offset for a dimension that is dropped."""

    def __init__(self, op: memref.SubviewOp) -> None:
        super().__init__(op)
        self.offsets, self.sizes, self.steps = op.lists()
        self.kept = op.kept_dimensions()

    def resolve(self, at: Sequence[Polynomial], w: IndexWriter, reach: Reach) -> list[Polynomial]:
        indices = [Polynomial.of(offset) for offset in self.offsets]
        for axis, index in zip(self.kept, at, strict=True):
            indices[axis] += index * Polynomial.of(self.steps[axis])
        return indices

    def run(self, axis: int, start: int | None, count: int | None) -> Run:
        axis = self.kept[axis]
        offset, size, step = (
            _number(each[axis]) for each in (self.offsets, self.sizes, self.steps)
        )
        end = None if offset is None or size is None else offset + size
        return Run(axis, step == 1, step == 1 and end == self.source_shape[axis])

    def keeps_affine(self, at: Sequence[Sequence[SSAValue]], roles: Roles) -> bool:
        for axis, values in zip(self.kept, at, strict=True):
            needed = Role.SYMBOL if _least_role(values, roles) < Role.SYMBOL else Role.DIMENSION
            if _least_role([self.steps[axis]], roles) < needed:
                return False
        return _least_role(self.offsets, roles) >= Role.DIMENSION


class Expansion(View):
    """Each group of the view's indices is the digits of one index into the source."""

    def __init__(self, op: memref.ExpandShapeOp) -> None:
        super().__init__(op)
        self.groups = op.groups()
        self.given_sizes = memref.mixed(op.static_output_shape, op.output_shape)
        self.sizes = [size if (n := _number(size)) is None else n for size in self.given_sizes]

    def resolve(self, at: Sequence[Polynomial], w: IndexWriter, reach: Reach) -> list[Polynomial]:
        return [
            w.linearize(
                [at[a] for a in group],
                [self.sizes[a] for a in group],
                disjoint=reach is Reach.ELEMENT,
            )
            if group[1:]
            else at[group[0]]
            for group in self.groups
        ]

    def run(self, axis: int, start: int | None, count: int | None) -> Run | None:
        for source_axis, group in enumerate(self.groups):
            if axis in group:
                larger = [other for other in group if other != axis and self.sizes[other] != 1]
                return Run(source_axis, all(other < axis for other in larger), not larger)
        return None

    def keeps_affine(self, at: Sequence[Sequence[SSAValue]], roles: Roles) -> bool:
        used = [self.sizes[axis] for group in self.groups if group[1:] for axis in group]
        return _least_role(used, roles) >= Role.DIMENSION


class Collapse(View):
    """The digits of each of the view's indices are a group of indices into the source."""

    def __init__(self, op: memref.CollapseShapeOp) -> None:
        super().__init__(op)
        self.groups = op.groups()

    def resolve(self, at: Sequence[Polynomial], w: IndexWriter, reach: Reach) -> list[Polynomial]:
        if not self.groups:
            return [Polynomial.of(0)] * len(self.source_shape)
        indices = []
        for group, index in zip(self.groups, at, strict=True):
            if len(group) == 1:
                indices.append(index)
                continue
            if reach is Reach.PERHAPS_NOTHING:
                # The index may lie anywhere, so there is no outer bound to promise. The source may
                # be empty too, and sizes are divisors.
                basis = [w.at_least_one(size) for size in self._source_sizes(group[1:], w)]
                indices += w.delinearize(index, basis, len(group))
            else:
                indices += w.delinearize(index, self._source_sizes(group, w), len(group))
        return indices

    def _source_sizes(self, axes: Sequence[int], w: IndexWriter) -> memref.Mixed:
        """Asking a view for its sizes at run time would keep it from being removed."""
        below = view_of(self.source)
        if isinstance(below, Subview):
            return [below.sizes[below.kept[axis]] for axis in axes]
        if isinstance(below, Expansion):
            return [below.given_sizes[axis] for axis in axes]
        return w.sizes(self.source, axes)

    def run(self, axis: int, start: int | None, count: int | None) -> Run:
        group = self.groups[axis]
        larger = [each for each in group if self.source_shape[each] != 1] or group[-1:]
        row = self.source_shape[larger[-1]]
        in_one_row = (
            start is not None and count is not None and row > 0 and start % row + count <= row
        )
        return Run(larger[-1], len(larger) == 1 or in_one_row, len(group) == 1, len(group) > 1)

    def keeps_affine(self, at: Sequence[Sequence[SSAValue]], roles: Roles) -> bool:
        for axis in (axis for group in self.groups if group[1:] for axis in group):
            if self.source_shape[axis] == DYNAMIC_INDEX:
                sizes = size_operands(self.source, axis)
                if sizes is None or _least_role(sizes, roles) < Role.SYMBOL:
                    return False
        return True


def view_of(value: SSAValue) -> View | None:
    op = value.owner
    if isinstance(op, memref.SubviewOp):
        return Subview(op)
    if isinstance(op, memref.ExpandShapeOp):
        return Expansion(op)
    return Collapse(op) if isinstance(op, memref.CollapseShapeOp) else None


def is_deeper_than(value: SSAValue, limit: int) -> bool:
    """Whether more than `limit` views lie between a value and its memory."""
    for _ in range(limit + 1):
        op = value.owner
        if not isinstance(op, memref.SubviewOp | memref.ExpandShapeOp | memref.CollapseShapeOp):
            return False
        value = op.source
    return True


def _number(item: SSAValue | int) -> int | None:
    return item if isinstance(item, int) else constant_int(item)


def _least_role(items: memref.Mixed, roles: Roles) -> Role:
    return min((roles.of(each) for each in items if not isinstance(each, int)), default=Role.SYMBOL)
