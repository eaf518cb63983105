"""Integer codes with a float scale for each group of columns, however their maker packs them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tilewright.checkpoints.tensors import (
    DTYPES,
    FLOAT_DTYPES,
    Index,
    RowReader,
    Shape,
    Stored,
    Tensor,
    Unsupported,
    derived,
    one_for_each_matrix,
    regroup,
    row_reader,
)
from tilewright.errors import Error
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import U8, Array
from tilewright.formats.parts import sorted_by_group
from tilewright.formats.record import Format

WORD_BITS = 32
# For each width, the formats by the columns of their groups, largest first.
_IN_GROUPS = {4: {128: "int4_g128", 64: "int4_g64", 32: "int4_g32"}, 8: {32: "int8_g32"}}
_FOR_WHOLE_ROWS = {4: "int4_g128", 8: "int8_row"}


@dataclass(frozen=True)
class Codes:
    """Unsigned integers, in which 2^(bits − 1) stands for a signed 0."""

    stored: Stored
    bits: int
    shape: Shape  # once unpacked
    unpack: Callable[[Array, slice], Array]  # some rows of one matrix, one code to a byte

    def of_matrix(self, index: Index) -> Array:
        return self.unpack(self.stored.read()[index], slice(0, self.shape[-2]))

    @property
    def are_all_zero(self) -> bool:
        """As signed numbers."""
        stack = np.ndindex(self.shape[:-2]) if self.stored.nbytes else ()
        return all((self.of_matrix(index) == 1 << self.bits - 1).all() for index in stack)


@dataclass(frozen=True)
class Integers:
    codes: Codes
    zero_points: Codes | None = None
    group: int | None = None  # its columns. None if the groups divide K


def words_for(count: int, bits: int) -> int:
    return -(-count * bits // WORD_BITS)


def signed_bytes(stored: Stored, bits: int = 8) -> Codes:
    return Codes(
        stored, bits, stored.shape, lambda bytes, some: bytes[some].view(U8) + (1 << bits - 1)
    )


def along_rows(words: Stored, bits: int, k: int) -> Codes:
    """Each word holds consecutive columns, from its lowest bits up."""

    def unpack(matrix: Array, some: slice) -> Array:
        return regroup(np.ascontiguousarray(matrix[some]).view(U8), 8, bits, k)[:, :k]

    return Codes(words, bits, (*words.shape[:-1], k), unpack)


def down_columns(words: Stored, bits: int, n: int, places: Sequence[int] = ()) -> Codes:
    """Each word holds consecutive rows: row i in field `places[i]`, or else in field i."""
    count = WORD_BITS // bits
    shifts = np.array(places or range(count), np.int32)[:, None] * bits

    def unpack(matrix: Array, some: slice) -> Array:
        found = np.ascontiguousarray(matrix[some.start // count : -(-some.stop // count)])
        codes: Array = (found[:, None] >> shifts).astype(U8) & ((1 << bits) - 1)
        rows = codes.reshape(len(found) * count, found.shape[1])
        return rows[some.start % count :][: some.stop - some.start]

    return Codes(words, bits, (*words.shape[:-2], n, words.shape[-1]), unpack)


def width_of(words: Stored, count: int, stated: Collection[int]) -> int:
    """The bits of each of `count` codes in a row of words. The config may state some widths."""
    widths = [bits for bits in range(1, 9) if words_for(count, bits) == words.shape[-1]]
    bits = the_one("width", widths, stated, f"{count} codes in each row of {words}")
    if bits not in _IN_GROUPS:
        raise Unsupported(f"int{bits}", words)
    return bits


def the_one(what: str, fitting: Iterable[int], stated: Collection[int], arrays: str) -> int:
    """Of the numbers that fit the arrays, the one that the config allows."""
    found = {number for number in fitting if number in stated or not stated}
    if len(found) != 1:
        config = f" in its config ({', '.join(map(str, sorted(stated)))})" if stated else ""
        problem = "more than one" if found else "no"
        raise Error(f"its parts do not match: {problem} {what}{config} gives {arrays}")
    return found.pop()


def integer_tensor(integers: Integers, scales: Stored, g_idx: Stored | None) -> Tensor:
    """Groups that are larger than a format's have their scales and zero points repeated."""
    codes, zero_points = integers.codes, integers.zero_points
    *stack, n, k = codes.shape
    if scales.dtype not in FLOAT_DTYPES:
        raise Error(f"its scales do not match: integer weights need float scales, not {scales}")
    scales = for_each_row(scales, codes.shape, "scales")
    groups = scales.shape[-1]
    if not groups or (integers.group is None and k % groups):
        raise Error(f"its scales do not match: {scales} does not cut {k} columns into equal groups")
    group = integers.group or max(1, k // groups)
    format = _format_for(codes.bits, group, groups, scales)
    if zero_points and zero_points.shape != scales.shape:
        raise Error(f"its zero points do not match: {zero_points.stored} is not one for each scale")
    if zero_points and "zero_points" not in format.planes and not zero_points.are_all_zero:
        raise Unsupported("int8 with zero points", zero_points.stored)
    if g_idx and (g_idx.dtype, g_idx.shape) != ("I32", (*stack, k)):
        raise Error(f"{g_idx} does not give a group for each of {k} columns")
    plane = format.planes["scales"]
    if (type := DTYPES[scales.dtype]) in plane.narrower:
        plane = replace(plane, type=type)

    @cache
    def variant() -> Format:
        """Symmetric weights hold no zero points. A stack has one variant for all its matrices."""
        planes = [plane]
        if zero_points and "zero_points" in format.planes and not zero_points.are_all_zero:
            planes.append(format.planes["zero_points"])
        return format.variant(planes)

    def order(index: Index) -> Array | None:
        return sorted_by_group(g_idx.read()[index], group) if g_idx else None

    def rows(index: Index) -> RowReader:
        sides = {"scales": scales.read()[index]}
        if zero_points and "zero_points" in variant().planes:
            sides["zero_points"] = zero_points.of_matrix(index)
        group_of_block = np.arange(plane.across(k)) * plane.columns // group
        sides = {name: side.take(group_of_block, axis=1) for name, side in sides.items()}
        matrix = codes.stored.read()[index]

        def elements(some: slice) -> Array:
            found = codes.unpack(matrix, some)
            return found ^ 0x80 if format.element.kind == "i" else found

        return row_reader(format, (n, k), elements, sides, order(index))

    return Tensor(
        (codes.stored,), codes.shape, format.name, rows, None, variant, order if g_idx else None
    )


def for_each_row(side: Stored, shape: Shape, what: str) -> Stored:
    """As [..., N, groups], also where a row or a whole matrix has just one number."""
    rows = shape[:-1]
    if side.shape[:-1] == rows:
        return side
    if side.shape != rows and side.shape not in one_for_each_matrix(shape[:-2]):
        raise Error(
            f"its {what} do not match: weights {list(shape)} need one, or some for each row, "
            f"not {side}"
        )
    axes = side.shape + (1,) * (len(shape) - len(side.shape))
    return derived(side, (*rows, 1), lambda array: np.broadcast_to(array.reshape(axes), (*rows, 1)))


def _format_for(bits: int, group: int, groups: int, scales: Stored) -> Format:
    formats = _IN_GROUPS[bits]
    if groups == 1 and (bits == 8 or group not in formats):
        return FORMATS[_FOR_WHOLE_ROWS[bits]]
    for columns, name in formats.items():
        if group % columns == 0:
            return FORMATS[name]
    raise Unsupported(f"int{bits} in groups of {group}", scales)
