"""What a rewrite is, and the driver that applies a set of them as one pass."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from xdsl.ir import Operation, OpResult
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from tilewright.builder import Builder, Value
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.uses import replace_uses

OpT = TypeVar("OpT", bound=Operation)
MatchT = TypeVar("MatchT")


@dataclass(frozen=True)
class Declined:
    reason: str  # shown by --remarks


# For an op that is not what the rewrite is about, such as a load that reads no view.
UNRELATED = Declined("")

Remark: TypeAlias = Callable[[Operation, str], None]


def ignore_remark(op: Operation, reason: str) -> None:
    pass


class Rewrite(ABC, Generic[OpT, MatchT]):
    """Matches completely, and only then changes the IR."""

    roots: ClassVar[tuple[type[Operation], ...]]

    @abstractmethod
    def match(self, op: OpT) -> MatchT | Declined:
        """All that `rewrite` needs to know, or why it must not run. Changes nothing."""

    @abstractmethod
    def rewrite(self, op: OpT, match: MatchT, b: Builder) -> Sequence[Value]:
        """Write the ops that take the place of `op`, and give the values for its results."""


@dataclass(frozen=True)
class Pass:
    """`run` changes what is nested in an op, in place, or raises `IRError` to refuse it."""

    name: str
    run: Callable[[Operation, Remark], None]


def rewriting(name: str, *rewrites: Rewrite[Any, Any]) -> Pass:
    return Pass(name, lambda root, remark: apply_rewrites(root, rewrites, remark))


def apply_rewrites(
    root: Operation,
    rewrites: Iterable[Rewrite[Any, Any]],
    remark: Remark,
    *,
    backwards: bool = False,
) -> None:
    """Rewrite until nothing matches. An op is looked at again only when an operand changes."""
    by_type: dict[type[Operation], list[Rewrite[Any, Any]]] = {}
    for rewrite in rewrites:
        for op_type in rewrite.roots:
            by_type.setdefault(op_type, []).append(rewrite)

    pending = deque(op for op in nested_ops(root) if type(op) in by_type)
    if not pending:
        return
    if backwards:
        pending.reverse()
    is_pending = set(pending)

    def look_at(op: Operation) -> None:
        if type(op) in by_type and op not in is_pending:
            is_pending.add(op)
            pending.append(op)

    b = Builder(InsertPoint.before(pending[0]))
    b.on_insert = look_at
    refusals: dict[Operation, list[str]] = {}
    while pending:
        op = pending.popleft()
        is_pending.remove(op)
        if op.parent is None:
            continue
        refusals[op] = []
        for rewrite in by_type[type(op)]:
            match = rewrite.match(op)
            if isinstance(match, Declined):
                refusals[op].append(match.reason)
                continue
            b.point, b.location = InsertPoint.before(op), op.location
            for old, new in zip(op.results, rewrite.rewrite(op, match, b), strict=True):
                for use in old.uses:
                    look_at(use.operation)
                replace_uses(old, new.ssa)
            erase(op)
            break

    for op, reasons in reversed(refusals.items()) if backwards else refusals.items():
        if op.parent is not None:
            for reason in filter(None, reasons):
                remark(op, reason)


def erase(op: Operation) -> None:
    """Remove an op, and whatever was computed for it alone."""
    dead = [op]
    while dead:
        op = dead.pop()
        producers = dict.fromkeys(v.op for v in op.operands if isinstance(v, OpResult))
        op.detach()
        op.erase()
        dead.extend(filter(is_trivially_dead, producers))


def remove_dead_ops(root: Operation) -> None:
    for op in list(root.walk(reverse=True, region_first=True)):
        if op is not root and is_trivially_dead(op):
            Rewriter.erase_op(op)
