"""Tensors as memory, for the ops that take either a tensor or a memref."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tilewright.interpreter.core.layouts import one_per_thread, row_major
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import View, buffer_of, view_of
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
    buffer, sizes = buffer_of(tensor.data.ravel(), doubt), tensor.shape[:rank]
    view = view_of(buffer, tensor.kind, 0, sizes, row_major(sizes), tensor.shape[rank:])
    return one_per_thread(view, tensor.lanes, prod(tensor.shape))
