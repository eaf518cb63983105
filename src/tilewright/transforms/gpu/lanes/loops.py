"""The values that an `scf.for` carries, and changing their types from tiles to fragments."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue, SSAValues, Use

from tilewright.dialects import scf

LOOP_BOUNDS = 3  # the operands of an scf.for before its initial values


class Carried(NamedTuple):
    """One iteration argument of a loop."""

    loop: scf.ForOp
    position: int

    @property
    def terminator(self) -> Operation:
        last = self.loop.body.block.last_op
        assert last is not None
        return last

    @property
    def initial(self) -> SSAValue:
        return self.loop.operands[LOOP_BOUNDS + self.position]

    @property
    def argument(self) -> BlockArgument:
        return self.loop.body.block.args[1 + self.position]

    @property
    def yielded(self) -> SSAValue:
        return self.terminator.operands[self.position]

    @property
    def result(self) -> OpResult:
        return self.loop.results[self.position]


def carried_by(loop: scf.ForOp) -> list[Carried]:
    return [Carried(loop, position) for position in range(len(loop.results))]


def producer_of(value: SSAValue) -> Operation | Carried:
    """For an argument that no loop carries, this is the op that holds its block."""
    if isinstance(value, OpResult):
        return Carried(value.op, value.index) if isinstance(value.op, scf.ForOp) else value.op
    assert isinstance(value, BlockArgument)
    holder = value.block.parent_op()
    assert holder is not None
    if isinstance(holder, scf.ForOp) and value.index > 0:
        return Carried(holder, value.index - 1)
    return holder


def consumer_of(use: Use) -> Operation | Carried:
    op = use.operation
    if isinstance(op, scf.ForOp) and use.index >= LOOP_BOUNDS:
        return Carried(op, use.index - LOOP_BOUNDS)
    if isinstance(op, scf.YieldOp) and isinstance(loop := op.parent_op(), scf.ForOp):
        return Carried(loop, use.index)
    return op


@dataclass
class NewCarried:
    """An iteration argument that its loop does not list yet. Its maker sets the last two."""

    argument: BlockArgument
    result: OpResult
    initial: SSAValue = field(init=False)
    yielded: SSAValue = field(init=False)


class LoopRetyping:
    """Replaces iteration arguments by any number of others. Each loop changes once, at the end."""

    def __init__(self) -> None:
        self._loops: dict[scf.ForOp, dict[int, list[NewCarried | Carried]]] = {}
        self._new: set[SSAValue] = set()

    def is_new(self, value: SSAValue) -> bool:
        return value in self._new

    def replace(
        self, old: Carried, types: Sequence[Attribute], *, keep: bool = False
    ) -> list[NewCarried]:
        """Carry values of these types, and drop `old` unless some call says to `keep` it."""
        loop, position = old
        new = [
            NewCarried(BlockArgument(type, loop.body.block, 0), OpResult(type, loop, 0))
            for type in types
        ]
        self._loops.setdefault(loop, {}).setdefault(position, []).extend([old] * keep + new)
        self._new.update(value for each in new for value in (each.argument, each.result))
        return new

    def apply(self, *, new_ones_last: bool = False) -> None:
        """It is for the caller to remove the ops that still use the dropped values."""
        for loop, replaced in self._loops.items():
            positions, body = list(range(len(loop.results))), loop.body.block
            if new_ones_last:
                positions.sort(key=lambda position: position in replaced)
            carried = [each for at in positions for each in replaced.get(at, [Carried(loop, at)])]
            arguments = [each.argument for each in carried]
            results = [each.result for each in carried]
            for position, (argument, result) in enumerate(zip(arguments, results, strict=True)):
                argument.index, result.index = 1 + position, position
            Carried(loop, 0).terminator.operands = [each.yielded for each in carried]
            loop.operands = [*loop.operands[:LOOP_BOUNDS], *(each.initial for each in carried)]
            body._args, loop.results = (body.args[0], *arguments), SSAValues(results)
