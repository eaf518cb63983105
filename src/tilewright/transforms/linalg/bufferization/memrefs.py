"""Where tensors meet memory that the program names: the `bufferization` dialect."""

from collections.abc import Iterator
from typing import Any

from xdsl.dialects.builtin import MemRefType, NoneAttr
from xdsl.ir import Operation, SSAValue
from xdsl.traits import IsTerminator

from tilewright.ir.layouts import layout_of
from tilewright.transforms.linalg import generics
from tilewright.transforms.linalg.aliases import MEMREF_VIEWS, is_value
from tilewright.transforms.linalg.buffer_ops import as_stated
from tilewright.transforms.linalg.bufferization.ownership import (
    Buffer,
    Ownership,
    Storage,
    Use,
    buffer_type,
)
from tilewright.transforms.linalg.bufferization.views import HANDLERS as VIEWS


def _users(value: SSAValue, views: Any) -> Iterator[Operation]:
    """Of the value and of its views."""
    values = [value]
    for each in values:
        for user in dict.fromkeys(use.operation for use in each.uses):
            if user.name in views:
                values += user.results
            yield user


def _stays_unchanged(s: Ownership, op: Operation) -> bool:
    """Whether no op writes any memory while the op's tensor is in use."""
    end = s.first[op]
    for user in _users(op.results[0], VIEWS):
        outermost = s.block.find_ancestor_op_in_block(user)
        assert outermost is not None
        end = max(end, s.last[outermost])
    return s.changes_before[end + 1] == s.changes_before[s.first[op]]


def _to_tensor(s: Ownership, op: Operation) -> None:
    source: Any = s.b.wrap(op.operands[0])
    type = op.results[0].type
    is_whole = source.type == buffer_type(type)
    buffer = Buffer(source, s.b.sizes(source), Storage(source, None), is_whole)
    is_plain = is_whole or (
        isinstance(source.type, MemRefType)
        and isinstance(source.type.memory_space, NoneAttr)
        and layout_of(source.type) is not None
    )
    s.bind(op.results[0], buffer if is_plain and _stays_unchanged(s, op) else s.copy(buffer))


def _to_buffer(s: Ownership, op: Operation) -> None:
    """The buffer lasts to the end of the block, unless the program frees it or passes it on."""
    (result,) = op.results
    taken = s.take(op.operands[0], s.uses(0))
    users = [*_users(result, MEMREF_VIEWS)]
    if all(s.block.is_ancestor(user) and not _takes_memrefs_over(user) for user in users):
        assert s.block.last_op is not None
        s.give(Storage(taken, None, [Use(s.first[s.block.last_op], 0)]), s.block)
    s.replace(result, as_stated(s.b, op, taken, result.type))


def _takes_memrefs_over(op: Operation) -> bool:
    if op.name in MEMREF_VIEWS:
        return False
    gives_memrefs = not all(map(is_value, op.result_types))
    return gives_memrefs or "dealloc" in op.name or op.has_trait(IsTerminator)


def _materialize(s: Ownership, op: Operation) -> None:
    """Into a memref. One into a tensor has been decomposed."""
    source, target = op.operands
    generics.copy(s.b, s.read(source).memref, s.b.wrap(target))


HANDLERS = {
    "bufferization.dealloc_tensor": lambda s, op: None,
    "bufferization.materialize_in_destination": _materialize,
    "bufferization.to_buffer": _to_buffer,
    "bufferization.to_tensor": _to_tensor,
}
