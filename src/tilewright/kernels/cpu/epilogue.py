"""The epilogue of CPU and SME kernels.

Their schedules pass over a block of y several times, once for each part of K, and may sum a result
again that has overflowed. So with an epilogue the block's sums stay in the workspace until they are
final, and y is written once.
"""

from collections.abc import Callable

from tilewright.builder import Value
from tilewright.formats.panels import PANEL
from tilewright.kernels.cpu.operands import BLOCK_ARGUMENTS, Operands, Partition
from tilewright.kernels.epilogue import finish
from tilewright.runtime.epilogues import Operand
from tilewright.runtime.signature import SUM_ELEMENTS

_WIDTH = 2 * PANEL  # of the tile that is finished at once
_COLUMN_MULTIPLE = 512  # whole blocks of every schedule


def for_each_block(
    o: Operands,
    partition: Partition,
    multiply: Callable[[Operands, Partition], None],
    *,
    rows: tuple[int, int],
) -> None:
    """Fill a partition of y. `rows` is the most in a block, and what they must be a multiple of."""
    if o.spec.epilogue is None:
        return multiply(o, partition)
    b, (top, bottom, left, right), (most, multiple) = o.b, partition, rows
    count = b.max(bottom - top, 1)
    height = b.round_up(b.ceil_div(count, b.ceil_div(count, most)), multiple)
    # As wide as can be, since x is packed again for each.
    width = b.constant(SUM_ELEMENTS // _COLUMN_MULTIPLE) // height * _COLUMN_MULTIPLE
    with b.loop("top", top, bottom, height) as row, b.loop("left", left, right, width) as column:
        block = Partition(row, b.min(row + height, bottom), column, b.min(column + width, right))
        inner = Operands(
            b, o.spec, {**o.arguments, **dict(zip(BLOCK_ARGUMENTS, block, strict=True))}
        )
        multiply(inner, block)
        return _finish_block(inner, block)


def _finish_block(o: Operands, block: Partition) -> None:
    b, sizes = o.b, {"m": o.m, "n": o.n}
    # It ends where the block does, since a tile may reach into the next thread's columns.
    y = b.view(o.arguments["y"], [o.m, block.right], strides=[o.n, 1]).named("outputs")
    with (
        b.loop("row", block.top, block.bottom) as row,
        b.loop("column", block.left, block.right, _WIDTH) as column,
    ):

        def read(operand: Operand) -> Value:
            at = [row if "m" in operand.axes else 0, column if "n" in operand.axes else 0]
            shape = [size if axis in operand.axes else 1 for axis, size in sizes.items()]
            matrix = b.view(o.arguments[operand.name], shape)
            if "n" in operand.axes:
                return b.extract(b.read(matrix, at, 1, _WIDTH), 0)
            return b.broadcast(b.load(matrix, at), _WIDTH)

        sums = b.extract(o.read_sums(row, column, 1, _WIDTH), 0)
        b.write(b.stack([finish(b, o.spec.epilogue, sums, read)]), y, [row, column])
