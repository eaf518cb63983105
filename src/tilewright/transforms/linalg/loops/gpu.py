"""The loops of a GPU: a launch for each op, with a thread for each point of its outer loops."""

from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Block, Operation, Region
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.builder import Builder, Index, Value
from tilewright.dialects import gpu
from tilewright.ir.types import INDEX
from tilewright.transforms.linalg.indices import product
from tilewright.transforms.linalg.loops.nest import Nest

_BLOCK = 256  # threads
_MAX_BLOCKS = 1 << 20  # beyond which each thread takes several points


@contextmanager
def launch(b: Builder, blocks: Index, threads: int) -> Iterator[tuple[Value, Value]]:
    """Gives the thread's number in the grid, and how many there are."""
    body, one = Block(arg_types=[INDEX] * 12), b.constant(1).ssa
    sizes = b.operand(blocks).ssa, one, one, b.constant(threads).ssa, one, one
    op = gpu.LaunchOp.build(
        operands=[[], *sizes, None, None, None, None], result_types=[None], regions=[Region(body)]
    )
    b.insert(op).attributes["workgroup_attributions"] = IntegerAttr(0, i64)
    with b.at(InsertPoint.at_end(body)):
        block, thread, count = (b.wrap(body.args[index]) for index in (0, 3, 6))
        yield block * threads + thread, count * threads
        b.op("gpu.terminator")


def is_on_device(op: Operation) -> bool:
    parent = op.parent_op()
    return parent is not None and (
        isinstance(parent, gpu.LaunchOp | gpu.ModuleOp) or is_on_device(parent)
    )


def lower(nest: Nest) -> None:
    """Where the op already lies in a kernel, the thread that meets it runs all of it."""
    b = Builder(InsertPoint.before(nest.op))
    b.location = nest.op.location
    sizes = [nest.size(b, loop) for loop in nest.outer]
    if is_on_device(nest.op):
        with b.loops(sizes) as at:
            nest.write_point(b, dict(zip(nest.outer, at, strict=True)))
    elif (points := product(sizes)) != 0:
        _across_threads(b, nest, sizes, points)
    Rewriter.erase_op(nest.op)


def _across_threads(b: Builder, nest: Nest, sizes: list[Index], points: Index) -> None:
    blocks: Index
    if isinstance(points, int):
        threads = min(points, _BLOCK)
        blocks = min(-(-points // threads), _MAX_BLOCKS)
    else:
        threads, blocks = _BLOCK, b.max(b.min(b.ceil_div(points, _BLOCK), _MAX_BLOCKS), 1)
    with (
        launch(b, blocks, threads) as (first, count),
        b.loop("point", first, points, count) as rest,
    ):
        at = {}
        for loop, size in reversed([*zip(nest.outer, sizes, strict=True)][1:]):
            at[loop], rest = rest % size, rest // size
        nest.write_point(b, at | dict.fromkeys(nest.outer[:1], rest))
