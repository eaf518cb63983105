"""Finding code that differs between two functions and that no trial has run."""

from collections import Counter
from collections.abc import Hashable, Iterator, Set
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Block, Operation, OpResult, SSAValue

from tilewright.ir.traversal import name_of, nested_ops
from tilewright.ir.types import shape_of

_PURE_PREFIXES = ("arith.", "index.", "math.", "affine.apply", "affine.min", "affine.max")


class Fingerprints:
    """Numbers that are equal for ops that do the same to the same operands, in any function."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._of: dict[Operation, int] = {}

    def add(self, function: Operation) -> None:
        for op in nested_ops(function):
            self._of[op] = self._number(
                name_of(op),
                *(tuple(sorted(map(str, each.items()))) for each in (op.properties, op.attributes)),
                tuple(map(str, op.result_types)),
                tuple(self._of_value(operand) for operand in op.operands),
                tuple(map(_place, op.successors)),
            )

    def of_block(self, block: Block) -> int:
        """Covers what the block holds, and the ops that decide whether it runs."""
        inside = [self._of[each] for op in block.ops for each in (op, *nested_ops(op))]
        return self._number(_place(block), tuple(map(self._of.get, _deciders(block))), *inside)

    def _of_value(self, value: SSAValue[Any]) -> Hashable:
        if isinstance(value, OpResult):
            return self._of.get(value.op), value.index
        owner = value.owner
        assert isinstance(owner, Block)
        return self._of.get(_parent(owner)), _place(owner), owner.args.index(value)

    def _number(self, *key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


class Coverage:
    """Of one function in both versions. A version may be absent."""

    def __init__(self, before: Operation | None, after: Operation | None) -> None:
        self._functions = before, after
        self._fingerprints: Fingerprints | None = None

    def untested(self, ran: Set[Operation]) -> tuple[str, Operation] | None:
        """The version, and the first op of a block that never ran and that the other lacks."""
        missed = [list(_missed_blocks(each, ran)) if each else [] for each in self._functions]
        if not any(missed):
            return None
        if self._fingerprints is None:
            self._fingerprints = Fingerprints()
            for function in filter(None, self._functions):
                self._fingerprints.add(function)
        numbers = [list(map(self._fingerprints.of_block, blocks)) for blocks in missed]
        for side, version in (1, "AFTER"), (0, "BEFORE"):
            surplus = Counter(numbers[side]) - Counter(numbers[1 - side])
            for block, number in zip(missed[side], numbers[side], strict=True):
                if number in surplus and block.first_op is not None:
                    return version, block.first_op
        return None


def _missed_blocks(op: Operation, ran: Set[Operation]) -> Iterator[Block]:
    """The outermost blocks that never ran, and that might on some other input."""
    for block in (block for region in op.regions for block in region.blocks):
        if any(child in ran for child in block.ops):
            for child in block.ops:
                yield from _missed_blocks(child, ran) if child.regions else ()
        elif not (_does_nothing(block) or _is_dead(block, ran) or op.name == "vector.mask"):
            yield block


def _does_nothing(block: Block) -> bool:
    first = block.first_op
    return first is None or (first.name.endswith(".yield") and not first.operands)


def _is_dead(block: Block, ran: Set[Operation]) -> bool:
    """Whether all that leads here is decided by constants, and so goes the same way every time.

    A decider that never ran lies in a block that is judged in its own right.
    """
    if _place(block)[1] == 0 and _parent(block).name.endswith(".func"):
        return False
    return all(op not in ran or _has_constant_controls(op) for op in _deciders(block))


def _has_constant_controls(op: Operation) -> bool:
    if op.name in ("cf.cond_br", "cf.switch"):
        pending = [op.operands[0]]
    elif op.name in ("scf.for", "affine.for"):
        pending = list(op.operands[: len(op.operands) - len(op.results)])
    elif op.name in ("scf.if", "scf.index_switch", "affine.if"):
        pending = list(op.operands)
    elif op.name.startswith("linalg."):
        return all(DYNAMIC_INDEX not in shape_of(type) for type in op.operand_types)
    else:
        return False
    seen = set(pending)
    while pending:
        source = pending.pop().owner
        if not isinstance(source, Operation) or not source.name.startswith(_PURE_PREFIXES):
            return False
        pending += set(source.operands) - seen
        seen.update(source.operands)
    return True


def _deciders(block: Block) -> list[Operation]:
    if _place(block)[1] == 0:
        return [_parent(block)]
    return [each.last_op for each in block.predecessors() if each.last_op is not None]


def _parent(block: Block) -> Operation:
    parent = block.parent_op()
    assert parent is not None
    return parent


def _place(block: Block) -> tuple[int, int]:
    """Which region of its op, and which block of that region."""
    region = block.parent
    assert region is not None
    return _parent(block).get_region_index(region), region.get_block_index(block)
