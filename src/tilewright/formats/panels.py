"""The packed layout in which weights are held, and which every CPU schedule reads.

Each row of weights is a little-endian bit stream, cut into words. Sixteen rows form a panel, which
stores word 0 of each row, then word 1 of each, and so on. One vector load thus gives the same few k
for sixteen outputs. N and K are padded with zeros to whole panels and runs. The other planes are
interleaved likewise, with a number for every row.

Integers of five or six bits are split, so that each part takes one shift and one mask. For 32 of
them, four words hold the low four bits. The others follow, each in its element's nibble of a word.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import lcm

import numpy as np

from tilewright.formats.arrays import allocate, padded, row_chunks
from tilewright.formats.dtypes import E2M3, E3M2, E4M3, E5M2, F16, F32, F64, U8, Array, DType
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.parts import Parts, by_rows, by_tiles, decode
from tilewright.formats.record import Format, Plane
from tilewright.formats.workers import divide

PANEL = 16
STEP = 8  # the consecutive k that a kernel decodes at once
SPLIT = 32  # the consecutive k of split integers that fill whole words

# These widen through f16, which is cheapest from 16-bit lanes.
_IN_SHORT_WORDS = (F16, E4M3, E5M2, E2M3, E3M2)


def word_type(format: Format) -> DType:
    return np.dtype(np.uint16 if format.element in _IN_SHORT_WORDS else np.uint32)


def is_split(format: Format) -> bool:
    return format.has_integer_elements and 4 < format.bits < 8


def word_group(format: Format) -> tuple[int, int]:
    """The fewest consecutive k that fill whole words, and those words."""
    k = SPLIT if is_split(format) else STEP
    return k, k * format.bits // (8 * word_type(format).itemsize)


def run_length(format: Format) -> int:
    """The k that kernels sum before they scale: 32, or a block if that is shorter."""
    return min(format.block, 32) if format.block_planes else 32


def k_padding(format: Format) -> int:
    return max(run_length(format), word_group(format)[0])


@dataclass(frozen=True, eq=False)
class Panels:
    format: Format
    shape: tuple[int, int]
    words: Array  # [panels, words of a row, PANEL]
    sides: Mapping[str, Array]  # each side plane in its kernel type, as [panels, tiles, PANEL]
    exact: Mapping[str, Array]  # those that the kernel type rounds, with a row for each tile
    order: Array | None = None  # packed column j is the matrix's column order[j]

    @cached_property
    def buffers(self) -> dict[str, Array]:
        """By the names of the kernel arguments that read them. Narrow floats are their codes."""
        sides = {plane.buffer: self.sides[plane.name] for plane in self.format.side_planes}
        return {"w": self.words} | {
            name: side if side.dtype == F32 else side.view(f"u{side.itemsize}")
            for name, side in sides.items()
        }


def pack(
    format: Format,
    shape: tuple[int, int],
    read: Callable[[slice], Parts],
    order: Array | None = None,
) -> Panels:
    """Pack weights, asking `read` for a few rows at a time. Their columns are to be in `order`.

    In place of "elements" it may give "words", if they are already packed along each row.
    """
    (n, k), (group, group_words) = shape, word_group(format)
    count, groups = -(-n // PANEL), (k + -k % k_padding(format)) // group
    words = allocate((count, groups * group_words, PANEL), word_type(format))
    planes = format.side_planes
    sides = {p.name: allocate((count, p.across(k), PANEL), p.kernel_type) for p in planes}
    exact = {p.name: np.ones(p.shape(n, k)).reshape(-1, 1) for p in planes if p.type == F64}

    @default_float_mode()
    @np.errstate(all="ignore")
    def fill(chunks: Sequence[slice]) -> None:
        for rows in chunks:
            parts = read(rows)
            packed = (
                parts["words"] if "words" in parts else _to_panel_words(format, parts["elements"])
            )
            _interleave(packed, words, rows)
            for plane in planes:
                _interleave(parts[plane.name], sides[plane.name], rows)
                if plane.name in exact:
                    tiles = by_tiles(plane, parts[plane.name], rows.start)
                    exact[plane.name][rows.start // plane.rows :][: len(tiles)] = tiles

    divide(fill, list(row_chunks(shape, lcm(PANEL, format.tile_rows))))
    for buffer in words, *sides.values():
        buffer.flags.writeable = False
    return Panels(format, shape, words, sides, exact, order)


def unpack(panels: Panels, rows: slice) -> Parts:
    """The parts of some rows, with their columns as they are packed."""
    elements = _from_panel_words(panels.format, _deinterleave(panels.words, rows))
    sides = {plane.name: unpack_side(panels, plane, rows) for plane in panels.format.side_planes}
    return {"elements": elements[:, : panels.shape[1]], **sides}


def unpack_side(panels: Panels, plane: Plane, rows: slice) -> Array:
    if plane.name in panels.exact:
        return by_rows(plane, panels.exact[plane.name], *panels.shape)[rows]
    return _deinterleave(panels.sides[plane.name], rows)


def in_matrix_order(panels: Panels, columns: Array) -> Array:
    """From the order in which they are packed."""
    return columns if panels.order is None else columns.take(np.argsort(panels.order), axis=1)


def values_of(panels: Panels, rows: slice) -> Array:
    """As float32."""
    return in_matrix_order(panels, decode(panels.format, unpack(panels, rows)))


def values_at(panels: Panels, rows: Array) -> Array:
    """Of the rows with these indices, as float32. No other row is read."""
    panel, lane = np.divmod(rows, PANEL)
    words = np.ascontiguousarray(panels.words[panel, :, lane])
    parts = {"elements": _from_panel_words(panels.format, words)[:, : panels.shape[1]]}
    for plane in panels.format.side_planes:
        if plane.name in panels.exact:
            parts[plane.name] = unpack_side(panels, plane, slice(None))[rows]
        else:
            parts[plane.name] = panels.sides[plane.name][panel, :, lane]
    return in_matrix_order(panels, decode(panels.format, parts))


def _interleave(source: Array, panels: Array, rows: slice) -> None:
    target = panels[rows.start // PANEL : -(-rows.stop // PANEL)].swapaxes(1, 2)
    target[...] = padded(source, PANEL, 1).reshape(target.shape)


def _deinterleave(panels: Array, rows: slice) -> Array:
    source = panels[rows.start // PANEL : -(-rows.stop // PANEL)].swapaxes(1, 2).copy()
    whole_panels, first = source.reshape(len(source) * PANEL, panels.shape[1]), rows.start % PANEL
    return whole_panels[first : first + rows.stop - rows.start]


def _to_panel_words(format: Format, elements: Array) -> Array:
    if not is_split(format):
        whole = padded(elements.astype(format.element, copy=False), 1, run_length(format))
        return to_stream(format.bits, whole).view(word_type(format))
    n, high_bits = len(elements), format.bits - 4
    codes = padded(elements, 1, SPLIT)
    # With each step as one number, NumPy's loops are long, and so several times faster.
    low = (codes & 15).view(np.uint64).reshape(n, -1, SPLIT // STEP)
    tops = (codes >> 4).view(np.uint64).reshape(n, low.shape[1], high_bits, 4 // high_bits)
    # Each nibble of a word takes the high bits of several steps.
    high = sum(tops[..., i] << i * high_bits for i in range(4 // high_bits))
    nibbles = np.concatenate([low, high], axis=2).reshape(n, -1).view(U8)
    return to_stream(4, nibbles).view(word_type(format))


def _from_panel_words(format: Format, words: Array) -> Array:
    if not is_split(format):
        return _from_stream(format.bits, words).view(format.element)
    n, high_bits, groups = len(words), format.bits - 4, words.shape[1] // format.bits
    nibbles = _from_stream(4, words).reshape(n, groups, format.bits, 1, STEP)
    shifts = np.arange(0, 4, high_bits, dtype=U8)[:, None]
    high = (nibbles[:, :, 4:] >> shifts) & ((1 << high_bits) - 1)
    codes: Array = nibbles[:, :, :4, 0] | high.reshape(n, groups, 4, STEP) << 4
    return codes.reshape(n, groups * SPLIT)


def to_stream(bits: int, elements: Array) -> Array:
    """Each row, of whole steps, as a bit stream."""
    if bits >= 8:
        return elements
    steps, moved = elements.view(np.uint64).copy(), None
    for low, high, gap in _squeezes(bits):
        moved = np.right_shift(steps, gap, out=moved)
        moved &= high
        steps &= low
        steps |= moved
    del moved
    # As one item each, the bytes of a step are copied several times faster.
    stream = steps[..., None].view(U8)[..., :bits].view(f"V{bits}")
    return stream.copy().view(U8).reshape(len(steps), -1)


def _from_stream(bits: int, words: Array) -> Array:
    if bits >= 8:
        return words
    stream = words.view(U8).reshape(len(words), words.shape[1] * words.itemsize // bits, bits)
    words = padded(stream, 1, 1, STEP).view(np.uint64)[..., 0]
    for low, high, gap in reversed(_squeezes(bits)):
        words = (words & low) | ((words & high) << gap)
    return words.view(U8)


def _squeezes(bits: int) -> list[tuple[int, int, int]]:
    """Three rounds that close the gaps between eight codes, which start one to a byte.

    Each round joins neighbouring runs of codes. It gives the mask of the runs that stay, the mask
    of where the others land, and how far they move.
    """
    rounds = []
    for run in (1, 2, 4):
        low = sum(((1 << run * bits) - 1) << start for start in range(0, 64, 16 * run))
        rounds.append((low, low << run * bits, run * (8 - bits)))
    return rounds
