"""Products of integers, and their schedule at any M for a CPU with few registers.

A few words of weights are decoded into registers and stay there, while the rows of x pass by. The
totals lie in the L1 cache, and so does a step of x, with each word copied to every lane. A multiply
then reads x as its own operand, and takes no broadcast.

Summing a step and adding it to the total make a dependency chain too long for the CPU to overlap.
So the loops are software pipelined: an iteration adds the sums that an earlier one made.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import i32

from tilewright.builder import Index, Value
from tilewright.formats.panels import PANEL, run_length
from tilewright.kernels.cpu.integer_gemm import IntegerGemm
from tilewright.kernels.cpu.integer_gemv import write_integer_gemv
from tilewright.kernels.cpu.operands import Operands, Partition
from tilewright.kernels.cpu.products import Block, Products, Words
from tilewright.kernels.cpu.weights import PanelReader
from tilewright.runtime.signature import GEMV_ROWS, WORKSPACE_ELEMENTS

_ROWS = 32  # that share one decoding of the weights
_TOTALS = 512  # rows of all the panels that share one step of x
_UNROLL = 2  # rows
_STEPS = 4  # that a single row sums before it adds them
_PACKED_WORDS = 80 * 1024  # of x, which stay in the L2 cache
_STAGED_COLUMNS = 512
_STAGED_WORDS = WORKSPACE_ELEMENTS - _PACKED_WORDS
_STAGED_DEPTH = _STAGED_WORDS * 4 // _STAGED_COLUMNS  # at a byte each


def write_integers(operands: Operands, products: Products, partition: Partition) -> None:
    b, o = operands.b, operands
    top, bottom, left, right = partition
    if isinstance(o.weights, PanelReader):
        return _write_block(products, Block(*partition, b.constant(0), o.k, o.weights))

    # A plain array is too slow to read again for each few rows of x.
    sizes = map(b.constant, (_STAGED_COLUMNS, _STAGED_DEPTH))
    staged = PanelReader(b, o.spec.weights, {"w": o.arguments["workspace"]}, *sizes)
    with (
        b.loop("left", left, right, _STAGED_COLUMNS) as column,
        b.loop("depth", 0, o.k_stop, _STAGED_DEPTH) as k,
    ):
        stops = b.min(column + _STAGED_COLUMNS, right), b.min(k + _STAGED_DEPTH, o.k)
        block = Block(
            top, bottom, column, stops[0], k, stops[1], staged, (column, k), _STAGED_WORDS
        )
        _stage(o, block)
        return _write_block(products, block)


def _write_block(products: Products, block: Block) -> None:
    if products.schedule.has_integer_tiles:
        products.operands.by_rows(
            GEMV_ROWS,
            lambda: write_integer_gemv(products, block),
            lambda: IntegerGemm(products, block).write(),
        )
    else:
        _Pipelined(products, block).write()


def _stage(o: Operands, block: Block) -> None:
    b, run, depth = o.b, run_length(o.spec.weights), block.k_stop - block.k_start
    sweep = o.weights.sweep_depth or _STAGED_DEPTH
    with (
        b.loop("sweep", 0, depth, sweep) as start,
        b.loop("j", 0, block.right - block.left, PANEL) as j,
        b.loop("k", start, b.min(start + sweep, depth), run) as k,
    ):
        words = o.weights.words(block.left + j, block.k_start + k, run)
        b.store(b.stack(words), block.panels.w, [j // PANEL, k // (run // len(words)), 0])


class _Pipelined:
    def __init__(self, products: Products, block: Block) -> None:
        operands = products.operands
        b = self.b = operands.b
        self.operands, self.products, self.block = operands, products, block
        self.groups = products.schedule.column_groups
        self.width, self.record = len(self.groups[0]), products.record
        self.totals = b.stack_buffer(operands.accumulator, _TOTALS, PANEL).named("totals")

        self.top, self.bottom = block.top, block.bottom
        count = b.max(self.bottom - self.top, 1)
        self.height = b.round_up(b.ceil_div(count, b.ceil_div(count, _ROWS)), _UNROLL)
        # With one row, memory is what counts, and it is read fastest in two streams. The panels of
        # a group lie far apart, so that each is followed in memory by its successor.
        panels = b.min(count * 2, b.constant(_TOTALS) // self.height)
        self.apart = b.ceil_div(b.max(block.right - block.left, 0), panels * PANEL) * PANEL

        self.steps = b.constant(_PACKED_WORDS // self.record) // self.height
        shape, offset = (self.steps, self.height, self.record), _STAGED_WORDS
        self.packed = b.view(operands.arguments["workspace"], shape, offset).named("packed_x")

    def write(self) -> None:
        b, o, block, depth = self.b, self.operands, self.block, self.products.depth
        with (
            b.loop("row", self.top, self.bottom, self.height) as row,
            b.loop("k", block.k_start, b.max(block.k_stop, 1), self.steps * depth) as k,
        ):
            rows = b.min(self.bottom - row, self.height)
            padded, is_single = b.round_up(rows, _UNROLL), o.m <= 1
            steps = b.min(b.ceil_div(block.k_stop - k, depth), self.steps)
            count = b.select(is_single, rows, padded)
            self.products.pack(row, count, k, steps, self.packed, lambda i, step: [step, i])
            with b.loop("first", block.left, block.left + self.apart, PANEL) as first:
                with self._panels(first) as (top, column), b.loop("i", 0, padded) as i:
                    zeros = b.zeros(o.accumulator, 1, PANEL)
                    b.store(o.resume(zeros, row + i, column, k), self.totals, [top + i, 0])
                o.by_rows(
                    1,
                    lambda: self._multiply_one_row(first, k, steps),
                    lambda: self._multiply_rows(first, k, steps, padded),
                )
                with self._panels(first) as (top, column), b.loop("i", 0, rows) as i:
                    totals = b.load(self.totals, [top + i, 0], 1, PANEL)
                    self.products.save(totals, row + i, column, k + steps * depth)

    @contextmanager
    def _panels(self, first: Value) -> Iterator[tuple[Value, Value]]:
        """Over the group that starts at this column: each one's first row of totals, and column."""
        count = self.b.ceil_div(self.block.right - first, self.apart)
        with self.b.loop("panel", 0, count) as panel:
            yield panel * self.height, first + panel * self.apart

    def _multiply_rows(self, first: Value, k: Value, steps: Value, rows: Value) -> None:
        b = self.b
        xs = b.stack_buffer(i32, _ROWS, self.record, self.width).named("step_of_x")
        with b.loop("step", 0, steps) as step:
            with b.loop("i", 0, rows) as i:
                b.store(b.stack([*map(self._x(step, i), range(self.record))]), xs, [i, 0, 0])
            with self._panels(first) as (top, column):
                for lanes in self.groups:
                    self._pass_rows(xs, rows, top, column, lanes, k, step)

    def _pass_rows(
        self, xs: Value, rows: Value, top: Value, column: Value, lanes: range, k: Value, step: Value
    ) -> None:
        b, products = self.b, self.products
        k += step * products.depth
        weights = products.weights(self.block, column, lanes, k)
        factors = products.factors_at(column, k, lanes)

        def x(i: Index) -> Words:
            return lambda word: b.load(xs, [i, word, 0], self.width)

        def add(i: Value, sums: Value) -> None:
            place = top + i, lanes.start
            total = products.finish(b.load(self.totals, place, self.width), sums, x(i), factors)
            b.store(total, self.totals, place)

        def multiply(i: Value) -> Iterator[Value]:
            rows = [x(i + offset) for offset in range(_UNROLL)]
            if products.has_matrix_product:
                words = b.load(self.packed, [step, i, 0], _UNROLL, products.words)
                return iter(products.sums_of_rows(words, rows, weights))
            return (products.sums(row, weights) for row in rows)

        def advance(i: Value, *waiting: Value) -> list[Value]:
            following = []
            for offset, sums in enumerate(multiply(i)):
                following.append(sums)
                add(i + (offset - _UNROLL), waiting[offset])
            return following

        waiting = list(multiply(b.constant(0)))
        for offset, sums in enumerate(b.fold("i", (_UNROLL, rows, _UNROLL), waiting, advance)):
            add(rows + (offset - _UNROLL), sums)

    def _multiply_one_row(self, first: Value, k: Value, steps: Value) -> None:
        b, products = self.b, self.products
        waiting = b.stack_buffer(i32, _STEPS, PANEL).named("sums")
        with b.loop("start", 0, steps, _STEPS) as start, self._panels(first) as (top, column):
            bounds = start, b.min(start + _STEPS, steps), 1
            with b.loop("step", *bounds) as step:
                x, at = self._x(step, 0), k + step * products.depth
                for lanes in self.groups:
                    sums = products.sums(x, products.weights(self.block, column, lanes, at))
                    b.store(sums, waiting, [step - start, lanes.start])

            def add(step: Value, *totals: Value) -> list[Value]:
                x, at, added = self._x(step, 0), k + step * products.depth, []
                for total, lanes in zip(totals, self.groups, strict=True):
                    sums = b.load(waiting, [step - start, lanes.start], self.width)
                    factors = products.factors_at(column, at, lanes)
                    added.append(products.finish(total, sums, x, factors))
                return added

            places = [(top, lanes.start) for lanes in self.groups]
            totals = [b.load(self.totals, place, self.width) for place in places]
            for total, place in zip(b.fold("step", bounds, totals, add), places, strict=True):
                b.store(total, self.totals, place)

    def _x(self, step: Value, row: Index) -> Words:
        return lambda word: self.b.broadcast(
            self.b.load(self.packed, [step, row, word]), self.width
        )
