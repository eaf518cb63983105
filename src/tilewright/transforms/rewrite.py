"""What a rewrite is, and the driver that applies a set of them as one pass."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult
from xdsl.rewriter import InsertPoint
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from tilewright.builder import Builder, Value

OpT = TypeVar("OpT", bound=Operation)
MatchT = TypeVar("MatchT")


@dataclass(frozen=True)
class Declined:
    reason: str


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
    name: str
    run: Callable[[ModuleOp], None]


def rewriting(name: str, *rewrites: Rewrite[Any, Any]) -> Pass:
    return Pass(name, lambda module: apply_rewrites(module, rewrites))


def apply_rewrites(module: ModuleOp, rewrites: Iterable[Rewrite[Any, Any]]) -> None:
    """Rewrite until nothing matches. An op is looked at again only when an operand changes."""
    by_root: dict[type[Operation], list[Rewrite[Any, Any]]] = {}
    for rewrite in rewrites:
        for root in rewrite.roots:
            by_root.setdefault(root, []).append(rewrite)

    pending = deque(module.walk())
    b = Builder(InsertPoint.at_start(module.body.block))
    b.on_insert = pending.append
    while pending:
        op = pending.popleft()
        if op.parent is None:
            continue
        for rewrite in by_root.get(type(op), ()):
            match = rewrite.match(op)
            if isinstance(match, Declined):
                continue
            b.point = InsertPoint.before(op)
            for old, new in zip(op.results, rewrite.rewrite(op, match, b), strict=True):
                pending.extend(use.operation for use in old.uses)
                old.replace_all_uses_with(new.ssa)
            erase(op)
            break


def erase(op: Operation) -> None:
    """Remove an op, and whatever was computed for it alone."""
    dead = [op]
    while dead:
        op = dead.pop()
        producers = dict.fromkeys(v.op for v in op.operands if isinstance(v, OpResult))
        op.detach()
        op.erase()
        dead.extend(filter(is_trivially_dead, producers))
