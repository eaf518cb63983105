"""Where constants stand: once each, at the top of their function, in the order that MLIR gives."""

from collections.abc import Hashable

from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import ConstantLike

from tilewright.ir.traversal import entry_block, nested_ops
from tilewright.transforms.uses import replace_uses


def hoist_constants(root: Operation) -> list[Operation]:
    """Gives all the ops that are left.

    The constants that already lead the function stay in order. Each other one goes to the front.
    """
    remaining, placed = [], set()
    known: dict[Hashable, Operation] = {}
    for op in list(nested_ops(root)):
        if op.parent and op.has_trait(ConstantLike, value_if_unregistered=False):
            entry = entry_block(op.parent)
            key = entry, type(op), op.result_types, *op.properties.values(), *op.attributes.items()
            if (first := known.setdefault(key, op)) is not op:
                replace_uses(op.results[0], first.results[0])
                Rewriter.erase_op(op)
                continue
            if op.parent is not entry or not (op.prev_op is None or op.prev_op in placed):
                op.detach()
                Rewriter.insert_op(op, InsertPoint.at_start(entry))
            placed.add(op)
        remaining.append(op)
    return remaining
