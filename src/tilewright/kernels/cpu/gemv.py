"""GEMV: the schedule for small M, which is bound by memory and decoding.

Weights go from their packed form straight into registers. Scales apply to sums, not to elements.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial

from xdsl.dialects.builtin import f16, f32

from tilewright.builder import Value
from tilewright.formats.dtypes import F16, float_info
from tilewright.formats.panels import PANEL, STEP, run_length, word_type
from tilewright.formats.record import Plane
from tilewright.kernels.cpu.factors import Floats
from tilewright.kernels.cpu.operands import ROW_PADDING, Operands, Partition
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.kernels.cpu.weights import WeightReader
from tilewright.runtime.signature import GEMV_ROWS, Storage

_HEIGHTS = (1, 2, 4)
_DEPTH = 8192
_STREAMS = 4


class Gemv:
    def __init__(self, operands: Operands, schedule: Schedule, partition: Partition) -> None:
        """The partition must have all the rows."""
        self.b, self.operands, self.schedule = operands.b, operands, schedule
        shape = GEMV_ROWS, _DEPTH + ROW_PADDING
        self.packed = operands.scratch(*shape).named("packed_x")
        self.left, self.right = partition.left, partition.right
        self.takes_several = schedule.has_narrow_panels and operands.spec.storage is Storage.PANELS

    def write(self) -> None:
        b, m = self.b, self.operands.m
        self._for_each_block(
            b.select(m > _HEIGHTS[-2], b.round_up(m, _HEIGHTS[-1]), m), self._tiles
        )

    def write_one_row(self) -> None:
        self._for_each_block(self.b.constant(1), self._one_row)

    def _for_each_block(self, rows: Value, multiply: Callable[[Value, Value], None]) -> None:
        """Along K, with so many rows of x packed."""
        b, o = self.b, self.operands
        limit = o.weights.sweep_depth or _DEPTH
        with b.loop("k", 0, o.k_stop, limit) as k:
            depth = o.depth(k, limit)
            o.pack_x(self.packed, b.constant(0), k, rows, depth, Floats(b))
            multiply(k, depth)

    def _one_row(self, k: Value, depth: Value) -> None:
        spec, reader = self.operands.spec, copy(self.operands.weights)
        streams = _STREAMS if self.takes_several else 1
        if spec.weights.bits >= 16:
            # With little to decode, memory is what counts. The CPU reads it fastest in several
            # streams, which it prefetches itself.
            streams, reader.prefetches_panels = _STREAMS, False
        with self._panels(streams) as columns:
            self._tile(reader, 1, self.b.constant(0), columns, k, depth)

    def _tiles(self, k: Value, depth: Value) -> None:
        with (
            self._panels(2 if self.takes_several else 1) as columns,
            self.b.loop("row", 0, self.operands.m, _HEIGHTS[-1]) as row,
        ):
            self._lowest_tile(_HEIGHTS, row, columns, k, depth)

    @contextmanager
    def _panels(self, streams: int) -> Iterator[list[Value]]:
        """Over the partition, with a panel from each of its parts."""
        b = self.b
        part = b.ceil_div(b.max(self.right - self.left, 0), streams * PANEL) * PANEL
        with b.loop("column", self.left, self.left + part, PANEL) as column:
            # A stream that has run out repeats the first, to the same result.
            others = (column + part * stream for stream in range(1, streams))
            yield [column, *(b.select(each < self.right, each, column) for each in others)]

    def _lowest_tile(
        self, heights: tuple[int, ...], row: Value, columns: list[Value], k: Value, depth: Value
    ) -> None:
        """The first of the tiles that covers the rows that are left, or else the last."""
        tile = partial(self._tile, self.operands.weights, heights[0], row, columns, k, depth)
        if len(heights) == 1:
            return tile()
        taller = partial(self._lowest_tile, heights[1:], row, columns, k, depth)
        return self.b.branch(self.operands.m - row <= heights[0], tile, taller)

    def _tile(
        self,
        weights: WeightReader,
        height: int,
        row: Value,
        columns: Sequence[Value],
        k: Value,
        depth: Value,
    ) -> None:
        b, o = self.b, self.operands
        zeros = b.zeros(o.accumulator, height, PANEL)
        run = run_length(weights.format)

        def add_run(start: Value, *totals: Value) -> list[Value]:
            readers = [self._run(weights, column, k + start) for column in columns]

            def step(offset: Value, *sums: Value) -> list[Value]:
                weights.look_ahead(columns[0], k + start + offset)
                x = b.load(self.packed, [row, start + offset], height, STEP)
                return [b.matmul(x, read(offset), s) for read, s in zip(readers, sums, strict=True)]

            sums = b.fold("step", (0, run, STEP), [zeros] * len(columns), step)
            scales = (weights.block_scales(column, k + start) for column in columns)
            return list(map(self._add_scaled, totals, sums, scales))

        totals = [o.resume(zeros, row, column, k) for column in columns]
        totals = b.fold("run", (0, depth, run), totals, add_run)
        for column, total in zip(columns, totals, strict=True):
            o.save(total, row, column, k + depth, weights.row_scales(column))

    def _add_scaled(self, total: Value, sums: Value, scales: Value | None) -> Value:
        if scales is None:
            return total + sums
        factors = self.b.broadcast(scales, *sums.shape)
        return self.b.multiply_add(sums, factors, total, self.schedule.has_fma)

    def _run(self, weights: WeightReader, column: Value, k: Value) -> Callable[[Value], Value]:
        """Gives the step of weights that lies at an offset within a run."""
        b, format = self.b, weights.format
        is_narrow = word_type(format).itemsize == F16.itemsize and format.element != F16
        is_narrow &= isinstance(format.unscaled, Plane)
        if not (is_narrow and self.schedule.widens_f16_from_memory):
            return weights.unscaled(column, k)

        # With this factor, an element's fields are those of an f16, subnormals included.
        factor = 2.0 ** (float_info(F16).minexp - float_info(format.element).minexp)
        halves = b.stack_buffer(f16, run_length(format), PANEL).named("halves")
        with b.loop("step", 0, run_length(format), STEP) as offset:
            elements = weights.elements(column, k + offset)
            for i in range(STEP):
                b.store(
                    (b.extract(elements, i) * factor).cast("truncf", f16), halves, [offset + i, 0]
                )

        def read(offset: Value) -> Value:
            values = b.load(halves, [offset, 0], STEP, PANEL).cast("extf", f32)
            return values if factor == 1 else values * (1 / factor)

        return read
