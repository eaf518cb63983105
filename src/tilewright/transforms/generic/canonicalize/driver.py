"""One round over the IR. Ops are visited, and constants placed, in the order that MLIR uses."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import IntegerAttr, i1
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Commutative, ConstantLike, IsolatedFromAbove
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from tilewright.builder import Builder
from tilewright.dialects.arith import constant_value
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.generic.canonicalize.folding import CHANGED, Fold
from tilewright.transforms.rewrite import Declined, Remark, Rewrite
from tilewright.transforms.uses import replace_uses


class Round:
    def __init__(
        self, root: Operation, folds: Mapping[str, Fold], rewrites: Iterable[Rewrite[Any, Any]]
    ) -> None:
        self._root, self._folds = root, folds
        self._rewrites: dict[type[Operation], list[Rewrite[Any, Any]]] = {}
        for rewrite in rewrites:
            for op_type in rewrite.roots:
                self._rewrites.setdefault(op_type, []).append(rewrite)
        self._pending: dict[Operation, None] = {}  # a stack that holds no op twice
        self._refusals: dict[Operation, list[str]] = {}

    def run(self, *, top_down: bool, limit: int) -> bool:
        """Whether anything changed, other than where constants stand."""
        ops = _gather_constants(list(nested_ops(self._root)), self._root)
        self._pending = dict.fromkeys(reversed(ops) if top_down else ops)
        changes = 0
        while self._pending and changes != limit:
            op, _ = self._pending.popitem()
            if op.parent is not None:
                changes += self._remove_if_dead(op) or self._fold(op) or self._rewrite(op)
        return changes > 0

    def report(self, remark: Remark) -> None:
        for op, reasons in self._refusals.items():
            if op.parent is not None:
                for reason in filter(None, reasons):
                    remark(op, reason)

    def _remove_if_dead(self, op: Operation) -> bool:
        if not is_trivially_dead(op):
            return False
        self._erase(op)
        return True

    def _fold(self, op: Operation) -> bool:
        operands = tuple(op.operands)
        fold = self._folds.get(op.name)
        folded = None if fold is None else fold(op)
        if folded is CHANGED or (folded is None and _move_constant_right(op)):
            self._revisit_producers(operands)
            self._pending[op] = None
            return True
        if folded is None:
            return False
        if isinstance(folded, Attribute):
            name, type = _constant_name(op, folded), op.results[0].type
            folded = self._builder(op).value(name, [], type, value=folded).ssa
        self._replace(op, [folded])
        return True

    def _rewrite(self, op: Operation) -> bool:
        reasons = []
        for rewrite in self._rewrites.get(type(op), ()):
            match = rewrite.match(op)
            if not isinstance(match, Declined):
                self._replace(
                    op, [new.ssa for new in rewrite.rewrite(op, match, self._builder(op))]
                )
                return True
            reasons.append(match.reason)
        if reasons:
            self._refusals[op] = reasons
        return False

    def _builder(self, op: Operation) -> Builder:
        b = Builder(InsertPoint.before(op))
        b.location, b.on_insert = op.location, self._pending.setdefault
        return b

    def _replace(self, op: Operation, values: Sequence[SSAValue]) -> None:
        for old, new in zip(op.results, values, strict=True):
            self._pending.update((use.operation, None) for use in old.uses)
            replace_uses(old, new)
        self._erase(op)

    def _erase(self, op: Operation) -> None:
        for each in (op, *nested_ops(op)):
            self._revisit_producers(each.operands)
        op.detach()
        op.erase()

    def _revisit_producers(self, values: Iterable[SSAValue]) -> None:
        self._pending.update((value.op, None) for value in values if isinstance(value, OpResult))


def _move_constant_right(op: Operation) -> bool:
    if len(op.operands) != 2 or not op.has_trait(Commutative, value_if_unregistered=False):
        return False
    lhs, rhs = op.operands
    if constant_value(lhs) is None or constant_value(rhs) is not None:
        return False
    op.operands = (rhs, lhs)
    return True


def _constant_name(folded: Operation, value: Attribute) -> str:
    if not folded.name.startswith("index."):
        return "arith.constant"
    is_bool = isinstance(value, IntegerAttr) and value.type == i1
    return "index.bool.constant" if is_bool else "index.constant"


def _gather_constants(ops: Iterable[Operation], root: Operation) -> list[Operation]:
    """Keep one of each constant, at the top of its function. Gives the ops that are left.

    The constants that already lead the function stay in order. Each other one goes to the front.
    """
    remaining, placed = [], set()
    known: dict[Hashable, Operation] = {}
    for op in ops:
        if op.has_trait(ConstantLike, value_if_unregistered=False):
            entry = _entry_block(op, root)
            key = entry, type(op), op.result_types, *op.properties.values(), *op.attributes.items()
            if (first := known.setdefault(key, op)) is not op:
                replace_uses(op.results[0], first.results[0])
                op.detach()
                op.erase()
                continue
            if op.parent is not entry or not (op.prev_op is None or op.prev_op in placed):
                op.detach()
                Rewriter.insert_op(op, InsertPoint.at_start(entry))
            placed.add(op)
        remaining.append(op)
    return remaining


def _entry_block(op: Operation, root: Operation) -> Block:
    """Of the nearest region that may be isolated from above, as an unregistered op's may."""
    region = op.parent_region()
    while True:
        assert region is not None and region.parent is not None  # `op` is inside `root`
        if region.parent is root or region.parent.has_trait(IsolatedFromAbove):
            return region.blocks[0]
        region = region.parent.parent_region()
