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
_STRIDE_LIMIT = 1 << 40


@dataclass(frozen=True, eq=False)
class TensorMap:
    elements: View  # flat
    sizes: tuple[int, ...]  # outermost first
    strides: tuple[int, ...]  # in elements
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
        for first, axis, size, stride in zip(corner, axes, self.sizes, self.strides, strict=True):
            index = first + axis[None]
            positions, inside = positions + index * stride, inside & (index >= 0) & (index < size)
        return positions, inside

    def tile_at(self, start: int) -> Array:
        """The addresses [*box] of the elements of a tile in workgroup memory."""
        span = self.type.swizzle_bytes
        if start % (alignment := max(_TILE_ALIGNMENT, ROWS * span)):
            raise Undefined(f"the tile is not aligned to {alignment} bytes")
        addresses = np.arange(start, start + self.box_bytes, self.elements.kind.dtype.itemsize)
        return swizzled(addresses, span).reshape(self.type.box)


def tensor_map(
    view: View, shape: Sequence[int], type: TensorMapType, outer: Sequence[tuple[int, int]] = ()
) -> TensorMap:
    """Of a dense row-major tensor that starts at the view's first element.

    `outer` axes, each a size and a stride in bytes, move that start.
    Raises `Undefined` for what `cuTensorMapEncodeTiled` refuses.
    """
    kind, box, shape = kind_of(type.tensor), type.box, tuple(map(int, shape))
    sizes = (*(size for size, _ in outer), *shape)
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
    if any(stride % CHUNK or not 0 <= stride < _STRIDE_LIMIT for _, stride in outer):
        raise Undefined(f"a tensor map's strides must be multiples of {CHUNK} bytes below 2^40")
    if row % CHUNK:
        raise Undefined(f"a box's rows must be a multiple of {CHUNK} bytes, not {row}")
    if CHUNK < type.swizzle_bytes < row:
        raise Undefined(f"a box's rows of {row} bytes exceed the swizzle's {type.swizzle_bytes}")
    if type.oob.data is OutOfBounds.NAN and not kind.is_float:
        raise Undefined("only a tensor of floats can be padded with NaN")
    if not layouts.is_dense(view).all():
        raise Undefined("a tensor map needs a dense row-major tensor")
    held = int(prod(view.sizes, start=view.cells_per_element * np.ones(1, np.int64))[0])
    if prod(shape) * kind.dtype.itemsize > held * view.buffer.cells.itemsize:
        raise Undefined(f"out of bounds: a tensor of sizes {list(shape)} does not fit its memory")
    first = int((view.base + view.offset * view.cells_per_element)[0])
    if first * view.buffer.cells.itemsize % CHUNK:
        raise Undefined(f"a tensor map's tensor must be aligned to {CHUNK} bytes")
    strides = [stride // kind.dtype.itemsize for _, stride in outer]
    strides += [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return TensorMap(shared_window.flat_view(view.buffer, kind, first), sizes, (*strides,), type)
