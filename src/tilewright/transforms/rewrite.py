"""What a rewrite is, and the driver that applies a set of them as one pass."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar, cast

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
# Gives the value for an op's one result, or the op itself if it was changed in place, or None.
Folder: TypeAlias = Callable[[Operation, Builder], Value | Operation | None]


def ignore_remark(op: Operation, reason: str) -> None:
    pass


class Rewrite(ABC, Generic[OpT, MatchT]):
    """Matches completely, and only then changes the IR."""

    roots: ClassVar[tuple[type[Operation], ...]]

    def match(self, op: OpT) -> MatchT | Declined:
        """All that `rewrite` needs to know, or why it must not run. Changes nothing.

        By default every root matches.
        """
        return cast(MatchT, None)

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
    """Rewrite until nothing matches."""
    driver, ops = Driver(rewrites), list(nested_ops(root))
    driver.run(ops[::-1] if backwards else ops)
    driver.report(remark, backwards=backwards)


class Driver:
    """Takes ops off a worklist. An op goes back on it only when an operand changes.

    With `fold`, it simplifies as well: every op is removed if it is dead, or else folded, before
    any rewrite is tried. An op then also goes back on the list when it loses a user.
    """

    def __init__(self, rewrites: Iterable[Rewrite[Any, Any]], fold: Folder | None = None) -> None:
        self._fold = fold
        self._rewrites: dict[type[Operation], list[Rewrite[Any, Any]]] = {}
        for rewrite in rewrites:
            for op_type in rewrite.roots:
                self._rewrites.setdefault(op_type, []).append(rewrite)
        self._worklist: OrderedDict[Operation, None] = OrderedDict()
        self._reasons: dict[Operation, list[str]] = {}

    def run(self, ops: Sequence[Operation], *, last_first: bool = False, limit: int = -1) -> bool:
        """Whether anything changed. `limit` is the most changes to make, unless it is negative."""
        if not ops:
            return False
        self._enqueue(*ops)
        b, changes = Builder(InsertPoint.before(ops[0])), 0
        b.on_insert = self._enqueue
        while self._worklist and changes != limit:
            op, _ = self._worklist.popitem(last=last_first)
            if op.parent is not None:
                b.point, b.location = InsertPoint.before(op), op.location
                changes += self._simplify(op, b) or self._rewrite(op, b)
        return changes > 0

    def report(self, remark: Remark, *, backwards: bool = False) -> None:
        """Say why rewrites declined the ops that are still there."""
        for op in reversed(self._reasons) if backwards else self._reasons:
            if op.parent is not None:
                for reason in self._reasons[op]:
                    remark(op, reason)

    def _enqueue(self, *ops: Operation) -> None:
        for op in ops:
            if self._fold or type(op) in self._rewrites:
                self._worklist[op] = None

    def _simplify(self, op: Operation, b: Builder) -> bool:
        if self._fold is None:
            return False
        if is_trivially_dead(op):
            self._erase(op)
            return True
        producers, folded = _producers([op]), self._fold(op, b)
        if folded is op:
            self._enqueue(*producers, op)
        elif isinstance(folded, Value):
            self._replace(op, [folded])
        return folded is not None

    def _rewrite(self, op: Operation, b: Builder) -> bool:
        reasons = []
        for rewrite in self._rewrites.get(type(op), ()):
            match = rewrite.match(op)
            if not isinstance(match, Declined):
                self._replace(op, rewrite.rewrite(op, match, b))
                return True
            if match.reason:
                reasons.append(match.reason)
        self._reasons[op] = reasons
        return False

    def _replace(self, op: Operation, values: Sequence[Value]) -> None:
        for old, new in zip(op.results, values, strict=True):
            self._enqueue(*(use.operation for use in old.uses))
            replace_uses(old, new.ssa)
        self._erase(op)

    def _erase(self, op: Operation) -> None:
        """Remove an op, and whatever was computed for it alone."""
        dead = [op]
        while dead:
            op = dead.pop()
            producers = _producers([op, *nested_ops(op)])
            Rewriter.erase_op(op)
            for producer in producers:
                if producer.parent is not None and is_trivially_dead(producer):
                    dead.append(producer)
                elif self._fold:
                    self._enqueue(producer)


def _producers(ops: Iterable[Operation]) -> Iterable[Operation]:
    return dict.fromkeys(v.op for op in ops for v in op.operands if isinstance(v, OpResult))


def remove_dead_ops(root: Operation) -> None:
    for op in list(root.walk(reverse=True, region_first=True)):
        if op is not root and is_trivially_dead(op):
            Rewriter.erase_op(op)
