"""Tensor maps: which elements of global memory a box holds, and where each lies in a tile."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from tilewright.dialects.nvgpu import OutOfBounds, TensorMapType
from tilewright.dialects.nvgpu.tma import MAX_BOX_SIDE, MAX_RANK
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.gpu import shared_window
from tilewright.isa.nvidia.descriptors import CHUNK, ROWS, swizzled

_TILE_ALIGNMENT = 128


@dataclass(frozen=True, eq=False)
class TensorMap:
    elements: View  # flat
    sizes: tuple[int, ...]  # outermost first
    type: TensorMapType

    @property
    def box_bytes(self) -> int:
        return prod(self.type.box) * self.elements.kind.dtype.itemsize

    def box_at(self, corner: Sequence[int]) -> tuple[Array, Array]:
        """The positions [1, *box] of its elements, and which of them lie within the tensor."""
        if not all(-(2**31) <= each < 2**31 for each in corner):
            raise Undefined("a box's coordinates must fit in 32 bits")
        if (start := corner[-1] * self.elements.kind.dtype.itemsize) % CHUNK:
            raise Undefined(
                f"a box must start at a multiple of {CHUNK} bytes in its row, not {start}"
            )
        positions, inside = np.zeros(1, np.int64), np.ones(1, bool)
        axes = np.indices(self.type.box, sparse=True)
        for first, axis, size in zip(corner, axes, self.sizes, strict=True):
            index = first + axis[None]
            positions, inside = positions * size + index, inside & (index >= 0) & (index < size)
        return positions, inside

    def tile_at(self, start: int) -> Array:
        """The addresses [*box] of the elements of a tile in workgroup memory."""
        span = self.type.swizzle_bytes
        if start % (alignment := max(_TILE_ALIGNMENT, ROWS * span)):
            raise Undefined(f"the tile is not aligned to {alignment} bytes")
        addresses = np.arange(start, start + self.box_bytes, self.elements.kind.dtype.itemsize)
        return swizzled(addresses, span).reshape(self.type.box)


def tensor_map(view: View, sizes: Sequence[int], type: TensorMapType) -> TensorMap:
    """Of a dense row-major tensor that starts at the view's first element.

    Raises `Undefined` for what `cuTensorMapEncodeTiled` refuses.
    """
    kind, box, sizes = kind_of(type.tensor), type.box, tuple(map(int, sizes))
    if not kind.fills_bytes or type.tensor.element_type != kind.type:
        raise Unsupported(f"TMA cannot move elements of type {type.tensor.element_type}")
    if not 1 <= len(sizes) <= MAX_RANK or len(sizes) != len(box):
        raise Undefined(f"a tensor map needs a tensor and a box of one rank, from 1 to {MAX_RANK}")
    if not all(1 <= size <= 2**32 for size in sizes):
        raise Undefined(f"a tensor map's sizes must be from 1 to 2^32, not {list(sizes)}")
    if not all(1 <= side <= MAX_BOX_SIDE for side in box):
        raise Undefined(f"a box's sides must be from 1 to {MAX_BOX_SIDE}, not {list(box)}")
    pitch, row = (each[-1] * kind.dtype.itemsize for each in (sizes, box))
    if len(sizes) > 1 and pitch % CHUNK:
        raise Undefined(f"a tensor map's rows must be a multiple of {CHUNK} bytes, not {pitch}")
    if row % CHUNK:
        raise Undefined(f"a box's rows must be a multiple of {CHUNK} bytes, not {row}")
    if CHUNK < type.swizzle_bytes < row:
        raise Undefined(f"a box's rows of {row} bytes exceed the swizzle's {type.swizzle_bytes}")
    if type.oob.data is OutOfBounds.NAN and not kind.is_float:
        raise Undefined("only a tensor of floats can be padded with NaN")
    if not layouts.is_dense(view).all():
        raise Undefined("a tensor map needs a dense row-major tensor")
    held = int(prod(view.sizes, start=view.cells_per_element * np.ones(1, np.int64))[0])
    if prod(sizes) * kind.dtype.itemsize > held * view.buffer.cells.itemsize:
        raise Undefined(f"out of bounds: a tensor of sizes {list(sizes)} does not fit its memory")
    first = int((view.base + view.offset * view.cells_per_element)[0])
    if first * view.buffer.cells.itemsize % CHUNK:
        raise Undefined(f"a tensor map's tensor must be aligned to {CHUNK} bytes")
    return TensorMap(shared_window.flat_view(view.buffer, kind, first), sizes, type)
