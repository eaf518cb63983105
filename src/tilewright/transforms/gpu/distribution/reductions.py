"""A `vector.multi_reduction` of sums, such as each row's maximum, in the lanes that need it."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from tilewright.builder import Builder
from tilewright.dialects.vector import MultiDimReductionOp
from tilewright.ir import types
from tilewright.transforms.gpu.distribution.fragments import (
    Picks,
    Table,
    fragments,
    gathered,
    whole,
)
from tilewright.transforms.matrix.moves import look_up

_MAX_TERMS = 2048  # for one lane, since each takes a shuffle


def reduced(
    b: Builder,
    op: MultiDimReductionOp,
    table: Table,
    terms: Callable[[Table], Picks],
    initial: Callable[[Table], Picks],
) -> Picks | None:
    """A lane fetches all the terms of its elements, and combines them in their order."""
    shape, dims = types.shape_of(op.source.type), sorted(op.reduction_dims.get_values())
    positions = np.moveaxis(np.arange(np.prod(shape)).reshape(shape), dims, range(len(dims)))
    steps = positions.reshape(-1, types.element_count(op.dest.type))
    distinct, inverse = np.unique(table.reshape(len(table), -1), axis=1, return_inverse=True)
    kind = op.kind.data
    suits_type = kind in ("add", "mul") or kind.endswith("f") != types.is_integer(op.dest.type)
    if len(steps) * distinct.shape[1] > _MAX_TERMS or not suits_type:
        return None
    wanted = np.stack([look_up(step, distinct) for step in steps], axis=1)
    parts = fragments(b, terms(wanted), distinct.shape[1])
    start = gathered(b, initial(distinct[:, None]))
    picks = whole(reduce(partial(b.combine, kind), parts, start))
    return [picks[column] for column in inverse.ravel().tolist()]
