"""The loops that a CPU's threads may share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Block, Region
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Index, Value
from tilewright.dialects.scf.parallel import ParallelOp
from tilewright.ir.types import INDEX

WORK = "tw.work"  # on an `scf.parallel`: about how many scalar operations one iteration does


@contextmanager
def parallel(b: Builder, ranges: Sequence[tuple[Index, int]], work: int) -> Iterator[list[Value]]:
    """From 0 up to these ends, with these steps."""
    if not ranges:
        yield []
        return
    body, lists = Block(arg_types=[INDEX] * len(ranges)), zip(*ranges, strict=True)
    bounds = [[b.operand(n).ssa for n in each] for each in ([0] * len(ranges), *lists)]
    op = ParallelOp.build(operands=[*bounds, []], result_types=[[]], regions=[Region(body)])
    b.insert(op).attributes[WORK] = IntegerAttr(min(work, 2**62), i64)
    with b.at(InsertPoint.at_end(body)):
        yield [*map(b.wrap, body.args)]
        b.op("scf.reduce")
