"""Making masks, and applying one to another op."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Operation, SSAValue

from tilewright.dialects import vector
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import BOOL
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import does_nothing, means
from tilewright.interpreter.core.shapes import counting, require_shape
from tilewright.interpreter.core.values import Value, derived, index, with_rank
from tilewright.interpreter.numerics import elementwise


@means("vector.constant_mask")
def constant_mask(m: Machine, op: vector.ConstantMaskOp) -> Value:
    dims = vector.dims_of(op.result.type) or (vector.Dim(1),)
    pairs = zip(op.mask_dim_sizes.get_values(), dims, strict=True)
    sizes = [index(size * m.vscale if dim.scalable else size) for size, dim in pairs]
    return _box(m, sizes, m.shape(op.result.type))


@means("vector.create_mask")
def create_mask(m: Machine, op: vector.CreateMaskOp) -> Value:
    return _box(m, m.values(op.operands), m.shape(op.result.type))


def _box(m: Machine, sizes: Sequence[Value], shape: tuple[int, ...]) -> Value:
    m.check_size(max(size.lanes for size in sizes) * prod(shape))
    sides = (
        counting(shape or (1,), axis) < with_rank(size.data, len(sizes) + 1)
        for axis, size in enumerate(sizes)
    )
    return derived(reduce(np.logical_and, sides).reshape(-1, *shape), BOOL, *sizes)


does_nothing("vector.yield")


@means("vector.mask")
def masked(m: Machine, op: vector.MaskOp) -> list[Any]:
    """The op inside finds the mask itself, through `mask_on`."""
    results = m.run(op.body)
    if op.masked_op is None and op.passthru is not None:
        if not isinstance(op.passthru.type, VectorType):
            raise Unsupported(f"a mask cannot choose between values of type {op.passthru.type}")
        mask, passthru = m[op.mask], m[op.passthru]
        require_shape(mask.shape, passthru.shape)
        require_shape(results[0].shape, passthru.shape)
        results[0] = elementwise.select(mask, results[0], passthru)
    return results


def enclosing(op: Operation) -> vector.MaskOp | None:
    parent = op.parent_op()
    return parent if isinstance(parent, vector.MaskOp) else None


def mask_on(m: Machine, op: Operation, own: SSAValue[Any] | None = None) -> Array | None:
    """What both the op's own mask and a `vector.mask` around it set. None if it has neither."""
    mask = None if own is None else m.known(own, "a mask")
    if (parent := enclosing(op)) is None:
        return mask
    outer = m.known(parent.mask, "a mask")
    if mask is None:
        return outer
    require_shape(mask.shape[1:], outer.shape[1:])
    both: Array = mask & outer
    return both
