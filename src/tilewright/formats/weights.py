"""`Weights`: a packed, immutable matrix in one of the formats."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tilewright.errors import Error, choose
from tilewright.formats.arrays import allocate, as_matrix, dense, plain_format, row_chunks
from tilewright.formats.catalog import F32, FORMATS, Array, OuterScale
from tilewright.formats.panels import PANEL, Panels, pack, unpack, unpack_scales
from tilewright.formats.parts import Parts, checked_parts, decode


class Weights:
    """A matrix of logical shape [N, K]. Make one with `quantize`, `load` or `from_parts`."""

    __module__ = "tilewright"  # pickles name the public path
    __slots__ = ("_panels",)

    def __init__(self, panels: Panels, /) -> None:
        if not isinstance(panels, Panels):
            raise Error("make Weights with quantize, load or Weights.from_parts")
        self._panels = panels

    @classmethod
    def from_parts(
        cls,
        format: str,
        elements: ArrayLike,
        scales: ArrayLike | None = None,
        *,
        global_scale: ArrayLike | None = None,
    ) -> "Weights":
        """Weights with exactly these elements and scales.

        Each array is shaped and typed like the property of its name. Types of up to 8 bits may
        also come as uint8 codes, one to a byte.
        """
        chosen = choose("format", format, FORMATS)
        parts = checked_parts(chosen, elements, scales, global_scale)
        return cls(pack(chosen, parts.elements.shape, parts.__getitem__))

    @property
    def shape(self) -> tuple[int, int]:
        return self._panels.shape

    @property
    def format(self) -> str:
        return self._panels.format.name

    @property
    def nbytes(self) -> int:
        """The memory that these weights take, padding included."""
        return sum(buffer.nbytes for buffer in self._panels.buffers.values())

    @property
    def elements(self) -> Array:
        """A copy of the unscaled elements: [N, K], in the format's own dtype."""
        elements = allocate(self.shape, self._panels.format.element)
        for rows in row_chunks(self.shape, PANEL):
            elements[rows] = unpack(self._panels, rows).elements
        return elements

    @property
    def scales(self) -> Array | None:
        """A copy of the scales: [N, blocks] for block formats, [N] for fp8, otherwise None."""
        blocks, outer = unpack_scales(self._panels, slice(0, self.shape[0]))
        scales = outer if blocks is None else blocks
        return None if scales is None else scales.copy()

    @property
    def global_scale(self) -> float | None:
        """The factor on every value of nvfp4 weights. None for other formats."""
        if self._panels.format.outer_scale is OuterScale.TENSOR and not self.shape[0]:
            return 1.0
        return self._panels.global_scale

    def dequantize(self) -> np.ndarray[tuple[int, int], np.dtype[np.float32]]:
        """The values, as float32 [N, K]."""
        values = allocate(self.shape, F32)
        for rows in row_chunks(self.shape, PANEL):
            values[rows] = decode(self._panels.format, unpack(self._panels, rows))
        return values

    def __repr__(self) -> str:
        return f"<Weights {self.format} {self.shape[0]}x{self.shape[1]}, {self.nbytes} bytes>"

    def __reduce__(self) -> tuple[Callable[..., "Weights"], tuple[object, ...]]:
        # By parts: another release would misread this one's packed layout.
        rebuild = partial(Weights.from_parts, global_scale=self.global_scale)
        return rebuild, (self.format, self.elements, self.scales)

    def __copy__(self) -> "Weights":
        return self

    def __deepcopy__(self, memo: object) -> "Weights":
        return self


def panels_of(weights: Weights) -> Panels:
    return weights._panels


def plain_weights(value: object, what: str) -> Weights:
    """An ordinary array, packed in the format of its own dtype."""
    array = as_matrix(value, what)
    format = plain_format(array, what)
    return Weights(
        pack(format, array.shape, lambda rows: Parts(dense(array[rows], format.element)))
    )
