"""Telling that a pass has left some code as it was."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from xdsl.ir import Operation

from tilewright.checker.outside.calls import is_annotation
from tilewright.checker.parser import UNREADABLE
from tilewright.ir.diagnostics import position_of
from tilewright.ir.symbols import symbols_used_by
from tilewright.ir.traversal import name_of, nested_ops


def is_unchanged(before: Sequence[Operation], after: Sequence[Operation]) -> bool:
    """Op for op, and so are the functions and globals that they use."""
    first, second = _spelling(before), _spelling(after)
    return all(each == next(second, None) for each in first) and next(second, None) is None


def _spelling(roots: Sequence[Operation]) -> Iterator[Hashable]:
    numbers: dict[Any, int] = {}

    def number(*things: Any) -> tuple[int, ...]:
        return tuple(numbers.setdefault(thing, len(numbers)) for thing in things)

    pending = list(roots)
    for root in pending:
        if (position := position_of(root)) is not None:
            yield tuple(position.source.resources)
        for op in (root, *nested_ops(root)):
            if UNREADABLE in op.attributes:
                yield object()  # equal to nothing
            yield name_of(op), number(*op.operands), number(*op.results), number(*op.successors)
            yield tuple(op.result_types), number(op.parent) if op is not root else ()
            for region in op.regions:
                yield tuple((number(b, *b.args), tuple(b.arg_types)) for b in region.blocks)
            # As text, which tells 0.0 from -0.0.
            held = sorted({**op.attributes, **op.properties}.items())
            yield tuple(f"{name} = {each}" for name, each in held if not is_annotation(name))
            pending += [symbol for symbol in symbols_used_by(op) if symbol not in pending]
