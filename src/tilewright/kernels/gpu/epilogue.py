"""From the waves' sums to y.

The sums pass through shared memory. There the parts of a split K meet, and each thread takes four
consecutive outputs, whatever the matrix instruction's layout was.

Where a block has one tile, all of it takes the place of the stages. With TMA those already hold the
next tile's, so the waves that share outputs pass them through a buffer of their own, in slabs.
"""

from functools import reduce
from math import prod
from operator import add

from tilewright.builder import Value
from tilewright.kernels.gpu.pipeline import Block, Corner
from tilewright.kernels.gpu.schedule import Copies, Schedule
from tilewright.runtime.gpu_signature import ALIGNMENT, W_NAMES, X_NAMES

_WIDTH = 4  # outputs in 16 bytes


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


def write_tile(block: Block, sums: Value, corner: Corner, offset: int) -> None:
    """`sums` are this wave's. The buffer starts `offset` bytes into shared memory."""
    b, schedule, (rows, columns) = block.b, block.schedule, _slab(block.schedule)
    buffer = b.shared(offset, sums.element, *_buffer_shape(schedule)).named("sums")
    sums = b.transpose(sums) if schedule.weights_first else sums
    if schedule.copies is not Copies.TMA:
        at = [block.part * rows + block.wave_rows[0], block.wave_rows[1]]
        b.write(sums, b.subview(buffer, at, sums.shape), [0, 0], in_bounds=True)
        b.barrier()
        _write_slab(block, buffer, b.constant(0), block.thread, corner)
        return

    team, size = block.wave % _teams(schedule), schedule.lanes * schedule.waves.k
    top, member = team * (schedule.waves.k * rows), block.part * schedule.lanes + block.lane
    own = b.subview(buffer, [top + block.part * rows, b.constant(0)], (rows, columns))
    for slab in range(schedule.slabs):
        start = (slab * rows, 0) if schedule.weights_first else (0, slab * columns)
        b.named_barrier(team + 1, size)  # the slab before has been read
        b.write(b.tile(sums, start, (rows, columns)), own, [0, 0], in_bounds=True)
        b.named_barrier(team + 1, size)
        row, column = (corner[i] + block.wave_rows[i] + start[i] for i in (0, 1))
        _write_slab(block, buffer, top, member, (row, column))


def _write_slab(block: Block, buffer: Value, top: Value, member: Value, corner: Corner) -> None:
    """Add the parts of K in their order, apply row scales and the bias, and store what is in y."""
    b, schedule, arguments, (m, n, _) = block.b, block.schedule, block.arguments, block.sizes
    (height, width), threads = _slab(schedule), schedule.multiplying_threads // _teams(schedule)
    per_row = width // _WIDTH
    assert threads % per_row == 0, "a thread stays in its columns"
    y = b.view(arguments["y"], (m, n)).named("outputs")
    column = member % per_row * _WIDTH
    columns = [corner[1] + column + i for i in range(_WIDTH)]

    def by_column(name: str) -> Value | None:
        if name not in arguments:
            return None
        return b.from_elements([b.load(arguments[name], [b.min(at, n - 1)]) for at in columns])

    w_scales, bias = by_column(W_NAMES[2]), by_column("bias")
    is_wide = (n % _WIDTH).equals(0) & (columns[0] < n)
    rows = b.min(m - corner[0], height)
    with b.loop("row", member // per_row, rows, threads // per_row) as row:
        parts = (
            b.load(buffer, [top + row + part * height, column], _WIDTH, alignment=ALIGNMENT)
            for part in range(schedule.waves.k)
        )
        total, y_row = reduce(add, parts), corner[0] + row
        if X_NAMES[2] in arguments:
            total *= b.broadcast(b.load(arguments[X_NAMES[2]], [y_row]), _WIDTH)
        if w_scales is not None:
            total *= w_scales
        if bias is not None:
            total += bias

        def one_by_one() -> None:
            for i, at in enumerate(columns):
                with b.when(at < n):
                    b.store(b.extract(total, i), y, [y_row, at])

        b.branch(
            is_wide, lambda: b.store(total, y, [y_row, columns[0]], alignment=ALIGNMENT), one_by_one
        )
