"""Whether the order of a structured op's loops shows in its memrefs."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineMap

from tilewright.dialects import linalg
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import View


def meets_own_writes(m: Machine, op: linalg.StructuredOp, captured: Sequence[SSAValue]) -> bool:
    """Whether one point of the loops may read memory that another one writes."""
    loaded = [view for view in m.values(captured) if isinstance(view, View)]
    if any(view.buffer.watch is not None or m.threads > 1 for view in loaded):
        return True  # such accesses must each come from a real thread
    if op.results:
        return False
    views = [(i, view) for i, view in enumerate(m.values(op.operands)) if isinstance(view, View)]
    for i, out in views[len(views) - len(op.outs) :]:
        written = _addresses(m, out)
        if any(_may_overlap(view, out) for view in loaded) or _repeats(written):
            return True
        for j, view in views:
            if j == i or not _may_overlap(view, out):
                continue
            read, is_input = _addresses(m, view), j < len(op.ins)
            in_step = is_input and op.maps[i] == op.maps[j] and _is_permutation(op.maps[i])
            if np.isin(read, written).any() and not (in_step and np.array_equal(read, written)):
                return True
    return False


def _may_overlap(first: View, second: View) -> bool:
    """Two arguments have a buffer each, even if they are parts of one array."""
    cells = first.buffer.cells, second.buffer.cells
    return first.buffer is second.buffer or np.may_share_memory(*cells)


def _addresses(m: Machine, view: View) -> Array:
    cells = view.buffer.cells
    offsets: Array = view.cells_at(layouts.every_position(m, view)) * cells.itemsize
    return offsets + int(cells.ctypes.data)


def _repeats(cells: Array) -> bool:
    ordered = np.sort(cells.reshape(len(cells), -1))
    return bool((ordered[:, 1:] == ordered[:, :-1]).any())


def _is_permutation(map: AffineMap) -> bool:
    return map.is_projected_permutation() and len(map.results) == map.num_dims
