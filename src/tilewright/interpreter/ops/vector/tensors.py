"""Tensors as memory, for the ops that take either a tensor or a memref."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tilewright.formats.catalog import Array
from tilewright.interpreter.core.layouts import row_major, uniform
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import Buffer, View
from tilewright.interpreter.core.values import Value, rearranged
from tilewright.ir.types import shape_of


def readable(m: Machine, source: SSAValue[Any]) -> View:
    found: View | Value = m[source]
    return found if isinstance(found, View) else _view_of(m, found, len(shape_of(source.type)))


def updated(m: Machine, target: SSAValue[Any], write: Callable[[View], None]) -> Value | None:
    """Write to a memref, or to a copy of a tensor, which is the result."""
    found: View | Value = m[target]
    if isinstance(found, View):
        write(found)
        return None
    shape = m.threads, *found.shape
    m.check_size(prod(shape))
    copy = rearranged(lambda a: np.broadcast_to(a, shape).copy(), found)
    view = _view_of(m, copy, len(shape_of(target.type)))
    write(view)
    cells, doubt = view.buffer.cells, view.buffer.doubt
    return Value(cells.reshape(shape), found.kind, None if doubt is None else doubt.reshape(shape))


def _view_of(m: Machine, tensor: Value, rank: int) -> View:
    m.check_size(tensor.data.size)
    m.spend(tensor.data.size)
    doubt = None if tensor.doubt is None else tensor.doubt.ravel()
    buffer = Buffer(tensor.data.ravel(), unwritten=0, doubt=doubt)
    buffer.written[:] = True
    sizes, cells = tensor.shape[:rank], prod(tensor.shape)
    offset: Array = np.zeros(1, np.int64)
    base = np.arange(tensor.lanes) * cells
    layout = offset, uniform(sizes), uniform(row_major(sizes))
    return View(buffer, tensor.kind, *layout, tensor.shape[rank:], base, extent=cells)
