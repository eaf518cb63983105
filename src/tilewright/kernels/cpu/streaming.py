"""The schedule for small M, which is bound by memory and decoding.

Weights go from their packed form straight into registers. Scales apply to sums, not to elements.
"""

from functools import partial

from tilewright.builder import Value
from tilewright.formats.panels import PANEL, STEP, run_length
from tilewright.kernels.cpu.operands import ROW_PADDING, Operands
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.kernels.decoding import scaled

_HEIGHTS = (1, 2, 4)
_DEPTH = 8192


class Streaming:
    def __init__(self, operands: Operands, schedule: Schedule) -> None:
        self.b, self.operands = operands.b, operands
        shape = schedule.streaming_rows, _DEPTH + ROW_PADDING
        self.packed = operands.scratch(*shape).named("packed_x")

    def write(self) -> None:
        b, o = self.b, self.operands
        left, right = o.share(o.n, PANEL)
        limit = o.weights.sweep_depth or _DEPTH
        rows = b.select(o.m > _HEIGHTS[-2], b.round_up(o.m, _HEIGHTS[-1]), o.m)
        with b.loop("k", 0, o.k_stop, limit) as k:
            depth = o.depth(k, limit)
            o.pack_x(self.packed, b.constant(0), k, rows, depth)
            with (
                b.loop("column", left, right, PANEL) as column,
                b.loop("row", 0, o.m, _HEIGHTS[-1]) as row,
            ):
                self._lowest_tile(_HEIGHTS, row, column, k, depth)

    def _lowest_tile(self, heights: tuple[int, ...], row: Value, *where: Value) -> None:
        """The first of the tiles that covers the rows that are left, or else the last."""
        tile = partial(self._tile, heights[0], row, *where)
        if len(heights) == 1:
            return tile()
        taller = partial(self._lowest_tile, heights[1:], row, *where)
        return self.b.branch(self.operands.m - row <= heights[0], tile, taller)

    def _tile(self, height: int, row: Value, column: Value, k: Value, depth: Value) -> None:
        b, o, weights = self.b, self.operands, self.operands.weights
        zeros = b.zeros(o.accumulator, height, PANEL)
        run = run_length(weights.format)

        def add_run(start: Value, total: Value) -> list[Value]:
            def step(offset: Value, sums: Value) -> list[Value]:
                at = start + offset
                x = b.load(self.packed, [row, at], height, STEP)
                return [b.matmul(x, weights.elements(column, k + at), sums)]

            (sums,) = b.fold("step", (0, run, STEP), [zeros], step)
            return [total + scaled(b, sums, weights.block_scales(column, k + start))]

        (total,) = b.fold("run", (0, depth, run), [o.resume(zeros, row, column, k)], add_run)
        o.save(total, row, column, k + depth, weights.row_scales(column))
