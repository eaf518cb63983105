"""Running one function on values that come from outside."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.dialects.func import FuncOp
from tilewright.dialects.limits import room_for_ir
from tilewright.formats.catalog import Array
from tilewright.interpreter.faults import Fault, RunError
from tilewright.interpreter.kinds import Kind
from tilewright.interpreter.machine import Machine
from tilewright.interpreter.memory import Buffer, View


def call_function(m: Machine, function: FuncOp, arguments: Sequence[Any]) -> list[Any]:
    """The results may still hold undefined elements. Raises `RunError`."""
    with room_for_ir(), np.errstate(all="ignore"):
        try:
            return m.call(function.body, arguments)
        except Fault as fault:
            raise RunError(function, fault) from None


def buffer_of(cells: Array) -> Buffer:
    """Initialized memory, which the program changes in place."""
    buffer = Buffer(cells, unwritten=0)
    buffer.written[:] = True
    return buffer


def view_of(
    buffer: Buffer,
    kind: Kind,
    offset: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    element_shape: tuple[int, ...] = (),
) -> View:
    def uniform(*numbers: int) -> tuple[Array, ...]:
        return tuple(np.array([number], np.int64) for number in numbers)

    return View(buffer, kind, uniform(offset)[0], uniform(*sizes), uniform(*strides), element_shape)
