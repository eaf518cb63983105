"""Ops that read and write the elements of tensors."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, Operation, Region

from tilewright.dialects import vector
from tilewright.dialects.arith import constant_int
from tilewright.dialects.linalg import StructuredOp
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.transforms.linalg.bufferization.ownership import (
    Buffer,
    Empty,
    Ownership,
    Use,
    buffer_type,
)
from tilewright.transforms.linalg.generics import is_permutation, rebuilt
from tilewright.transforms.linalg.indices import filled, wrapped


def _empty(s: Ownership, op: Any) -> None:
    (result,) = op.results
    dynamic = map(s.b.wrap, op.sizes)
    s.bind(result, Empty(result.type, filled(types.shape_of(result.type), dynamic)))


def _dim(s: Ownership, op: Any) -> None:
    held, axis = s.tensors[op.source], constant_int(op.index)
    if isinstance(held, Buffer) and not isinstance(held.memref.type, MemRefType):
        size = s.b.value("memref.dim", [held.memref, s.b.wrap(op.index)], types.INDEX)
    elif axis is not None and 0 <= axis < len(held.sizes):
        size = s.b.operand(held.sizes[axis])
    else:
        size = s.b.constant(0)
        for axis, each in enumerate(held.sizes):
            size = s.b.select(s.b.wrap(op.index).equals(axis), s.b.operand(each), size)
    s.replace(op.result, size)


def _rank(s: Ownership, op: Any) -> None:
    held = s.tensors[op.tensor]
    if isinstance(held, Buffer) and not isinstance(held.memref.type, MemRefType):
        s.replace(op.result, s.b.value("memref.rank", [held.memref], types.INDEX))
    else:
        s.replace(op.result, s.b.constant(len(held.sizes)))


def _extract(s: Ownership, op: Any) -> None:
    s.replace(op.result, s.b.load(s.read(op.tensor).memref, wrapped(s.b, op.indices)))


def _insert(s: Ownership, op: Any) -> None:
    buffer = s.writable(op.dest, s.uses(1))
    s.b.store(s.b.wrap(op.scalar), buffer.memref, wrapped(s.b, op.indices))
    s.bind(op.result, buffer)


def _vector_access(s: Ownership, op: Operation) -> None:
    """A transfer, a gather or a scatter, which may stand in a `vector.mask`."""
    access = op.masked_op if isinstance(op, vector.MaskOp) else op
    found = [(i, v) for i, v in enumerate(access.operands) if v in s.tensors] if access else []
    is_write = isinstance(access, vector.TransferWriteOp | vector.ScatterOp)
    if not access or not found or (is_write and access.result_types != (found[0][1].type,)):
        raise IRError(
            op, f"cannot bufferize {op.name}: its result is not the tensor that it writes"
        )
    ((index, tensor),) = found
    buffer = s.writable(tensor, [Use(s.first[access], index)]) if is_write else s.read(tensor)
    if not (isinstance(access, vector.Transfer) or buffer.is_whole):
        buffer = s.copy(buffer)
    operands = [buffer.memref if v is tensor else s.b.wrap(v) for v in access.operands]
    result_types = [] if is_write else access.result_types
    new = s.b.op(access.name, operands, result_types, access.properties)
    if op is not access:
        new.detach()
        body = Region(Block([new, vector.YieldOp.create(operands=new.results)]))
        new = s.b.op(op.name, [*map(s.b.wrap, op.operands)], result_types, op.properties, [body])
    if is_write:
        s.bind(op.results[0], buffer)
    else:
        s.replace(op.results[0], s.b.wrap(new.results[0]))


def _in_step(s: Ownership, op: StructuredOp, buffer: Buffer, output: int) -> list[int]:
    """The inputs that read each element of the buffer only where this output writes it."""
    maps = op.maps
    return [
        index
        for index, value in enumerate(op.ins)
        if isinstance(held := s.tensors.get(value), Buffer)
        and held.memref is buffer.memref
        and maps[index] == maps[output]
        and is_permutation(maps[output])
    ]


def _destination(s: Ownership, op: StructuredOp, output: int, taken: Sequence[Buffer]) -> Buffer:
    """That of `outs`, or else that of an input which is needed no more, or else a new one."""
    tensor = op.operands[output]
    held = s.tensors[tensor]
    is_read = op.body.block.args[output].first_use is not None
    keep = isinstance(held, Buffer) and (is_read or not is_permutation(op.maps[output]))
    if isinstance(held, Buffer):
        if s.may_write(s.read(tensor), s.uses(output, *_in_step(s, op, held, output))):
            return held
        if keep:
            return s.copy(held)
    for each in map(s.tensors.get, op.ins):
        if (
            isinstance(each, Buffer)
            and each.is_whole
            and each.memref.type == buffer_type(tensor.type)
            and all(each.storage is not other.storage for other in taken)
            and s.may_write(each, s.uses(*_in_step(s, op, each, output)))
        ):
            return each
    return s.allocate(tensor.type, held.sizes)


def _structured(s: Ownership, op: StructuredOp) -> None:
    outs: list[Buffer] = []
    for output in range(len(op.ins), len(op.operands)):
        outs.append(_destination(s, op, output, outs))
    ins = [s.read(value).memref.ssa if value in s.tensors else value for value in op.ins]
    rebuilt(op, ins, [each.memref.ssa for each in outs], op.maps)
    for result, buffer in zip(op.results, outs, strict=True):
        s.bind(result, buffer)


HANDLERS = {
    **dict.fromkeys(("vector.transfer_read", "vector.transfer_write"), _vector_access),
    **dict.fromkeys(("vector.gather", "vector.scatter", "vector.mask"), _vector_access),
    "linalg.generic": _structured,
    "tensor.dim": _dim,
    "tensor.empty": _empty,
    "tensor.extract": _extract,
    "tensor.insert": _insert,
    "tensor.rank": _rank,
}
