"""Reading weights a step at a time, from each way in which they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from tilewright.builder import Builder, Value
from tilewright.dialects import types
from tilewright.formats.arrays import CACHE_LINE
from tilewright.formats.catalog import Format
from tilewright.formats.panels import PANEL, STEP, run_length, words_per_step
from tilewright.kernels.decoding import unpack_columns, widen, widen_block_scales
from tilewright.runtime.signature import Storage


class WeightReader(ABC):
    """Every `column` is a multiple of PANEL, and every `k` of STEP. Past the edge are zeros."""

    # How far along k to go before moving to the next panel, when that should be soon.
    sweep_depth: int | None = None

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

    def block_scales(self, column: Value, k: Value) -> Value | None:
        """[PANEL], for the block that holds `k`."""
        if self.format.block_scale is None:
            return None
        blocks = self.b.ceil_div(self.k, self.format.block)
        at = column * blocks + k // self.format.block * PANEL
        return widen_block_scales(
            self.b.load(self.buffers["block_scales"], [at], PANEL), self.format
        )

    def row_scales(self, column: Value) -> Value | None:
        """[PANEL]"""
        if self.format.outer_scale is None:
            return None
        return self.b.load(self.buffers["row_scales"], [column], PANEL)


class _Panels(WeightReader):
    _PREFETCH_BYTES = 2048

    def _view(self) -> Value:
        b, format = self.b, self.format
        words = b.round_up(self.k, run_length(format)) // STEP * words_per_step(format)
        return b.view(self.buffers["w"], [b.ceil_div(self.n, PANEL), words, PANEL])

    def elements(self, column: Value, k: Value) -> Value:
        b, count = self.b, words_per_step(self.format)
        panel, word = column // PANEL, k // STEP * count
        word_bytes = PANEL * types.bits_of(self.w.type) // 8
        for line in range(0, count, CACHE_LINE // word_bytes):
            b.prefetch(self.w, [panel, word + (line + self._PREFETCH_BYTES // word_bytes), 0])
        words = b.load(self.w, [panel, word, 0], count, PANEL)
        return widen(unpack_columns(b, words, self.format), self.format)


class _RowMajor(WeightReader):
    def _view(self) -> Value:
        return self.b.view(self.buffers["w"], [self.n, self.k])

    def elements(self, column: Value, k: Value) -> Value:
        return self.b.transpose(widen(self.b.read(self.w, [column, k], PANEL, STEP), self.format))


class _ColumnMajor(WeightReader):
    sweep_depth = 32  # one run, since each k lies in another page

    def _view(self) -> Value:
        return self.b.view(self.buffers["w"], [self.k, self.n])

    def elements(self, column: Value, k: Value) -> Value:
        for row in range(STEP):
            # Rows often share cache sets, so each looks ahead by a different distance.
            self.b.prefetch(self.w, [k + row, column + PANEL * (4 + row)])
        return widen(self.b.read(self.w, [k, column], STEP, PANEL), self.format)


READERS: dict[Storage, type[WeightReader]] = {
    Storage.PANELS: _Panels,
    Storage.ROW_MAJOR: _RowMajor,
    Storage.COLUMN_MAJOR: _ColumnMajor,
}
