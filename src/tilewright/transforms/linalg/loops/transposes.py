"""An elementwise op whose input lies across its output, by square tiles that turn in registers.

                                                for each tile:
    for %i, %j: %y[%i, %j] = %x[%j, %i]    ->     %y[tile] = vector.transpose %x[tile]

The last tile of a row or a column overlaps the one before it, so all tiles are whole.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import reduce
from operator import and_
from typing import NamedTuple

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineDimExpr

from tilewright.builder import Builder, Value
from tilewright.dialects.linalg.structured import is_array
from tilewright.ir import types
from tilewright.ir.layouts import has_unit_last_stride, memref_type
from tilewright.transforms.linalg.aliases import may_overlap
from tilewright.transforms.linalg.loops.lanes import is_elementwise, is_number
from tilewright.transforms.linalg.loops.nest import Nest
from tilewright.transforms.linalg.loops.parallel import parallel

_BLOCK = 64  # elements to a side, of the tiles that share pages and lines of the cache
_MAX_OPS = 8  # in the body, which is written out for each row of a tile


class Tiling(NamedTuple):
    side: int
    down: int  # the loop along which a transposed input is contiguous
    across: int  # and the output
    along: Sequence[int | None]  # for each operand, which of the two it is contiguous along


def _contiguous_loop(nest: Nest, operand: int) -> int | None:
    """The loop that is the last index, and part of no other."""
    value, indices = nest.op.operands[operand], nest.op.maps[operand].results
    if not indices or not isinstance(last := indices[-1], AffineDimExpr):
        return None
    is_alone = all(last.position not in index.used_dims() for index in indices[:-1])
    return last.position if is_alone and has_unit_last_stride(memref_type(value)) else None


def tiling_of(nest: Nest, lanes: int) -> Tiling | None:
    op, side = nest.op, min(max(lanes, 4), 16)
    *body, _ = op.body.ops
    if nest.inner or len(op.outs) != 1 or op.body.block.args[-1].first_use is not None:
        return None
    if not all(is_number(each.type) for each in op.body.block.args):
        return None
    if len(body) > _MAX_OPS or not all(map(is_elementwise, body)):
        return None
    along = [_contiguous_loop(nest, k) for k in range(len(op.operands))]
    loops = {loop for loop, each in zip(along, op.operands, strict=True) if is_array(each.type)}
    across, (down, *more) = along[-1], [*loops - {along[-1]}] or [None]
    if down is None or across is None or more:
        return None
    turned = (map for map, loop in zip(op.maps, along, strict=True) if loop == down)
    if not any(across in map.used_dims() for map in turned):  # they are only broadcast
        return None
    if any(DYNAMIC_INDEX != nest.shape[loop] < side for loop in (down, across)):
        return None
    straight = (each for each, loop in zip(op.ins, along, strict=False) if loop == across)
    if any(may_overlap(each, op.outs[0]) for each in straight):  # some would be updated twice
        return None
    return Tiling(side, down, across, along)


def write_tiles(b: Builder, nest: Nest, tiling: Tiling, otherwise: Callable[[], None]) -> None:
    """`otherwise` takes an op that turns out to be smaller than a tile."""
    sizes = [nest.size(b, loop) for loop in (tiling.down, tiling.across)]
    if fits := [size >= tiling.side for size in sizes if isinstance(size, Value)]:
        b.branch(reduce(and_, fits), lambda: _write_blocks(b, nest, tiling), otherwise)
    else:
        _write_blocks(b, nest, tiling)


def _write_blocks(b: Builder, nest: Nest, tiling: Tiling) -> None:
    side, tiled = tiling.side, (tiling.down, tiling.across)
    others = [loop for loop in nest.outer if loop not in tiled]
    ends = [nest.size(b, loop) - side + 1 for loop in tiled]  # where no whole tile starts
    ranges = [*((nest.size(b, loop), 1) for loop in others), *((end, _BLOCK) for end in ends)]
    work = nest.work([]) * min(nest.count(tiled), _BLOCK**2)
    with parallel(b, ranges, work) as starts, ExitStack() as stack:
        at = dict(zip(others, starts, strict=False))
        for loop, start, end in zip(tiled, starts[-2:], ends, strict=True):
            stop = b.select(start + _BLOCK < end, start + _BLOCK, nest.size(b, loop))
            at[loop] = b.min(stack.enter_context(b.loop("i", start, stop, side)), end - 1)
        _write_tile(b, nest, tiling, at)


def _write_tile(b: Builder, nest: Nest, tiling: Tiling, at: dict[int, Value]) -> None:
    op, side = nest.op, tiling.side

    def rows(operand: int) -> list[tuple[Value, list[Value]]]:
        other = tiling.down + tiling.across - (tiling.along[operand] or 0)
        points = (nest.point(b, at | {other: at[other] + row}) for row in range(side))
        return [nest.place(b, operand, point) for point in points]

    tiles: dict[SSAValue, Value] = {}

    def tile(value: SSAValue) -> Value:
        return tiles[value] if value in tiles else b.broadcast(b.wrap(value), side, side)

    for k, (argument, operand) in enumerate(zip(op.body.block.args, op.ins, strict=False)):
        if tiling.along[k] is None:
            tiles[argument] = tile(operand)
        else:
            read = b.stack([b.load(*place, side) for place in rows(k)])
            tiles[argument] = b.transpose(read) if tiling.along[k] == tiling.down else read
    for each in list(op.body.ops)[:-1]:
        if not each.operands:
            tiles[each.results[0]] = tile(b.insert(each.clone()).results[0])
            continue
        results = [types.vector(type, side, side) for type in each.result_types]
        new = b.op(each.name, [*map(tile, each.operands)], results, each.properties)
        tiles.update(zip(each.results, b.results(new), strict=True))
    result = tile(op.yielded[0])
    for row, place in enumerate(rows(len(op.ins))):
        b.store(b.extract(result, row), *place)
