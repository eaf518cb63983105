"""GEMV for one row of x and a plain array of floats, which is read as it lies.

Turning rows into panels would cost more than reading them. So each result is sixteen partial sums,
one for each k modulo 16, that are then added by halves. Both array orders give the same bits.
"""

from collections.abc import Sequence
from functools import partial
from operator import add

from tilewright.builder import Index, Value
from tilewright.formats.panels import PANEL
from tilewright.kernels.cpu.operands import ROW_PADDING, Operands, Partition
from tilewright.kernels.cpu.reductions import reduced
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.kernels.decoding import widen
from tilewright.runtime.signature import Storage

_SUMS = 16
_STREAMS = 8  # rows of the array that are read side by side
_COLUMNS = 4096  # whose partial sums stay in the L1 cache


class PlainGemv:
    def __init__(self, operands: Operands, schedule: Schedule, partition: Partition) -> None:
        self.b, self.operands, self.has_fma = operands.b, operands, schedule.has_fma
        self.left, self.right, self.w = partition.left, partition.right, operands.weights.w
        self.streams = min(_STREAMS, schedule.lanes * schedule.registers // (2 * _SUMS))

    def write_one_row(self) -> None:
        with self.b.when(self.operands.m > 0):
            if self.operands.spec.storage is Storage.ROW_MAJOR:
                self._by_dot_products()
            else:
                self._by_multiples_of_rows()

    def _by_dot_products(self) -> None:
        b, o = self.b, self.operands
        totals = b.stack_buffer(o.accumulator, 1, PANEL).named("totals")
        whole = o.k // _SUMS * _SUMS
        with b.loop("column", self.left, self.right, PANEL) as column:
            with b.loop("j", 0, PANEL, self.streams) as j:
                rows = [b.min(column + j + i, o.n - 1) for i in range(self.streams)]

                def step(k: Value, *sums: Value, is_ragged: bool = False) -> list[Value]:
                    x = widen(self._run(o.x, 0, k, is_ragged), o.spec.activations)
                    return [
                        self._added(s, x, row, k, is_ragged)
                        for row, s in zip(rows, sums, strict=True)
                    ]

                sums = b.fold(
                    "k", (0, whole, _SUMS), [b.zeros(o.accumulator, _SUMS)] * len(rows), step
                )
                sums = b.fold("k", (whole, o.k, _SUMS), sums, partial(step, is_ragged=True))
                for i, each in enumerate(sums):
                    b.store(reduced(b, add, each), totals, [0, j + i])
            o.save(b.load(totals, [0, 0], 1, PANEL), b.constant(0), column, o.k)

    def _by_multiples_of_rows(self) -> None:
        b, o = self.b, self.operands
        partial_sums = o.scratch(_SUMS, _COLUMNS + ROW_PADDING).named("partial_sums")
        with b.loop("left", self.left, self.right, _COLUMNS) as left:
            columns = b.min(self.right - left, _COLUMNS)
            with b.loop("residue", 0, _SUMS) as residue:
                with b.loop("j", 0, columns, PANEL) as j:
                    b.store(b.zeros(o.accumulator, PANEL), partial_sums, [residue, j])
                stride = _SUMS * self.streams
                in_groups = b.ceil_div(b.max(o.k - residue, 0), _SUMS) // self.streams * stride
                for start, stop, count in (
                    (0, in_groups, self.streams),
                    (in_groups, o.k - residue, 1),
                ):
                    with b.loop("k", start, stop, _SUMS * count) as k:
                        ks = [k + residue + _SUMS * i for i in range(count)]
                        self._add_rows(partial_sums, residue, ks, left, columns)
            with b.loop("j", 0, columns, PANEL) as j:
                sums = [b.load(partial_sums, [i, j], 1, PANEL) for i in range(_SUMS)]
                while (half := len(sums) // 2) > 0:
                    sums = list(map(add, sums[:half], sums[half:]))
                o.save(sums[0], b.constant(0), left + j, o.k)

    def _add_rows(
        self, partial_sums: Value, residue: Value, ks: Sequence[Value], left: Value, columns: Value
    ) -> None:
        b, o, whole = self.b, self.operands, columns // PANEL * PANEL
        xs = [b.broadcast(widen(b.load(o.x, [0, k]), o.spec.activations), PANEL) for k in ks]
        for start, stop, is_ragged in (0, whole, False), (whole, columns, True):
            with b.loop("j", start, stop, PANEL) as j:
                sums = b.load(partial_sums, [residue, j], PANEL)
                for x, k in zip(xs, ks, strict=True):
                    sums = self._added(sums, x, k, left + j, is_ragged)
                b.store(sums, partial_sums, [residue, j])

    def _added(self, sums: Value, x: Value, row: Value, start: Value, is_ragged: bool) -> Value:
        w = widen(self._run(self.w, row, start, is_ragged), self.operands.spec.weights)
        return self.b.multiply_add(x, w, sums, self.has_fma)

    def _run(self, matrix: Value, row: Index, start: Value, is_ragged: bool) -> Value:
        """Sixteen consecutive elements."""
        read = self.b.read if is_ragged else self.b.load
        return self.b.extract(read(matrix, [row, start], 1, _SUMS), 0)
