"""Integer GEMM: the schedule for many rows, on a CPU with registers to spare.

The microkernel keeps a register tile's int32 sums and its totals in registers. A few steps of two
panels are decoded once, into the L1 cache, and all row tiles pass by them. x is packed in the order
in which they read it, and each of its words is broadcast from memory.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import product

from xdsl.dialects.builtin import f32, i32

from tilewright.builder import Value
from tilewright.formats.panels import PANEL
from tilewright.kernels.cpu.products import Block, Products
from tilewright.runtime.signature import WORKSPACE_ELEMENTS

_PANELS = 2
_HEIGHTS = 6, 4, 2  # of a register tile, and of those for the rows that are left
_TILE_ROWS = _HEIGHTS[0]
GEMM_ROWS = 258  # that share one decoding of the weights
_STEPS = 12  # that are decoded at once
_FETCHED_STEPS = 2


class IntegerGemm:
    def __init__(self, products: Products, block: Block) -> None:
        b = self.b = products.b
        o = self.operands = products.operands
        self.products, self.block = products, block
        self.totals = b.stack_buffer(o.accumulator, GEMM_ROWS, _PANELS * PANEL).named("totals")
        self.weights = b.stack_buffer(i32, _STEPS, _PANELS, products.words, PANEL).named("decoded")
        factors = max(len(products.factors), 1)
        self.factors = b.stack_buffer(f32, _STEPS, _PANELS, factors, PANEL).named("factors")

        count = b.max(block.bottom - block.top, 1)
        self.height = b.round_up(b.ceil_div(count, b.ceil_div(count, GEMM_ROWS)), _TILE_ROWS)
        room = (WORKSPACE_ELEMENTS - block.staged_words) // (products.record * _STEPS)
        runs = b.constant(room) // self.height
        self.steps = runs * _STEPS
        shape = runs, self.height // _TILE_ROWS, _STEPS, _TILE_ROWS, products.record
        self.packed = b.view(o.arguments["workspace"], shape, block.staged_words).named("packed_x")

    def write(self) -> None:
        b, block, depth = self.b, self.block, self.products.depth
        with (
            b.loop("row", block.top, block.bottom, self.height) as row,
            b.loop("k", block.k_start, b.max(block.k_stop, 1), self.steps * depth) as k,
        ):
            rows = b.min(block.bottom - row, self.height)
            padded = b.round_up(rows, _HEIGHTS[-1])
            steps = b.min(b.ceil_div(block.k_stop - k, depth), self.steps)
            self.products.pack(row, padded, k, steps, self.packed, _place_in_x)
            with b.loop("left", block.left, block.right, _PANELS * PANEL) as left:
                self._columns(row, rows, left, k, steps)

    def _columns(self, row: Value, rows: Value, left: Value, k: Value, steps: Value) -> None:
        """Each tile meets y beside its first and last products, which hide the cache's misses."""
        b, o, depth = self.b, self.operands, self.products.depth
        with b.loop("first", 0, b.max(steps, 1), _STEPS) as first:
            count = b.min(steps - first, _STEPS)
            self._decode(left, k + first * depth, count)
            with b.loop("tile", 0, b.ceil_div(rows, _TILE_ROWS)) as tile:
                top = tile * _TILE_ROWS
                height = b.min(rows - top, _TILE_ROWS)
                padded = b.round_up(height, _HEIGHTS[-1])
                with b.when(first.equals(0)), self._outputs(top, padded, left) as (i, j):
                    zeros = b.zeros(o.accumulator, 1, PANEL)
                    b.store(o.resume(zeros, row + i, left + j, k), self.totals, [i, j])
                self._fetch(left, k + (first + _STEPS) * depth, tile)
                for each in _HEIGHTS:
                    with b.when(padded.equals(each)):
                        self._multiply(first // _STEPS, tile, count, each)
                with b.when(first + count >= steps), self._outputs(top, height, left) as (i, j):
                    totals = b.load(self.totals, [i, j], 1, PANEL)
                    self.products.save(totals, row + i, left + j, k + steps * depth)

    @contextmanager
    def _outputs(self, top: Value, rows: Value, left: Value) -> Iterator[tuple[Value, Value]]:
        """Over some rows of the totals, and those of their panels that this thread is to fill."""
        b = self.b
        columns = b.min(self.block.right - left, _PANELS * PANEL)
        with b.loop("i", top, top + rows) as i, b.loop("j", 0, columns, PANEL) as j:
            yield i, j

    def _fetch(self, left: Value, k: Value, tile: Value) -> None:
        """The first few tiles each bring a part of the weights that are decoded next."""
        b, block, depth = self.b, self.block, _FETCHED_STEPS * self.products.depth
        if not block.staged_words:
            with b.when(tile < _STEPS // _FETCHED_STEPS):
                for panel in range(_PANELS):
                    block.panels.fetch(left + panel * PANEL, k + tile * depth, depth)

    def _decode(self, left: Value, k: Value, steps: Value) -> None:
        b, products = self.b, self.products
        last = (self.block.right - 1) // PANEL * PANEL
        with b.loop("step", 0, steps) as step, b.loop("panel", 0, _PANELS) as panel:
            # A tile may be wider than the last panel. Its spare columns repeat that panel.
            column, at = b.min(left + panel * PANEL, last), k + step * products.depth
            words = products.weights(self.block, column, range(PANEL), at)
            b.store(b.stack(words), self.weights, [step, panel, 0, 0])
            for index, factor in enumerate(products.factors_at(column, at, range(PANEL))):
                b.store(factor, self.factors, [step, panel, index, 0])

    def _multiply(self, run: Value, tile: Value, steps: Value, height: int) -> None:
        """In a function of its own, since beside the decoder's constants LLVM would spill."""
        o, record = self.operands, self.products.record
        first = (run * self.height + tile * _TILE_ROWS) * (_STEPS * record)
        values = {"totals": self.totals, "weights": self.weights, "factors": self.factors}
        values |= {"workspace": o.arguments["workspace"], "first": first + self.block.staged_words}
        values |= {"top": tile * _TILE_ROWS, "steps": steps}
        with self.b.outlined(f"{o.spec.name}.multiply_{height}_rows", values) as given:
            _microkernel(self.products, given, height)


def _place_in_x(row: Value, step: Value) -> list[Value]:
    return [step // _STEPS, row // _TILE_ROWS, step % _STEPS, row % _TILE_ROWS]


def _microkernel(products: Products, given: Mapping[str, Value], height: int) -> None:
    b, cells = products.b, list(product(range(height), range(_PANELS)))

    def x(step: Value, row: int, word: Value | int) -> Value:
        at = given["first"] + (step * _TILE_ROWS + row) * products.record + word
        return b.broadcast(b.load(given["workspace"], [at]), PANEL)

    def add_word(step: Value, word: Value, *sums: Value) -> list[Value]:
        xs = [x(step, row, word) for row in range(height)]
        ws = [b.load(given["weights"], [step, j, word, 0], PANEL) for j in range(_PANELS)]
        pairs = zip(cells, sums, strict=True)
        return [products.multiply([xs[i]], [ws[j]], each) for (i, j), each in pairs]

    def add_step(step: Value, *totals: Value) -> list[Value]:
        rows = [partial(x, step, row) for row in range(height)]
        sums = [products.start(rows[i], PANEL) for i, _ in cells]
        sums = b.fold("word", (0, products.words, 1), sums, partial(add_word, step), unroll=True)
        factors = [
            [
                b.load(given["factors"], [step, j, index, 0], PANEL)
                for index in range(len(products.factors))
            ]
            for j in range(_PANELS)
        ]
        triples = zip(cells, totals, sums, strict=True)
        return [
            products.finish(total, each, rows[i], factors[j]) for (i, j), total, each in triples
        ]

    places = [(given["top"] + i, j * PANEL) for i, j in cells]
    totals = [b.load(given["totals"], place, PANEL) for place in places]
    totals = b.fold("step", (0, given["steps"], 1), totals, add_step)
    for total, place in zip(totals, places, strict=True):
        b.store(total, given["totals"], place)
