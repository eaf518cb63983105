"""The ops of the `bufferization` dialect that need no analysis."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any

from xdsl.dialects.builtin import MemRefType, i1
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import VerifyException

from tilewright.builder import Builder, Value
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.ir.registry import op_class
from tilewright.transforms.linalg import tensors
from tilewright.transforms.linalg.generics import copy, empty
from tilewright.transforms.linalg.indices import filled
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite


def as_stated(b: Builder, op: Operation, buffer: Value, type: Attribute) -> Value:
    """A new row-major buffer, as the type that the op gives it."""
    cast = b.cast_memref(buffer, type)
    try:
        if cast is not buffer and isinstance(cast.ssa.owner, Operation):
            cast.ssa.owner.verify()
    except VerifyException:
        raise IRError(
            op, f"a new buffer is row-major and in the default memory, unlike {type}"
        ) from None
    return cast


def _alloc_tensor(b: Builder, op: Any) -> list[Value]:
    type = op.result.type
    if op.copy is not None:
        return [b.wrap(op.copy)]
    return [empty(b, type, filled(types.shape_of(type), map(b.wrap, op.sizes)))]


def _clone(b: Builder, op: Any) -> list[Value]:
    source = b.wrap(op.input)
    if not isinstance(source.type, MemRefType):
        raise IRError(op, "cannot copy a memref whose rank is known only at run time")
    new = b.heap_buffer(MemRefType(source.element, source.shape), b.sizes(source))
    return [as_stated(b, op, copy(b, source, new), op.output.type)]


def _dealloc(b: Builder, op: Any) -> list[Value]:
    def base(memref: Any) -> Value:
        return b.value("memref.extract_aligned_pointer_as_index", [b.wrap(memref)], types.INDEX)

    def is_owned(address: Value, count: int) -> Value:
        """By one of the first memrefs."""
        return reduce(or_, (holds & each.equals(address) for each, holds in owners[:count]), no)

    no, retained = b.constant(0, i1), [*map(base, op.retained)]
    owners = [*zip(map(base, op.memrefs), map(b.wrap, op.conditions), strict=True)]
    for index, (address, holds) in enumerate(owners):
        stays = reduce(or_, map(address.equals, retained), is_owned(address, index))
        with b.when(holds, stays ^ 1):
            b.op("memref.dealloc", [b.wrap(op.memrefs[index])])
    return [is_owned(address, len(owners)) for address in retained]


_EXPANSIONS: dict[str, Callable[[Builder, Any], list[Value]]] = {
    "bufferization.alloc_tensor": _alloc_tensor,
    "bufferization.clone": _clone,
    "bufferization.dealloc": _dealloc,
    # Where the result lies is for bufferization to choose.
    "bufferization.materialize_in_destination": lambda b, op: [
        tensors.cast(b, b.wrap(op.source), op.result.type)
    ],
}


class ExpandBufferOps(Rewrite[Operation, None]):
    """bufferization.clone %a   ->   memref.alloc, and a copy"""

    roots = tuple(map(op_class, _EXPANSIONS))

    def match(self, op: Operation) -> Declined | None:
        return UNRELATED if "materialize" in op.name and not op.results else None

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        return _EXPANSIONS[op.name](b, op)
