"""Which buffer holds each tensor, who may write it, and who frees it.

An allocation has one owner at a time, which is a block. Only ops directly in that block write it,
and only when no later op reads what it held. The block frees it after its last use, unless it
hands it on to a loop, a branch or the caller.
"""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from xdsl.dialects.builtin import MemRefType, TensorType, UnrankedMemRefType, UnrankedTensorType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Index, Value
from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import children
from tilewright.transforms.linalg import generics
from tilewright.transforms.linalg.aliases import changes_memory
from tilewright.transforms.uses import replace_uses

_READS_NO_ELEMENT = ("tensor.dim", "tensor.rank", "bufferization.dealloc_tensor")


class Use(NamedTuple):
    position: int  # of the op, in the order of the text
    operand: int


@dataclass(eq=False)
class Storage:
    """An allocation, which several tensors may view."""

    allocation: Value
    owner: Block | None  # None for an argument or a constant, and once it is handed on or freed
    uses: list[Use] = field(default_factory=list)  # of all of those tensors, in order


@dataclass(frozen=True)
class Buffer:
    memref: Value
    sizes: Sequence[Index]
    storage: Storage
    is_whole: bool = True  # whether it is all of its storage, in row-major order
    # Uses of the storage that cannot see a write to this slice, as they insert another over it.
    overwriters: frozenset[Use] = frozenset()


@dataclass(frozen=True)
class Empty:
    """A tensor with no contents. Each op that needs memory for it gets its own."""

    type: Attribute
    sizes: Sequence[Index]


def is_tensor(type: Attribute) -> bool:
    return isinstance(type, TensorType | UnrankedTensorType)


def buffer_type(type: Attribute) -> Attribute:
    """The row-major memref for a tensor. Any other type stays."""
    if isinstance(type, TensorType):
        return MemRefType(type.element_type, type.shape)
    if isinstance(type, UnrankedTensorType):
        return UnrankedMemRefType.from_type(type.element_type)
    return type


class Ownership:
    """The state of one function's bufferization, which visits `op` after `op` in order."""

    def __init__(self, function: Operation) -> None:
        self.b = Builder(InsertPoint.before(function))
        self.op = function
        self.first: dict[Operation, int] = {}  # the position of an op
        self.last: dict[Operation, int] = {}  # and that of the last one nested in it
        self.tensors: dict[SSAValue, Buffer | Empty] = {}
        self._touched: dict[Block, dict[Storage, None]] = {}  # which may have had their last use
        self._owned: dict[Block, list[Storage]] = {}
        self._number(function)
        # For each position, how many of the ops before it may write or free a memref.
        self.changes_before = [*accumulate(map(changes_memory, self.first), initial=0)]

    def _number(self, op: Operation) -> None:
        self.first[op] = len(self.first)
        for child in children(op):
            self._number(child)
        self.last[op] = len(self.first) - 1

    def visit(self, op: Operation) -> None:
        self.op, self.b.point, self.b.location = op, InsertPoint.before(op), op.location

    @property
    def block(self) -> Block:
        assert self.op.parent is not None
        return self.op.parent

    def bind(self, tensor: SSAValue, held: Buffer | Empty) -> None:
        self.tensors[tensor] = held
        if isinstance(held, Buffer):
            for use in tensor.uses:
                if use.operation in self.first and use.operation.name not in _READS_NO_ELEMENT:
                    insort(held.storage.uses, Use(self.first[use.operation], use.index))

    def replace(self, result: SSAValue, value: Value) -> None:
        """One that is no tensor."""
        replace_uses(result, value.ssa)

    def wrap(self, memref: Value, owner: Block | None) -> Buffer:
        """A row-major buffer that comes from elsewhere."""
        storage = Storage(memref, None)
        if owner is not None:
            self.give(storage, owner)
        return Buffer(memref, self.b.sizes(memref), storage)

    def give(self, storage: Storage, owner: Block) -> None:
        storage.owner = owner
        self._owned.setdefault(owner, []).append(storage)
        self._touch(storage)

    def _touch(self, storage: Storage) -> None:
        if storage.owner is not None:
            self._touched.setdefault(storage.owner, {})[storage] = None

    def allocate(self, type: Attribute, sizes: Sequence[Index]) -> Buffer:
        if not isinstance(type, TensorType | MemRefType):
            raise IRError(self.op, "cannot copy a tensor whose rank is known only at run time")
        memref = self.b.heap_buffer(MemRefType(type.element_type, type.shape), sizes)
        self.give(storage := Storage(memref, None), self.block)
        return Buffer(memref, sizes, storage)

    def copy(self, source: Buffer) -> Buffer:
        copy = self.allocate(source.memref.type, source.sizes)
        generics.copy(self.b, source.memref, copy.memref)
        return copy

    def read(self, tensor: SSAValue) -> Buffer:
        held = self.tensors[tensor]
        if isinstance(held, Empty):
            return self.allocate(held.type, held.sizes)
        self._touch(held.storage)
        return held

    def whole(self, tensor: SSAValue) -> Buffer:
        buffer = self.read(tensor)
        return buffer if buffer.is_whole else self.copy(buffer)

    def uses_from(self, storage: Storage, position: int) -> Iterator[Use]:
        """Up to the end of this block."""
        assert self.block.last_op is not None
        ends = position, self.last[self.block.last_op] + 1
        start, stop = (bisect_left(storage.uses, Use(end, 0)) for end in ends)
        return map(storage.uses.__getitem__, range(start, stop))

    def is_used_later(self, storage: Storage) -> bool:
        return any(self.uses_from(storage, self.last[self.op] + 1))

    def may_write(self, buffer: Buffer, uses: Collection[Use]) -> bool:
        """Whether nothing reads the buffer from this op on, other than these uses."""
        return buffer.storage.owner is self.block and all(
            use in uses or use in buffer.overwriters
            for use in self.uses_from(buffer.storage, self.first[self.op])
        )

    def uses(self, *operands: int) -> list[Use]:
        """By this op."""
        return [Use(self.first[self.op], operand) for operand in operands]

    def writable(self, tensor: SSAValue, uses: Collection[Use], *, keep: bool = True) -> Buffer:
        """The tensor's own buffer if that is safe, or else a new one, with a copy if `keep`."""
        buffer = self.read(tensor)
        if self.may_write(buffer, uses):
            return buffer
        return self.copy(buffer) if keep else self.allocate(buffer.memref.type, buffer.sizes)

    def take(self, tensor: SSAValue, uses: Collection[Use]) -> Value:
        """A whole allocation with the tensor's contents, which this block no longer owns."""
        buffer = self.read(tensor)
        if not (buffer.is_whole and self.may_write(buffer, uses)):
            buffer = self.copy(buffer)
        buffer.storage.owner = None
        return self.b.cast_memref(buffer.memref, buffer_type(tensor.type))

    def free_unused(self) -> None:
        """What no op after this one uses."""
        for storage in self._touched.pop(self.block, ()):
            if not self.is_used_later(storage):
                self._free(storage)

    def free_all(self) -> None:
        for storage in self._owned.pop(self.block, ()):
            self._free(storage)

    def _free(self, storage: Storage) -> None:
        if storage.owner is self.block:
            self.b.op("memref.dealloc", [storage.allocation])
            storage.owner = None
