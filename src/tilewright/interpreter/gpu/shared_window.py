"""The addresses of workgroup memory, which are small numbers as they are on the chip."""

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import Buffer, View, view_of

_ALIGNMENT = 1024  # after which the widest swizzle repeats. No buffer lies at address 0.


def start_of(m: Machine, buffer: Buffer) -> int:
    """A buffer gets the next free place when it is first asked for."""
    window = m.workgroup.window
    if buffer not in window:
        end = next(reversed(window.values()), range(0)).stop
        start = end - end % _ALIGNMENT + _ALIGNMENT
        window[buffer] = range(start, start + buffer.cells.nbytes)
    return window[buffer].start


def address_of(m: Machine, view: View) -> Array:
    """[lanes], of the first element."""
    cells = view.base + view.offset * view.cells_per_element
    return np.asarray(start_of(m, view.buffer) + cells * view.buffer.cells.itemsize)


def elements_at(m: Machine, addresses: Array, kind: Kind) -> tuple[View, Array]:
    """The buffer that holds these addresses as elements of `kind`, and their positions in it."""
    low, high = int(addresses.min()), int(addresses.max())
    for buffer, span in m.workgroup.window.items():
        if low in span and high in span:
            positions = (addresses - span.start) // kind.dtype.itemsize
            return flat_view(buffer, kind), positions[None]
    raise Undefined(
        f"out of bounds: addresses {low} to {high} do not lie in one buffer of workgroup memory"
    )


def flat_view(buffer: Buffer, kind: Kind, first_cell: int = 0) -> View:
    """The buffer from one cell on, as elements of `kind`."""
    if kind.dtype.itemsize % buffer.cells.itemsize or not kind.fills_bytes:
        raise Unsupported(f"memory of {buffer.cells.dtype} cannot be reached as {kind.type}")
    size = buffer.cells[first_cell:].nbytes // kind.dtype.itemsize
    return view_of(buffer, kind, 0, [size], [1], base=first_cell)
