"""Moving a tile between a vector and a memref or tensor, whose edges it may cross."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import SSAValue

from tilewright.dialects import vector
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.shapes import check_access, counting, stretched
from tilewright.interpreter.core.values import Value, where, with_rank
from tilewright.interpreter.ops.vector.masks import enclosing, mask_on
from tilewright.interpreter.ops.vector.tensors import readable, updated

_TransferOp: TypeAlias = vector.TransferReadOp | vector.TransferWriteOp


class _Plan(NamedTuple):
    """What is slow to look up in the op."""

    indices: Sequence[SSAValue[Any]]
    mask: SSAValue[Any] | None
    axes: list[int | None]  # the source's, for each dimension of the transfer
    in_bounds: list[bool]


@means("vector.transfer_read")
def read(m: Machine, op: vector.TransferReadOp) -> Value:
    view, shape, plan = readable(m, op.operands[0]), m.shape(op.result.type), _plan(m, op)
    indices, mask = _elements(m, op, view, shape)
    result = m.load(view, indices, mask)
    if not indices:
        result = stretched(m, result, shape)
    if mask is not None:
        result = where(mask, result, stretched(m, m[op.padding], shape))
    if result.shape != shape:
        result = stretched(m, result, shape)
    if (parent := enclosing(op)) is not None and parent.passthru is not None:
        return where(_in_vector_order(m[parent.mask].data, plan), result, m[parent.passthru])
    return result


@means("vector.transfer_write")
def write(m: Machine, op: vector.TransferWriteOp) -> Value | None:
    value: Value = m[op.operands[0]]

    def store(view: View) -> None:
        indices, mask = _elements(m, op, view, value.shape)
        m.store(view, indices, value, mask)

    return updated(m, op.operands[1], store)


def _plan(m: Machine, op: _TransferOp) -> _Plan:
    return m.once(
        op, lambda: _Plan(op.indices, op.mask, op.source_axes(), list(map(bool, op.in_bounds)))
    )


def _elements(
    m: Machine, op: _TransferOp, view: View, shape: tuple[int, ...]
) -> tuple[list[Array], Array | None]:
    """The source's indices for each element, and which elements are moved.

    Both are in the vector's order of dimensions, with length 1 along a broadcast.
    """
    plan = _plan(m, op)
    rank = len(plan.axes)
    if shape[rank:] != view.element_shape or kind_of(op.vector_type) is not view.kind:
        raise Unsupported(f"the elements of {op.source.type} are not those of {op.vector_type}")
    indices = [with_rank(index, rank + 1) for index in m.indices(plan.indices)]
    if (mask := mask_on(m, op, plan.mask)) is not None:
        mask = _in_vector_order(mask, plan)
    check_access(m, view, shape, mask, *indices)
    given = mask
    for dimension, (axis, in_bounds) in enumerate(zip(plan.axes, plan.in_bounds, strict=True)):
        if axis is None:
            continue
        indices[axis] = indices[axis] + counting(shape[:rank], dimension)
        if not (
            in_bounds or (inside := indices[axis] < with_rank(view.sizes[axis], rank + 1)).all()
        ):
            mask = inside if mask is None else mask & inside
    if mask is not None:  # or else the access itself checks every index
        _check_skipped(m, view, plan, indices, given)
    return indices, mask


def _check_skipped(
    m: Machine, view: View, plan: _Plan, indices: Sequence[Array], mask: Array | None
) -> None:
    """An element that is not moved may still be at fault.

    Only the far edge may be crossed, so only the mask excuses an index below 0. Nothing excuses an
    index along which the vector does not run.
    """
    is_wrong = np.zeros(1, bool)
    for axis, index in enumerate(indices):
        if axis not in plan.axes:
            is_wrong = is_wrong | (index < 0) | (index >= with_rank(view.sizes[axis], index.ndim))
        else:
            is_wrong = is_wrong | (index < 0 if mask is None else mask & (index < 0))
    if mask is not None and m.options.is_lenient:
        is_wrong = is_wrong & mask
    if is_wrong.any():
        view.check(indices, m.wanted(is_wrong))


def _in_vector_order(mask: Array, plan: _Plan) -> Array:
    """A mask comes in the source's order, without the dimensions that are broadcast."""
    followed = sorted(axis for axis in plan.axes if axis is not None)
    if not followed:
        return with_rank(mask[:, 0], len(plan.axes) + 1)
    order = (followed.index(axis) + 1 for axis in plan.axes if axis is not None)
    repeated = [dimension + 1 for dimension, axis in enumerate(plan.axes) if axis is None]
    return np.expand_dims(mask.transpose(0, *order), repeated)
