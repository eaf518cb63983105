"""What rewrites of loops and other regions share."""

from collections.abc import Callable, Sequence

from xdsl.ir import Block

from tilewright.builder import Builder, Index, Value
from tilewright.transforms.uses import replace_uses


def inline(b: Builder, block: Block, arguments: Sequence[Value]) -> list[Value]:
    """Move all but the terminator to where `b` writes, and give the terminator's operands."""
    for old, new in zip(block.args, arguments, strict=True):
        replace_uses(old, new.ssa)
    *ops, terminator = block.ops
    for op in ops:
        op.detach()
    b.move(ops)
    return [b.wrap(operand) for operand in terminator.operands]


def loop_nest(
    b: Builder,
    bounds: Sequence[tuple[Index, Index, Index]],
    initial: Sequence[Value],
    body: Callable[[list[Value], Sequence[Value]], Sequence[Value]],
) -> Sequence[Value]:
    """`body(counters, carried)` gives the next values to carry."""

    def nest(counters: list[Value], carried: Sequence[Value]) -> Sequence[Value]:
        if len(counters) == len(bounds):
            return body(counters, carried)
        return b.fold("i", bounds[len(counters)], carried, lambda i, *c: nest([*counters, i], c))

    return nest([], initial)
