"""Reading weights a step at a time, from each way in which they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import reduce
from operator import or_

from xdsl.dialects.builtin import i8, i32

from tilewright.builder import Builder, Value
from tilewright.formats.arrays import CACHE_LINE
from tilewright.formats.panels import (
    PANEL,
    SPLIT,
    STEP,
    k_padding,
    word_group,
)
from tilewright.formats.record import Expression, Format, Plane, evaluate, planes_in
from tilewright.ir import types
from tilewright.kernels.decoding import as_f32, unpack_columns, widen
from tilewright.runtime.signature import Storage

_WHOLE_PANEL = range(PANEL)
_NIBBLES = 0x0F0F0F0F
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
        """Widened, as [STEP, PANEL]."""

    @abstractmethod
    def words(self, column: Value, k: Value, depth: int) -> list[Value]:
        """`depth` elements of a panel as they are stored, in 32-bit words."""

    def unscaled(self, column: Value, k: Value) -> Callable[[Value], Value]:
        """For the run that starts at `k`: the step at an offset, but for the format's factors."""
        b, term = self.b, self.format.unscaled
        sides = {
            plane: b.broadcast(self.side(plane, column, k), STEP, PANEL)
            for plane in planes_in(term)
            if plane in self.format.side_planes
        }

        def step(offset: Value) -> Value:
            elements = self.elements(column, k + offset)
            values: Value = evaluate(term, lambda plane: sides.get(plane, elements))
            return values

        return step

    def fetch(self, column: Value, k: Value, depth: int) -> None:  # noqa: B027
        """Start bringing some of a panel into the L2 cache, if it lies together."""

    def look_ahead(self, column: Value, k: Value) -> None:  # noqa: B027
        """Beside each step of a GEMV, which reads one panel after another."""

    def block_scales(self, column: Value, k: Value) -> Value | None:
        """The format's block factor at `k`."""
        term = self.format.block_factor
        return None if term is None else self.factor(term, column, k, _WHOLE_PANEL)

    def factor(self, term: Expression, column: Value, k: Value, lanes: range) -> Value:
        """An expression of side planes."""
        value: Value = evaluate(term, lambda plane: self.side(plane, column, k, lanes))
        return value

    def row_scales(self, column: Value) -> Value | None:
        """The format's row factor, as [PANEL]."""
        plane = self.format.row_factor
        return None if plane is None else self.b.load(self.buffers[plane.buffer], [column], PANEL)

    def side(self, plane: Plane, column: Value, k: Value, lanes: range = _WHOLE_PANEL) -> Value:
        """As f32."""
        return as_f32(self.stored_side(plane, column, k, lanes), plane.type)

    def stored_side(self, plane: Plane, column: Value, k: Value, lanes: range) -> Value:
        b, buffer = self.b, self.buffers[plane.buffer]
        at = column * b.ceil_div(self.k, plane.columns) + k // plane.columns * PANEL + lanes.start
        if lanes.start == 0:
            b.prefetch(buffer, [at + _PREFETCH_BYTES // 8])
        return b.load(buffer, [at], len(lanes))


class PanelReader(WeightReader):
    def _view(self) -> Value:
        b, format = self.b, self.format
        group, count = word_group(format)
        words = b.round_up(self.k, k_padding(format)) // group * count
        return b.view(self.buffers["w"], [b.ceil_div(self.n, PANEL), words, PANEL])

    def elements(self, column: Value, k: Value, lanes: range = _WHOLE_PANEL) -> Value:
        b, format = self.b, self.format
        if format.has_integer_elements and format.bits < 8:
            bytes = unpack_columns(b, b.stack(self.byte_words(column, k, STEP, lanes)), i8)
            return widen(
                b.stack([b.extract(bytes, i % 2 * 4 + i // 2) for i in range(STEP)]), format
            )
        element = types.from_dtype(format.element)
        return widen(unpack_columns(b, self._load(column, k, STEP, lanes), element), format)

    def byte_words(
        self, column: Value, k: Value, depth: int, lanes: range = _WHOLE_PANEL
    ) -> list[Value]:
        """Codes of less than a byte, one to a byte: of each step the even ones, then the odd."""
        b, high_bits = self.b, self.format.bits - 4
        if not high_bits:
            words = self.words(column, k, depth, lanes)
            return [each >> shift & _NIBBLES for each in words for shift in (0, 4)]
        panel, first = column // PANEL, k // SPLIT * self.format.bits
        self._prefetch(
            panel, first + k % SPLIT // STEP, -(-depth * self.format.bits // SPLIT), lanes
        )
        start = k % SPLIT // STEP if depth < SPLIT else b.constant(0)
        mask, found = 0x10101010 * ((1 << high_bits) - 1), []
        for step in (start + i for i in range(depth // STEP)):
            low = b.load(self.w, [panel, first + step, lanes.start], len(lanes))
            high = b.load(
                self.w, [panel, first + 4 + step * high_bits // 4, lanes.start], len(lanes)
            )
            high >>= b.broadcast((step * high_bits % 4).cast("index_cast", i32), len(lanes))
            found += [low & _NIBBLES | high << 4 & mask, low >> 4 & _NIBBLES | high & mask]
        return found

    def words(
        self, column: Value, k: Value, depth: int, lanes: range = _WHOLE_PANEL
    ) -> list[Value]:
        return _rows(self.b, self._load(column, k, depth, lanes))

    def _load(self, column: Value, k: Value, depth: int, lanes: range) -> Value:
        group, per_group = word_group(self.format)
        panel, word, count = column // PANEL, k // group * per_group, depth // group * per_group
        self._prefetch(panel, word, count, lanes)
        return self.b.load(self.w, [panel, word, lanes.start], count, len(lanes))

    def fetch(self, column: Value, k: Value, depth: int) -> None:
        word_bits = types.bits_of(self.w.type)
        word = k * self.format.bits // word_bits
        for line in range(0, -(-depth * self.format.bits // word_bits), 32 // word_bits):
            self.b.prefetch(self.w, [column // PANEL, word + line, 0], level=2)

    def _prefetch(self, panel: Value, word: Value, count: int, lanes: range) -> None:
        word_bytes = PANEL * types.bits_of(self.w.type) // 8
        if self.prefetches_panels and lanes.start == 0:
            for line in range(0, count, CACHE_LINE // word_bytes):
                self.b.prefetch(self.w, [panel, word + (line + _PREFETCH_BYTES // word_bytes), 0])


class _RowMajor(WeightReader):
    def _view(self) -> Value:
        return self.b.view(self.buffers["w"], [self.n, self.k])

    def elements(self, column: Value, k: Value) -> Value:
        return self.b.transpose(widen(self.b.read(self.w, [column, k], PANEL, STEP), self.format))

    def look_ahead(self, column: Value, k: Value) -> None:
        """Sixteen rows are too many streams for the CPU, but the next panel is a single one."""
        for line in range(0, PANEL * STEP, CACHE_LINE // self.format.element.itemsize):
            self.b.prefetch(self.w, [column + PANEL, k * PANEL + line], level=2)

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
