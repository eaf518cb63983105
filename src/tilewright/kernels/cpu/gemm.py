"""GEMM: the schedule for large M, which is bound by arithmetic.

A block of weights is widened once into the L2 cache, where many register tiles reuse it. The
microkernel is one `vector.contract` over packed x and that block.
"""

from math import prod

from tilewright.builder import Index, Value
from tilewright.formats.panels import PANEL, STEP, run_length
from tilewright.kernels.cpu.factors import factors_for
from tilewright.kernels.cpu.operands import ROW_PADDING, Operands, Partition
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.kernels.decoding import scaled
from tilewright.runtime.signature import WORKSPACE_ELEMENTS

_LOW_TILE = 4  # rows. One or two take those that are left over from tall tiles


class Gemm:
    def __init__(self, operands: Operands, schedule: Schedule) -> None:
        self.b, self.operands, self.schedule = operands.b, operands, schedule
        s, self.factors = schedule, factors_for(operands.b, operands.spec, schedule)
        self.depth = s.block_depth * self.factors.per_word  # in k
        shape = (s.block_columns // s.tile_columns, s.block_depth, s.tile_columns)
        self.wide = operands.scratch(*shape).named("wide_w")
        stride = s.block_depth + ROW_PADDING
        self.block_rows = (WORKSPACE_ELEMENTS - prod(shape)) // stride // s.tile_rows * s.tile_rows
        self.packed = operands.scratch(self.block_rows, stride, offset=prod(shape)).named(
            "packed_x"
        )

    def write(self, partition: Partition) -> None:
        b, o, s = self.b, self.operands, self.schedule
        top, bottom, left, right = partition
        # Blocks of equal height, so that the last one does not widen all weights for a few rows.
        blocks = b.ceil_div(b.max(bottom - top, 1), self.block_rows)
        height = b.round_up(b.ceil_div(b.max(bottom - top, 1), blocks), s.tile_rows)
        with (
            b.loop("row", top, bottom, height) as row,
            b.loop("k", 0, o.k_stop, self.depth) as k,
        ):
            rows = b.min(bottom - row, height)
            depth = o.depth(k, self.depth)
            o.pack_x(self.packed, row, k, b.round_up(rows, s.tile_rows), depth, self.factors)
            with b.loop("column", left, right, s.block_columns) as column:
                columns = b.min(right - column, s.block_columns)
                self._widen_block(column, k, columns, depth)
                # In a function of its own, so that the decoder's constants do not compete with the
                # tile for registers. LLVM would spill the tile.
                block = {"row": row, "column": column, "start": k, "rows": rows}
                block |= {"columns": columns, "depth": depth}
                with b.outlined(f"{o.spec.name}.multiply_block", {**o.arguments, **block}) as given:
                    inner = Gemm(Operands(b, o.spec, given), s)
                    inner._multiply_block(*(given[name] for name in block))

    def _multiply_block(
        self, row: Value, column: Value, k: Value, rows: Value, columns: Value, depth: Value
    ) -> None:
        b, o, s = self.b, self.operands, self.schedule

        def tiles(start: Index, stop: Value, height: int) -> None:
            with (
                b.loop("i", start, stop, height) as i,
                b.loop("j", 0, columns, s.tile_columns) as j,
            ):
                self._prefetch_y(row + i, column + j, height)
                # The first row tiles each fetch a panel of the next block.
                panel = b.min(i // s.tile_rows * PANEL, s.tile_columns - PANEL)
                following = column + j + panel + s.block_columns
                sums = self._microkernel(i, j, height, depth, following, k)
                sums = o.resume(sums, row + i, column + j, k)
                scales = None if self.factors.scales_rows_first else self._row_scales(column + j)
                o.save(sums, row + i, column + j, k + depth, scales)

        if s.tile_rows <= 2 * _LOW_TILE:
            return tiles(0, rows, s.tile_rows)
        in_whole_tiles = (rows + (s.tile_rows - 2 * _LOW_TILE - 1)) // s.tile_rows * s.tile_rows
        tiles(0, in_whole_tiles, s.tile_rows)
        return tiles(in_whole_tiles, rows, _LOW_TILE)

    def _row_scales(self, column: Value) -> Value | None:
        """Of a tile."""
        panels = range(0, self.schedule.tile_columns, PANEL)
        scales = [self.operands.weights.row_scales(self._panel(column + j)) for j in panels]
        return (
            None if scales[0] is None else self.b.concatenate([s for s in scales if s is not None])
        )

    def _panel(self, column: Value) -> Value:
        """A tile may be wider than the last panel. Its spare columns repeat that panel."""
        return self.b.min(column, (self.operands.n - 1) // PANEL * PANEL)

    def _widen_block(self, column: Value, k: Value, columns: Value, depth: Value) -> None:
        b, s, weights = self.b, self.schedule, self.operands.weights
        sweep, run = weights.sweep_depth or self.depth, run_length(weights.format)
        with (
            b.loop("sweep", 0, depth, sweep) as start,
            b.loop("j", 0, b.round_up(columns, s.tile_columns), PANEL) as j,
        ):
            source = self._panel(column + j)
            tile = j // s.tile_columns
            lane = j - tile * s.tile_columns
            row_scales = weights.row_scales(source) if self.factors.scales_rows_first else None
            with b.loop("block", start, b.min(start + sweep, depth), run) as block:
                block_scales = weights.block_scales(source, k + block)
                unscaled = weights.unscaled(source, k + block)
                with b.loop("step", 0, run, STEP) as step:
                    values = scaled(
                        b, self.factors.w_words(unscaled(step), block_scales), row_scales
                    )
                    b.store(
                        values, self.wide, [tile, (block + step) // self.factors.per_word, lane]
                    )

    def _prefetch_y(self, row: Value, column: Value, rows: int) -> None:
        for i in range(rows):
            for j in (*range(0, self.schedule.tile_columns, PANEL), self.schedule.tile_columns - 1):
                self.b.prefetch(self.operands.sums, self.operands.place(row + i, column + j))

    def _microkernel(
        self, i: Value, j: Value, rows: int, depth: Value, following: Value, start: Value
    ) -> Value:
        b, columns = self.b, self.schedule.tile_columns
        tile, unroll, factors = j // columns, self.schedule.tile_depth, self.factors

        def step(k: Value, sums: Value) -> list[Value]:
            if self.schedule.has_narrow_panels and rows > _LOW_TILE:  # a long step hides it
                self.operands.weights.fetch(
                    following, start + k * factors.per_word, unroll * factors.per_word
                )
            x = b.load(self.packed, [i, k], rows, unroll)
            return [factors.multiply(x, b.load(self.wide, [tile, k, 0], unroll, columns), sums)]

        zeros = b.zeros(self.operands.accumulator, rows, columns)
        (sums,) = b.fold("step", (0, depth // factors.per_word, unroll), [zeros], step)
        return sums if factors.lift == 1 else sums * (1 / factors.lift)
