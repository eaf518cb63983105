"""The arguments of a CPU kernel as matrices, and the steps that its schedules share."""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from math import prod
from operator import add
from typing import NamedTuple

from tilewright.builder import Builder, Index, Value
from tilewright.formats.panels import PANEL, run_length
from tilewright.ir import types
from tilewright.kernels.cpu.factors import Floats
from tilewright.kernels.cpu.weights import READERS
from tilewright.kernels.decoding import scaled, widen
from tilewright.runtime.signature import WORKSPACE_ELEMENTS, Linear

_COPY_WIDTH = 32

# Rows that lie a power of two apart would compete for the same few cache sets.
ROW_PADDING = 16


class Partition(NamedTuple):
    """The rows and columns of y that one thread fills."""

    top: Value
    bottom: Value
    left: Value
    right: Value


# Further arguments, where the sums are those of one block of y: see epilogue.py.
BLOCK_ARGUMENTS = tuple(f"block_{side}" for side in Partition._fields)


class Operands:
    def __init__(self, b: Builder, spec: Linear, arguments: Mapping[str, Value]) -> None:
        self.b, self.spec, self.arguments = b, spec, arguments
        self.accumulator = types.from_dtype(spec.accumulator)
        sizes = spec.shape or [arguments[name] for name in "mnk"]
        self.m, self.n, self.k = map(b.operand, sizes)
        self.x = b.view(arguments["x"], [self.m, self.k]).named("inputs")
        self._origin: tuple[Index, Index] = 0, 0
        if spec.epilogue is None:
            self.sums = b.view(arguments["y"], [self.m, self.n]).named("outputs")
        elif BLOCK_ARGUMENTS[0] in arguments:
            top, bottom, left, right = (arguments[name] for name in BLOCK_ARGUMENTS)
            shape, self._origin = [bottom - top, right - left], (top, left)
            self.sums = b.view(arguments["workspace"], shape, WORKSPACE_ELEMENTS).named("sums")
        self.bias = b.view(arguments["bias"], [self.n]).named("biases") if spec.bias else None
        self.weights = READERS[spec.storage](b, spec.weights, arguments, self.n, self.k)
        # With K = 0, one empty block still writes the bias or zeros.
        self.k_stop = b.max(self.k, 1)

    def place(self, row: Value, column: Value) -> list[Value]:
        """Where an element of y lies in `sums`."""
        return [row - self._origin[0], column - self._origin[1]]

    def read_sums(self, row: Value, column: Value, *shape: int) -> Value:
        """A tile, or one sum. A workspace of integers holds floats as their bits."""
        b, at = self.b, self.place(row, column)
        found = b.read(self.sums, at, *shape) if shape else b.load(self.sums, at)
        return found.cast("bitcast", self.accumulator)

    def scratch(self, *shape: int, offset: int = 0) -> Value:
        assert offset + prod(shape) <= WORKSPACE_ELEMENTS
        return self.b.view(self.arguments["workspace"], shape, offset)

    def by_rows(self, most: int, few: Callable[[], None], more: Callable[[], None]) -> None:
        """Branch on whether M is at most this, writing only the sides that can be taken."""
        shape = self.spec.shape
        rows = self.spec.rows if shape is None else shape[:1]
        if rows[-1] <= most:
            few()
        elif rows[0] > most:
            more()
        else:
            self.b.branch(self.m <= most, few, more)

    def split(self, size: Value, multiple: int) -> tuple[Value, Value]:
        """This thread's part of range(size). It starts on a multiple, and so does the next."""
        thread, threads = self.arguments["thread"], self.arguments["threads"]
        units = self.b.ceil_div(size, multiple)
        start, stop = (units * i // threads * multiple for i in (thread, thread + 1))
        return start, self.b.min(stop, size)

    def partition(self, rows: int, columns: int) -> Partition:
        """This thread's rows and columns, in such multiples. Threads divide y's longer side."""
        b, bounds = self.b, list[Value]()
        sides = (self.m, rows, self.m > self.n), (self.n, columns, self.m <= self.n)
        for size, multiple, is_divided in sides:
            start, stop = self.split(size, multiple)
            bounds += b.select(is_divided, start, 0), b.select(is_divided, stop, size)
        return Partition(*bounds)

    def depth(self, k: Value, limit: int) -> Value:
        """The length of the block that starts at `k`, padded as the weights are."""
        return self.b.round_up(self.b.min(self.k - k, limit), run_length(self.spec.weights))

    def pack_x(
        self, packed: Value, row: Value, k: Value, rows: Value, depth: Value, factors: Floats
    ) -> None:
        """Copy and widen a block of x, with zeros past its edges."""
        b = self.b
        with b.loop("i", 0, rows) as i, b.loop("j", 0, depth, _COPY_WIDTH) as j:
            values = b.read(self.x, [row + i, k + j], 1, _COPY_WIDTH)
            words = factors.x_words(widen(values, self.spec.activations))
            b.store(words, packed, [i, j // factors.per_word])

    def resume(self, sums: Value, row: Value, column: Value, k: Value) -> Value:
        """`sums`, plus what the blocks before `k` have left."""
        b = self.b
        return b.choose(
            k > 0,
            sums.type,
            lambda: sums + self.read_sums(row, column, *sums.shape),
            lambda: sums,
        )

    def save(
        self, sums: Value, row: Value, column: Value, k_end: Value, *scales: Value | None
    ) -> None:
        """Write sums out. After the last block, scale them in turn and add the bias first."""
        b = self.b

        def finished() -> Value:
            value = reduce(partial(scaled, b), scales, sums)
            if self.bias is not None:
                value += b.broadcast(b.read(self.bias, [column], sums.shape[1]), *sums.shape)
            if (checksum := self.arguments.get("checksum")) is not None:  # see overflow.py
                total = reduce(add, (b.extract(value, i) for i in range(value.shape[0])))
                panels = (b.slice(total, j, PANEL) for j in range(0, value.shape[1], PANEL))
                b.store(reduce(add, panels, b.load(checksum, [0], PANEL)), checksum, [0])
            return value

        value = b.choose(k_end >= self.k, sums.type, finished, lambda: sums)
        b.write(value.cast("bitcast", self.sums.element), self.sums, self.place(row, column))
