"""Inserting one vector into another, as unrolling does to join the results of its contracts."""

from collections.abc import Callable
from math import prod

import numpy as np
from xdsl.ir import Operation, SSAValue

from tilewright.builder import Builder
from tilewright.dialects.vector import InsertOp, InsertStridedSliceOp
from tilewright.dialects.vector.slices import i64_values
from tilewright.formats.dtypes import Array
from tilewright.ir import types
from tilewright.transforms.gpu.distribution.fragments import Pick, Picks, Table, flat
from tilewright.transforms.gpu.distribution.lane_numbers import LaneNumbers
from tilewright.transforms.matrix.moves import look_up


def inserted_box(op: Operation) -> tuple[slice, ...] | None:
    """The part of its result that its first operand fills, if it inserts a vector there."""
    if not isinstance(op, InsertOp | InsertStridedSliceOp):
        return None
    part, shape = (types.shape_of(each.type) for each in op.operands[:2])
    given = op.static_position.get_values() if isinstance(op, InsertOp) else i64_values(op.offsets)
    if not part or min(given, default=0) < 0:
        return None
    starts, sizes = (*given, *[0] * len(shape)), (*[1] * (len(shape) - len(part)), *part)
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=False))


def _positions(op: Operation) -> Array:
    shape = types.shape_of(op.results[0].type)
    return np.arange(prod(shape)).reshape(shape)


def repeated_layout(op: Operation, box: tuple[slice, ...], part: Table) -> Table | None:
    """The result's, with the part's own layout in each place where such a part could lie."""
    positions = _positions(op)
    sizes = positions[box].shape
    if any(
        n % size or at.start % size for n, size, at in zip(positions.shape, sizes, box, strict=True)
    ):
        return None
    corners = positions[tuple(slice(None, None, size) for size in sizes)].ravel()
    first = positions[box].ravel() - positions[box].flat[0]
    return np.concatenate([look_up(first + corner, part) for corner in corners], axis=1)


def after_insertion(
    b: Builder,
    lanes: LaneNumbers,
    op: Operation,
    box: tuple[slice, ...],
    table: Table,
    picks: Callable[[SSAValue, Table], Picks],
) -> Picks:
    """Each operand is asked only for the fragments in which it has some element."""
    places = np.full_like(_positions(op), -1)
    places[box] = np.arange(places[box].size).reshape(places[box].shape)
    in_part = look_up(places.ravel(), table)
    in_rest = np.where(in_part < 0, table, -1)

    def by_column(value: SSAValue, own: Table, is_needed: Array) -> dict[int, Pick]:
        columns = np.flatnonzero(is_needed.repeat(table.shape[2])).tolist()
        return dict(zip(columns, picks(value, own[:, is_needed]), strict=True)) if columns else {}

    has_part, has_rest = (each.max(axis=(0, 2)) >= 0 for each in (in_part, in_rest))
    part = by_column(op.operands[0], in_part, has_part)
    rest = by_column(op.operands[1], in_rest, has_rest | ~has_part)

    def choose(column: int, is_in_part: Array) -> Pick:
        if column not in part or column not in rest:
            return part.get(column) or rest[column]
        sides = b.extract(*part[column]), b.extract(*rest[column])
        return Pick(b.from_elements([b.select(lanes.flag(is_in_part), *sides)]), 0)

    return [choose(column, each) for column, each in enumerate(flat(in_part).T >= 0)]
