"""Integer GEMV: the schedule for few rows, on a CPU with registers to spare.

Each step of the weights is decoded into registers and multiplied at once by every row of x. The
totals of a few panels stay in registers for all of K.
"""

from itertools import product

from tilewright.builder import Value
from tilewright.formats.panels import PANEL
from tilewright.kernels.cpu.products import Block, Products, Words
from tilewright.runtime.signature import GEMV_ROWS, WORKSPACE_ELEMENTS

# For each height of the register tile, its panels. Memory is read fastest in several streams.
_PANELS = {1: 2, 2: 2, 4: 1, 6: 1, GEMV_ROWS: 1}


def write_integer_gemv(products: Products, block: Block) -> None:
    def up_to(height: int, *taller: int) -> None:
        def write() -> None:
            _IntegerGemv(products, block, height).write()

        if taller:
            products.operands.by_rows(height, write, lambda: up_to(*taller))
        else:
            write()

    up_to(*_PANELS)


class _IntegerGemv:
    def __init__(self, products: Products, block: Block, height: int) -> None:
        self.b, self.operands, self.products = products.b, products.operands, products
        self.block, self.height, self.panels = block, height, _PANELS[height]
        self.top, self.rows = block.top, block.bottom - block.top
        self.steps = (WORKSPACE_ELEMENTS - block.staged_words) // (height * products.record)
        shape = self.steps, height, products.record
        self.packed = self.operands.scratch(*shape, offset=block.staged_words).named("packed_x")
        self.totals = self.b.stack_buffer(self.operands.accumulator, self.panels, height, PANEL)

    def write(self) -> None:
        b, o, block, depth = self.b, self.operands, self.block, self.products.depth
        # A tile's panels lie far apart, so that each is followed in memory by its successor.
        apart = b.ceil_div(b.max(block.right - block.left, 0), self.panels * PANEL) * PANEL
        with b.loop("k", block.k_start, b.max(block.k_stop, 1), self.steps * depth) as k:
            steps = b.min(b.ceil_div(block.k_stop - k, depth), self.steps)
            self.products.pack(self.top, self.height, k, steps, self.packed, lambda i, j: [j, i])
            with b.loop("first", block.left, block.left + apart, PANEL) as first:
                count = b.ceil_div(block.right - first, apart)
                with b.loop("panel", 0, self.panels) as j, b.loop("i", 0, self.height) as i:
                    zeros = b.zeros(o.accumulator, 1, PANEL)
                    column = first + b.min(j, count - 1) * apart
                    b.store(o.resume(zeros, self.top + i, column, k), self.totals, [j, i, 0])
                # Spare panels repeat the last one.
                self._multiply(
                    [first + b.min(count - 1, j) * apart for j in range(self.panels)], k, steps
                )
                with b.loop("panel", 0, count) as j, b.loop("i", 0, self.rows) as i:
                    totals = b.load(self.totals, [j, i, 0], 1, PANEL)
                    self.products.save(totals, self.top + i, first + j * apart, k + steps * depth)

    def _multiply(self, columns: list[Value], k: Value, steps: Value) -> None:
        b, products = self.b, self.products
        places = [(j, i, 0) for j, i in product(range(self.panels), range(self.height))]

        def x(step: Value, row: int) -> Words:
            return lambda word: b.broadcast(b.load(self.packed, [step, row, word]), PANEL)

        def add_step(step: Value, *totals: Value) -> list[Value]:
            at, added = k + step * products.depth, list[Value]()
            for column in columns:
                weights = products.weights(self.block, column, range(PANEL), at)
                factors = products.factors_at(column, at, range(PANEL))
                for row in range(self.height):
                    sums = products.sums(x(step, row), weights)
                    added.append(products.finish(totals[len(added)], sums, x(step, row), factors))
            return added

        totals = [b.load(self.totals, place, PANEL) for place in places]
        for total, place in zip(
            b.fold("step", (0, steps, 1), totals, add_step), places, strict=True
        ):
            b.store(total, self.totals, place)
