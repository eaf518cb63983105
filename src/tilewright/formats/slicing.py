"""Parts of packed matrices as new ones. Codes and scales are copied, so no value changes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from tilewright.errors import Error
from tilewright.formats.arrays import is_whole
from tilewright.formats.dtypes import Array
from tilewright.formats.panels import Panels, pack, unpack, unpack_side
from tilewright.formats.parts import Parts, rows_of
from tilewright.formats.record import WHOLE, Format, Plane

_Piece = tuple[Panels, int, int]  # a matrix, and the start and stop of some rows of it


def rows(source: Panels, start: int, stop: int) -> Panels:
    return _stacked([(source, *_bounds("rows", start, stop, source.shape[0]))])


def take(source: Panels, indices: Array) -> Panels:
    """The rows with these indices, in this order."""
    format, (n, k) = source.format, source.shape
    if np.array_equal(indices, np.arange(n)):
        return source
    # Rows of one tile may be parted, so each gets its own copy of the tile's scale.
    held = (p if p.rows == WHOLE else replace(p, rows=1) for p in format.side_planes)
    parts = {name: part[indices] for name, part in unpack(source, slice(0, n)).items()}
    return pack(format.variant(held), (len(indices), k), partial(rows_of, parts), source.order)


def concatenate(sources: Sequence[Panels]) -> Panels:
    if not sources:
        raise Error("there are no weights to concatenate")
    first = sources[0]
    for other in sources:
        if other.format.name != first.format.name:
            raise Error(f"cannot concatenate {first.format.name} and {other.format.name} weights")
        if other.shape[1] != first.shape[1]:
            raise Error(f"cannot concatenate shapes {first.shape} and {other.shape}: K differs")
        if not np.array_equal(other.order, first.order):  # type: ignore[arg-type]
            raise Error("cannot concatenate weights whose g_idx differ")
    return _stacked([(source, 0, source.shape[0]) for source in sources])


def columns(source: Panels, start: int, stop: int) -> Panels:
    format, (n, k) = source.format, source.shape
    start, stop = _bounds("columns", start, stop, k)
    if source.order is not None:
        if (start, stop) == (0, k):
            return source
        raise Error("these weights have a g_idx, so no range of their columns is whole groups")
    edge = max((plane.columns for plane in format.block_planes), default=1)
    if any(at % edge and at != k for at in (start, stop)):
        raise Error(
            f"{format.name} has blocks of {edge} columns, so columns({start}, {stop}) would cut one"
        )

    def read(some: slice) -> Parts:
        parts = unpack(source, some)
        for plane in format.planes["elements"], *format.block_planes:
            parts[plane.name] = parts[plane.name][:, plane.across(start) : plane.across(stop)]
        return parts

    return pack(format, (n, stop - start), read)


def as_variant(source: Panels, format: Format) -> Panels:
    """The same values in a variant of their format that can hold them."""
    if source.format is format:
        return source
    return pack(format, source.shape, lambda some: _read(source, some, format), source.order)


def _bounds(what: str, start: object, stop: object, size: int) -> tuple[int, int]:
    if not (is_whole(start) and is_whole(stop) and 0 <= start <= stop <= size):
        raise Error(f"{what}({start!r}, {stop!r}) must have 0 <= start <= stop <= {size}")
    return int(start), int(stop)


def _stacked(pieces: Sequence[_Piece]) -> Panels:
    first = pieces[0][0]
    held = (_common_plane(plane, pieces) for plane in first.format.general.side_planes)
    format = first.format.variant(plane for plane in held if plane is not None)
    *tops, n = accumulate((stop - start for _, start, stop in pieces), initial=0)

    def read(some: slice) -> Parts:
        found = []
        for (source, start, stop), top in zip(pieces, tops, strict=True):
            shift = start - top  # from a row of the result to that of this source
            low, high = max(some.start + shift, start), min(some.stop + shift, stop)
            if low < high:
                found.append(_read(source, slice(low, high), format))
        return {name: np.concatenate([parts[name] for parts in found]) for name in format.planes}

    return pack(format, (n, first.shape[1]), read, first.order)


def _common_plane(plane: Plane, pieces: Sequence[_Piece]) -> Plane | None:
    """The least that holds this plane of every piece. None if all leave it out."""
    formats = (source.format for source, _, _ in pieces)
    types = {format.planes[plane.name].type for format in formats if plane.name in format.planes}
    if not types:
        return None
    plane = replace(plane, type=types.pop()) if len(types) == 1 else plane
    if plane.rows == 1:
        return plane
    # Its tiles stay only if the rows that they now cover agree.
    numbers = np.concatenate(
        [
            unpack_side(w, w.format.planes[plane.name], slice(start, stop))
            for w, start, stop in pieces
        ]
    )
    tiled = numbers[np.arange(len(numbers)) // plane.rows * plane.rows]
    return plane if tiled.tobytes() == numbers.tobytes() else replace(plane, rows=1)


def _read(source: Panels, some: slice, format: Format) -> Parts:
    parts = unpack(source, some)
    for plane in format.side_planes:
        shape = some.stop - some.start, plane.across(source.shape[1])
        given = parts[plane.name] if plane.name in parts else np.full(shape, plane.default)
        parts[plane.name] = given.astype(plane.type, copy=False)
    return parts
