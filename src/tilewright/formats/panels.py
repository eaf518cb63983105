"""The packed layout in which weights are held, and which every CPU schedule reads.

Each row of weights is a little-endian bit stream, cut into words. Sixteen rows form a panel, which
stores word 0 of each row, then word 1 of each, and so on. One vector load thus gives the same few k
for sixteen outputs. N and K are padded with zeros to whole panels and runs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewright.formats.arrays import allocate, padded, row_chunks
from tilewright.formats.catalog import E2M3, E3M2, E4M3, E5M2, F16, F32, U8, Array, DType, Format
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.parts import Parts

PANEL = 16
STEP = 8  # the fewest consecutive k that fill whole words in every format

# These widen through f16, which is cheapest from 16-bit lanes.
_IN_SHORT_WORDS = (F16, E4M3, E5M2, E2M3, E3M2)


def word_type(format: Format) -> DType:
    return np.dtype(np.uint16 if format.element in _IN_SHORT_WORDS else np.uint32)


def words_per_step(format: Format) -> int:
    return STEP * format.bits // (8 * word_type(format).itemsize)


def run_length(format: Format) -> int:
    """The length of a block. Formats that have none are summed in runs of 32 all the same."""
    return 32 if format.block_scale is None else format.block


@dataclass(frozen=True, eq=False)
class Panels:
    format: Format
    shape: tuple[int, int]
    words: Array  # [panels, words of a row, PANEL]
    block_scales: Array | None  # [panels, blocks, PANEL], as uint8 codes
    row_scales: Array | None  # [panels, PANEL]
    global_scale: float | None = None  # as in Parts; kernels read only row_scales

    @cached_property
    def buffers(self) -> dict[str, Array]:
        """By the names of the kernel arguments that read them."""
        named = {"w": self.words, "block_scales": self.block_scales, "row_scales": self.row_scales}
        return {name: buffer for name, buffer in named.items() if buffer is not None}


@default_float_mode()
def pack(format: Format, shape: tuple[int, int], read: Callable[[slice], Parts]) -> Panels:
    """Pack weights, asking `read` for a few rows at a time."""
    n, k = shape
    count = -(-n // PANEL)
    steps = (k + -k % run_length(format)) // STEP
    words = allocate((count, steps * words_per_step(format), PANEL), word_type(format))
    blocks = None if format.block_scale is None else allocate((count, format.blocks(k), PANEL), U8)
    outer = None if format.outer_scale is None else allocate((count, PANEL), F32)
    global_scale = None

    for rows in row_chunks(shape, PANEL):
        parts = read(rows)
        _interleave(to_words(format, parts.elements), words, rows)
        if blocks is not None and parts.block_scales is not None:
            _interleave(parts.block_scales.view(U8), blocks, rows)
        if outer is not None:
            outer.reshape(-1)[rows] = parts.row_scales
        global_scale = parts.global_scale

    panels = Panels(format, shape, words, blocks, outer, global_scale)
    for buffer in panels.buffers.values():
        buffer.flags.writeable = False
    return panels


def unpack(panels: Panels, rows: slice) -> Parts:
    """The parts of some rows, which start on a panel."""
    elements = _from_words(panels.format, _deinterleave(panels.words, rows))
    blocks, outer = unpack_scales(panels, rows)
    return Parts(elements[:, : panels.shape[1]], blocks, outer, panels.global_scale)


def unpack_scales(panels: Panels, rows: slice) -> tuple[Array | None, Array | None]:
    """The block scales and row scales of some rows, which start on a panel."""
    format, blocks, outer = panels.format, panels.block_scales, panels.row_scales
    return (
        None if blocks is None else _deinterleave(blocks, rows).view(format.block_scale or U8),
        None if outer is None else outer.reshape(-1)[rows],
    )


def _interleave(source: Array, panels: Array, rows: slice) -> None:
    target = panels[rows.start // PANEL : -(-rows.stop // PANEL)].swapaxes(1, 2)
    target[...] = padded(source, PANEL, 1).reshape(target.shape)


def _deinterleave(panels: Array, rows: slice) -> Array:
    source = panels[rows.start // PANEL : -(-rows.stop // PANEL)].swapaxes(1, 2).copy()
    return source.reshape(len(source) * PANEL, panels.shape[1])[: rows.stop - rows.start]


def to_words(format: Format, elements: Array) -> Array:
    """Each row as a bit stream."""
    stream = padded(elements.astype(format.element, copy=False), 1, run_length(format))
    if format.bits < 8:
        steps, moved = stream.view(np.uint64).copy(), None
        for low, high, gap in _squeezes(format.bits):
            moved = np.right_shift(steps, gap, out=moved)
            moved &= high
            steps &= low
            steps |= moved
        del moved
        # As one item each, the bytes of a step are copied several times faster.
        stream = steps[..., None].view(U8)[..., : format.bits].view(f"V{format.bits}")
        stream = stream.copy().view(U8).reshape(len(steps), -1)
    return stream.view(word_type(format))


def _from_words(format: Format, words: Array) -> Array:
    if format.bits < 8:
        count = words.shape[1] // words_per_step(format)
        stream = words.view(U8).reshape(len(words), count, format.bits)
        words = padded(stream, 1, 1, STEP).view(np.uint64)[..., 0]
        for low, high, gap in reversed(_squeezes(format.bits)):
            words = (words & low) | ((words & high) << gap)
    return words.view(format.element)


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
