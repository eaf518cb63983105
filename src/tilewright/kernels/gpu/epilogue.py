"""From the waves' sums to y.

The sums pass through shared memory. There the parts of a split K meet, and each thread takes four
consecutive outputs, whatever the matrix instruction's layout was.

Where a block has one tile, all of it takes the place of the stages. With TMA those already hold the
next tile's, so the waves that share outputs pass them through a buffer of their own, in slabs.
"""

from collections.abc import Iterable
from functools import partial, reduce
from itertools import product
from math import prod
from operator import add

from tilewright.builder import Index, Value
from tilewright.ir import types
from tilewright.kernels.epilogue import finish
from tilewright.kernels.gpu.pipeline import Block, Corner
from tilewright.kernels.gpu.schedule import Copies, Schedule
from tilewright.runtime.epilogues import Epilogue, Operand
from tilewright.runtime.gpu_signature import ALIGNMENT

_WIDTH = 4  # sums in 16 bytes
_HUGE = 2.0**64  # no sum of unscaled products reaches it


def sums_elements(schedule: Schedule) -> int:
    return prod(_buffer_shape(schedule))


def _teams(schedule: Schedule) -> int:
    """A team is the threads that share a buffer."""
    return schedule.waves.m * schedule.waves.n if schedule.copies is Copies.TMA else 1


def _slab(schedule: Schedule) -> tuple[int, int]:
    """The part of y that a team writes at once. It is cut along the instruction's N."""
    if schedule.copies is not Copies.TMA:
        return schedule.tile[:2]
    (m, n, _), slabs = schedule.contract, schedule.slabs
    return (m // slabs, n) if schedule.weights_first else (m, n // slabs)


def _buffer_shape(schedule: Schedule) -> tuple[int, int]:
    """A slab for each team and each part of K, one below the other."""
    rows, columns = _slab(schedule)
    return _teams(schedule) * schedule.waves.k * rows, columns + schedule.sum_padding


def write_tile(
    block: Block, epilogue: Epilogue | None, sums: Value, corner: Corner, offset: int
) -> None:
    """`sums` are this wave's. The buffer starts `offset` bytes into shared memory."""
    b, schedule, (rows, columns) = block.b, block.schedule, _slab(block.schedule)
    buffer = b.shared(offset, sums.element, *_buffer_shape(schedule)).named("sums")
    sums = b.transpose(sums) if schedule.weights_first else sums
    if schedule.copies is not Copies.TMA:
        at = [block.part * rows + block.wave_rows[0], block.wave_rows[1]]
        b.write(sums, b.subview(buffer, at, sums.shape), [0, 0], in_bounds=True)
        b.barrier()
        _Outputs(block, block.thread, corner).store(epilogue, buffer, b.constant(0))
        return

    team, size = block.wave % _teams(schedule), schedule.lanes * schedule.waves.k
    top, member = team * (schedule.waves.k * rows), block.part * schedule.lanes + block.lane
    own = b.subview(buffer, [top + block.part * rows, b.constant(0)], (rows, columns))
    first_row, first_column = map(add, corner, block.wave_rows)
    starts = product(range(0, sums.shape[0], rows), range(0, sums.shape[1], columns))
    slabs: Iterable[tuple[tuple[int, int], _Outputs]] = (
        ((i, j), _Outputs(block, member, (first_row + i, first_column + j))) for i, j in starts
    )
    # Load the scales and bias of all slabs now, unless a function needs those registers, or the
    # two together would leave none for a group's offsets.
    is_crowded = block.arguments.keys() >= {"row_scales", "bias", "tile_table"}
    if not is_crowded and (epilogue is None or epilogue.function is None):
        slabs = list(slabs)
    for start, outputs in slabs:
        b.named_barrier(team + 1, size)  # the slab before has been read
        b.write(b.tile(sums, start, (rows, columns)), own, [0, 0], in_bounds=True)
        b.named_barrier(team + 1, size)
        outputs.store(epilogue, buffer, top)


class _Outputs:
    """One thread's columns of a slab. Their scales and bias are loaded when this is made."""

    def __init__(self, block: Block, member: Value, corner: Corner) -> None:
        schedule, per_row = block.schedule, _slab(block.schedule)[1] // _WIDTH
        self._row_step, rest = divmod(schedule.multiplying_threads // _teams(schedule), per_row)
        assert not rest, "a thread stays in its columns"
        self._block, self._first_row = block, corner[0]
        self._row, self._column = member // per_row, member % per_row * _WIDTH
        self._columns = [corner[1] + self._column + i for i in range(_WIDTH)]
        self._scales, self._bias = map(self._by_column, ("row_scales", "bias"))

    def store(self, epilogue: Epilogue | None, buffer: Value, top: Value) -> None:
        """Add the parts of K in order, apply row scales, the bias and the epilogue, and write y."""
        block, b, (m, n, _) = self._block, self._block.b, self._block.sizes
        height, columns = _slab(block.schedule)[0], self._columns
        y = b.view(block.arguments["y"], (m, n)).named("outputs")
        is_wide = (n % _WIDTH).equals(0) & (columns[0] < n)
        operands = epilogue.operands if epilogue else ()
        by_column = {each: self._by_column(each.name) for each in operands if each.axes == "n"}

        def read(y_row: Value, operand: Operand) -> Value:
            known = by_column.get(operand)
            return self._in_row(operand, y_row, is_wide) if known is None else known

        with b.loop("row", self._row, b.min(m - self._first_row, height), self._row_step) as row:
            parts = (
                b.load(buffer, [top + row + i * height, self._column], _WIDTH, alignment=ALIGNMENT)
                for i in range(block.schedule.waves.k)
            )
            total, y_row = reduce(add, parts), self._first_row + row
            total = self._scaled(total, y_row)
            if self._bias is not None:
                total += self._bias
            total = finish(b, epilogue, total, partial(read, y_row))

            def at_once() -> None:
                b.store(total, y, [y_row, columns[0]], alignment=_width_in_bytes(y))

            def one_by_one() -> None:
                for i, at in enumerate(columns):
                    with b.when(at < n):
                        b.store(b.extract(total, i), y, [y_row, at])

            with b.when(*block.writes(y_row)):
                b.branch(is_wide, at_once, one_by_one)

    def _in_row(self, operand: Operand, row: Value, is_wide: Value) -> Value:
        """An operand of the epilogue at this thread's columns, unless it is alike in all rows."""
        b, buffer, n = self._block.b, self._block.arguments[operand.name], self._block.sizes[1]
        if "n" not in operand.axes:
            return b.broadcast(b.load(buffer, [row if operand.axes else 0]), _WIDTH)
        start, alignment = row * n, _width_in_bytes(buffer)
        return b.choose(
            is_wide,
            types.vector(buffer.element, _WIDTH),
            lambda: b.load(buffer, [start + self._columns[0]], _WIDTH, alignment=alignment),
            lambda: self._gathered(buffer, start),
        )

    def _scaled(self, sums: Value, row: Value) -> Value:
        b, x_scales = self._block.b, self._block.arguments.get("x_row_scales")
        if x_scales is None:
            return sums if self._scales is None else sums * self._scales
        scale = b.load(x_scales, [row])
        if self._scales is None:
            return sums * b.broadcast(scale, _WIDTH)
        # Most of a huge scale of x comes last, lest it overflow what a small one of w brings back.
        is_huge = b.compare("ogt", scale, _HUGE)
        first = b.select(is_huge, scale * (1 / _HUGE), scale)
        last = b.select(is_huge, b.constant(_HUGE, scale.type), 1.0)
        return sums * b.broadcast(first, _WIDTH) * self._scales * b.broadcast(last, _WIDTH)

    def _by_column(self, name: str) -> Value | None:
        buffer = self._block.arguments.get(name)
        return None if buffer is None else self._gathered(buffer, self._block.offset(name))

    def _gathered(self, buffer: Value, start: Index) -> Value:
        """This thread's columns of the row at `start`. Those past its end repeat the last."""
        b, n = self._block.b, self._block.sizes[1]
        return b.from_elements([b.load(buffer, [b.min(i, n - 1) + start]) for i in self._columns])


def _width_in_bytes(buffer: Value) -> int:
    return min(_WIDTH * -(-types.bits_of(buffer.type) // 8), ALIGNMENT)
