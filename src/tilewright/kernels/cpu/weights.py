"""Reading weights a step at a time, from each way in which they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import reduce
from operator import or_

from xdsl.dialects.builtin import i32

from tilewright.builder import Builder, Value
from tilewright.formats.arrays import CACHE_LINE
from tilewright.formats.catalog import Format
from tilewright.formats.panels import PANEL, STEP, run_length, words_per_step
from tilewright.ir import types
from tilewright.kernels.decoding import unpack_columns, widen, widen_block_scales
from tilewright.runtime.signature import Storage

_WHOLE_PANEL = range(PANEL)
_PREFETCH_BYTES = 1536  # ahead in each panel that is being read


class WeightReader(ABC):
    """Every `column` is a multiple of PANEL, and every `k` of STEP. Past the edge are zeros."""

    # How far along k to go before moving to the next panel, when that should be soon.
    sweep_depth: int | None = None
    prefetches_panels = True

    def __init__(
        self, b: Builder, format: Format, buffers: Mapping[str, Value], n: Value, k: Value
    ) -> None:
        self.b, self.format, self.buffers, self.n, self.k = b, format, buffers, n, k
        self.w = self._view().named("weights")

    @abstractmethod
    def _view(self) -> Value: ...

    @abstractmethod
    def elements(self, column: Value, k: Value) -> Value:
        """Widened and unscaled, as [STEP, PANEL]."""

    @abstractmethod
    def words(self, column: Value, k: Value, depth: int) -> list[Value]:
        """`depth` elements of a panel as they are stored, in 32-bit words."""

    def block_scales(self, column: Value, k: Value, lanes: range = _WHOLE_PANEL) -> Value | None:
        """For the block that holds `k`."""
        if self.format.block_scale is None:
            return None
        blocks = self.b.ceil_div(self.k, self.format.block)
        at = column * blocks + k // self.format.block * PANEL + lanes.start
        if lanes.start == 0:
            self.b.prefetch(self.buffers["block_scales"], [at + _PREFETCH_BYTES // 8])
        return widen_block_scales(
            self.b.load(self.buffers["block_scales"], [at], len(lanes)), self.format
        )

    def row_scales(self, column: Value) -> Value | None:
        """[PANEL]"""
        if self.format.outer_scale is None:
            return None
        return self.b.load(self.buffers["row_scales"], [column], PANEL)


class PanelReader(WeightReader):
    def _view(self) -> Value:
        b, format = self.b, self.format
        words = b.round_up(self.k, run_length(format)) // STEP * words_per_step(format)
        return b.view(self.buffers["w"], [b.ceil_div(self.n, PANEL), words, PANEL])

    def elements(self, column: Value, k: Value) -> Value:
        words = self._load(column, k, STEP, _WHOLE_PANEL)
        element = types.from_dtype(self.format.element)
        return widen(unpack_columns(self.b, words, element), self.format)

    def words(
        self, column: Value, k: Value, depth: int, lanes: range = _WHOLE_PANEL
    ) -> list[Value]:
        return _rows(self.b, self._load(column, k, depth, lanes))

    def _load(self, column: Value, k: Value, depth: int, lanes: range) -> Value:
        b, per_step = self.b, words_per_step(self.format)
        panel, word, count = column // PANEL, k // STEP * per_step, depth // STEP * per_step
        word_bytes = PANEL * types.bits_of(self.w.type) // 8
        if self.prefetches_panels and lanes.start == 0:
            for line in range(0, count, CACHE_LINE // word_bytes):
                b.prefetch(self.w, [panel, word + (line + _PREFETCH_BYTES // word_bytes), 0])
        return b.load(self.w, [panel, word, lanes.start], count, len(lanes))


class _RowMajor(WeightReader):
    def _view(self) -> Value:
        return self.b.view(self.buffers["w"], [self.n, self.k])

    def elements(self, column: Value, k: Value) -> Value:
        return self.b.transpose(widen(self.b.read(self.w, [column, k], PANEL, STEP), self.format))

    def words(self, column: Value, k: Value, depth: int) -> list[Value]:
        b = self.b
        elements = b.read(self.w, [column, k], PANEL, depth)
        return _rows(b, b.transpose(b.reinterpret(elements, i32)))


class _ColumnMajor(WeightReader):
    sweep_depth = 32  # one run, since each k lies in another page

    def _view(self) -> Value:
        return self.b.view(self.buffers["w"], [self.k, self.n])

    def elements(self, column: Value, k: Value) -> Value:
        return widen(self._read(column, k, STEP), self.format)

    def words(self, column: Value, k: Value, depth: int) -> list[Value]:
        rows = _rows(self.b, self._read(column, k, depth))
        bytes = [row.cast("extui", i32) << 8 * (i % 4) for i, row in enumerate(rows)]
        return [reduce(or_, bytes[i : i + 4]) for i in range(0, depth, 4)]

    def _read(self, column: Value, k: Value, depth: int) -> Value:
        for row in range(depth):
            # Rows often share cache sets, so each looks ahead by a different distance.
            self.b.prefetch(self.w, [k + row, column + PANEL * (4 + row % STEP)])
        return self.b.read(self.w, [k, column], depth, PANEL)


def _rows(b: Builder, matrix: Value) -> list[Value]:
    return [b.extract(matrix, row) for row in range(matrix.shape[0])]


READERS: dict[Storage, type[WeightReader]] = {
    Storage.PANELS: PanelReader,
    Storage.ROW_MAJOR: _RowMajor,
    Storage.COLUMN_MAJOR: _ColumnMajor,
}
