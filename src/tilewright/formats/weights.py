"""`Weights`: a packed, immutable matrix in one of the formats."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewright.errors import Error, choose
from tilewright.formats import slicing
from tilewright.formats.arrays import allocate, as_matrix, dense, plain_format, row_chunks
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import F32, I32, Array, DType
from tilewright.formats.panels import (
    PANEL,
    Panels,
    in_matrix_order,
    pack,
    unpack,
    unpack_side,
    values_of,
)
from tilewright.formats.parts import (
    Parts,
    by_tiles,
    checked_numbers,
    checked_sides,
    column_order,
    rows_of,
)
from tilewright.formats.record import Format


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
        g_idx: ArrayLike | None = None,
        **planes: ArrayLike | None,
    ) -> "Weights":
        """Weights with exactly these planes, each shaped and typed as `planes` gives it.

        Types of up to 8 bits may also come as uint8 codes, one to a byte.
        """
        chosen, matrix = choose("format", format, FORMATS), as_matrix(elements, "elements")
        sides = {"scales": scales, **planes}
        return assemble(chosen, matrix.shape, matrix.__getitem__, sides, g_idx)

    @staticmethod
    def concatenate(parts: Iterable["Weights"]) -> "Weights":
        """The rows of each in turn, with the same values. They must have one format and one K."""
        return Weights(slicing.concatenate([*map(panels_of, list_of_weights(parts))]))

    def rows(self, start: int, stop: int) -> "Weights":
        """A copy of some rows, with the same values."""
        return Weights(slicing.rows(self._panels, start, stop))

    def columns(self, start: int, stop: int) -> "Weights":
        """A copy of some columns, with the same values. They must start and stop on block edges."""
        return Weights(slicing.columns(self._panels, start, stop))

    @property
    def shape(self) -> tuple[int, int]:
        return self._panels.shape

    @property
    def format(self) -> str:
        return self._panels.format.name

    @property
    def nbytes(self) -> int:
        """The memory that these weights take, padding included."""
        arrays = *self._panels.buffers.values(), self._panels.order
        return sum(array.nbytes for array in arrays if array is not None)

    @property
    def elements(self) -> Array:
        """A copy of the unscaled elements: [N, K], in the format's own dtype."""
        panels = self._panels
        return self._matrix(
            panels.format.element,
            lambda rows: in_matrix_order(panels, unpack(panels, rows)["elements"]),
        )

    @property
    def scales(self) -> Array | None:
        """A copy of the scales: [N, blocks] for most formats. None if there are none."""
        return self._side("scales")

    @property
    def zero_points(self) -> Array | None:
        """A copy of int4's zero points, [N, groups]. None if they were left out, and so are 8."""
        return self._side("zero_points")

    @property
    def global_scale(self) -> float | Array | None:
        """The factor on every value of nvfp4 weights: [N] if several matrices were concatenated."""
        scale = self._side("global_scale")
        return scale if scale is None or scale.ndim else float(scale)

    @property
    def g_idx(self) -> Array | None:
        """The group of each column, as in GPTQ. None if groups are consecutive columns."""
        order = self._panels.order
        return (
            None if order is None else (np.argsort(order) // self._panels.format.block).astype(I32)
        )

    @property
    def planes(self) -> dict[str, Array]:
        """A copy of every plane, by name."""
        sides = {name: self._side(name) for name in self._panels.sides}
        return {"elements": self.elements} | {n: s for n, s in sides.items() if s is not None}

    def dequantize(self) -> np.ndarray[tuple[int, int], np.dtype[np.float32]]:
        """The values, as float32 [N, K]."""
        return self._matrix(F32, partial(values_of, self._panels))

    def _matrix(self, dtype: DType, read: Callable[[slice], Array]) -> Array:
        matrix = allocate(self.shape, dtype)
        for rows in row_chunks(self.shape, PANEL):
            matrix[rows] = read(rows)
        return matrix

    def _side(self, name: str) -> Array | None:
        panels = self._panels
        if (plane := panels.format.planes.get(name)) is None:
            return None
        tiles = panels.exact.get(name)
        if tiles is None:
            tiles = by_tiles(plane, unpack_side(panels, plane, slice(0, self.shape[0])))
        return tiles.reshape(plane.shape(*self.shape)).copy()

    def __repr__(self) -> str:
        return f"<Weights {self.format} {self.shape[0]}x{self.shape[1]}, {self.nbytes} bytes>"

    def __reduce__(self) -> tuple[Callable[..., "Weights"], tuple[object, ...]]:
        # By parts: another release would misread this one's packed layout.
        arrays: dict[str, Any] = {**self.planes, "g_idx": self.g_idx}
        return partial(Weights.from_parts, **arrays), (self.format,)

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
        pack(format, array.shape, lambda rows: {"elements": dense(array[rows], format.element)})
    )


def assemble(
    format: Format,
    shape: tuple[int, int],
    elements: Callable[[slice], Array],
    sides: Mapping[str, object],
    g_idx: object = None,
) -> Weights:
    """From planes that are still to be checked. The elements are read a few rows at a time."""
    variant, side_parts = checked_sides(format, shape, sides)
    order, plane = column_order(variant, shape[1], g_idx), format.planes["elements"]
    checked_numbers(plane, elements(slice(0, 0)))  # even if there are no rows

    def read(rows: slice) -> Parts:
        codes = checked_numbers(plane, elements(rows))
        codes = codes if order is None else codes.take(order, axis=1)
        return {"elements": codes, **rows_of(side_parts, rows)}

    return Weights(pack(variant, shape, read, order))


def list_of_weights(parts: object) -> list[Weights]:
    if not isinstance(parts, Iterable):
        raise Error(f"expected a list of Weights, not {type(parts).__name__}")
    for each in (found := list(parts)):
        if not isinstance(each, Weights):
            raise Error(f"expected a list of Weights, but it holds a {type(each).__name__}")
    return found
