"""The vector ops that no faster rewrite took, as loops over their elements."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from operator import and_
from typing import Any

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Operation

from tilewright.builder import Builder, Index, Value
from tilewright.dialects import vector
from tilewright.dialects.vector import PrintPunctuation, PrintPunctuationAttr
from tilewright.dialects.vector.traits import MaskableOp
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.ir.registry import op_class
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite
from tilewright.transforms.vector import sums
from tilewright.transforms.vector.scalable import extent
from tilewright.transforms.vector.stack import StackVector

_MAX_SHUFFLED = 64  # elements of a transpose or a shape cast


def _both(b: Builder, *masks: Any) -> StackVector | None:
    """The lanes that an op's own mask and a `vector.mask` around it both set."""
    given = [b.wrap(mask) for mask in masks if mask is not None]
    return StackVector.of(b, reduce(and_, given)) if given else None


def _transfer(b: Builder, op: Any, outer: vector.MaskOp | None) -> list[Value]:
    memory, start = b.wrap(op.source), list(map(b.wrap, op.indices))
    axes, type = op.source_axes(), op.vector_type
    shape, element = types.shape_of(type), memory.element
    if (
        shape[len(axes) :] != types.shape_of(element)
        or types.element_of(element) != type.element_type
    ):
        raise IRError(
            op, f"cannot lower {op.name} for a CPU: it reinterprets the memref's elements"
        )
    mask = _both(b, op.mask, outer and outer.mask)
    is_read = isinstance(op, vector.TransferReadOp)
    if not is_read:
        held = StackVector.of(b, b.wrap(op.vector))
    elif outer is not None and outer.passthru is not None:
        held = StackVector.of(b, b.wrap(outer.passthru))
    else:
        held = StackVector.of(b, b.broadcast_to(b.wrap(op.padding), type))
    outer_mask = _both(b, outer.mask) if outer is not None and outer.passthru is not None else None

    with b.loops(held.shape[: len(axes)]) as lane:
        at, conditions = list(start), []
        for index, axis, in_bounds in zip(lane, axes, op.in_bounds, strict=True):
            if axis is not None:
                at[axis] += index
                conditions += [] if in_bounds else [at[axis] < b.dim(memory, axis)]
        # A mask has the dimensions that are not broadcast, in the memref's order.
        in_mask = [lane[axes.index(axis)] for axis in sorted(set(axes) - {None})] or [0]
        if outer_mask is not None:
            with b.when(outer_mask[in_mask]):
                held[lane] = b.wrap(op.padding)
        with b.when(*conditions, *([] if mask is None else [mask[in_mask]])):
            if is_read:
                held[lane] = b.load(memory, at)
            else:
                b.store(held.part(lane, element), memory, at)
    return [held.value()] if is_read else []


def _masked_access(b: Builder, op: Any, outer: vector.MaskOp | None) -> list[Value]:
    """The masked, compressing and indexed loads and stores differ only in where a lane lies."""
    memory, is_read = b.wrap(op.base), bool(op.results)
    is_indexed = isinstance(op, vector.GatherOp | vector.ScatterOp)
    start = list(map(b.wrap, op.offsets if is_indexed else op.indices))
    held, mask = (
        StackVector.of(b, b.wrap(op.pass_thru if is_read else op.vector)),
        _both(b, op.mask, outer and outer.mask),
    )
    assert mask is not None
    is_packed = isinstance(op, vector.ExpandLoadOp | vector.CompressStoreOp)
    spans = 1 if is_indexed or is_packed else len(held.shape)
    if (
        memory.element != held.buffer.element
        or len(start) < spans
        or (is_packed and held.shape[1:])
    ):
        raise IRError(op, f"cannot lower {op.name} for a CPU: the vector and memref do not match")
    if is_indexed:
        steps = StackVector.of(b, b.wrap(op.indices).cast("index_cast", types.INDEX))
    elif is_packed:
        steps = StackVector.of(b, b.constant(0))

    with b.loops(held.shape) as lane, b.when(mask[lane]):
        moves = [steps[lane]] if is_indexed else [steps[()]] if is_packed else lane
        at = [*start[:-spans], *(i + j for i, j in zip(start[-spans:], moves, strict=True))]
        if is_read:
            held[lane] = b.load(memory, at)
        else:
            b.store(held[lane], memory, at)
        if is_packed:
            steps[()] = moves[0] + 1
    return [held.value()] if is_read else []


def _transpose(b: Builder, op: vector.TransposeOp, outer: None) -> list[Value]:
    source, result = StackVector.of(b, b.wrap(op.vector)), StackVector(b, op.result.type)
    with b.loops(source.shape) as lane:
        result[[lane[axis] for axis in op.permutation.get_values()]] = source[lane]
    return [result.value()]


def _shape_cast(b: Builder, op: vector.ShapeCastOp, outer: None) -> list[Value]:
    held, type = StackVector.of(b, b.wrap(op.source)), op.result.type
    shape = [extent(b, dim) for dim in vector.dims_of(type)]
    return [
        b.value("vector.load", [b.view(held.buffer, shape), *[b.constant(0)] * len(shape)], type)
    ]


def _print(b: Builder, op: vector.PrintOp, outer: None) -> list[Value]:
    def put(punctuation: PrintPunctuation, *value: Value) -> None:
        b.op(op.name, value, [], {"punctuation": PrintPunctuationAttr(punctuation)})

    def put_part(at: list[Index]) -> None:
        if len(at) == len(held.shape or (1,)):
            put(PrintPunctuation.NO_PUNCTUATION, held[at[: len(held.shape)]])
            return
        put(PrintPunctuation.OPEN)
        with b.loop("i", 0, (held.shape or (1,))[len(at)]) as index:
            with b.when(index > 0):
                put(PrintPunctuation.COMMA)
            put_part([*at, index])
        put(PrintPunctuation.CLOSE)

    held = StackVector.of(b, b.wrap(op.operands[0]))
    put_part([])
    put(op.punctuation.data)
    return []


_ACCESSES = ("maskedload", "maskedstore", "expandload", "compressstore", "gather", "scatter")
# Each takes the op, and the `vector.mask` around it if there is one.
_LOWERINGS: dict[str, Callable[[Builder, Any, Any], list[Value]]] = {
    **{f"vector.{name}": _masked_access for name in _ACCESSES},
    "vector.contract": sums.contract,
    "vector.multi_reduction": sums.multi_reduction,
    "vector.outerproduct": sums.outer_product,
    "vector.print": _print,
    "vector.reduction": sums.reduction,
    "vector.scan": sums.scan,
    "vector.shape_cast": _shape_cast,
    "vector.transfer_read": _transfer,
    "vector.transfer_write": _transfer,
    "vector.transpose": _transpose,
}


class VectorsToLoops(Rewrite[Operation, None]):
    """Put each vector on the stack, and do what the op says to one element at a time.

                                              vector.store %pass, %held[0]
    vector.maskedload %a[%i], %m, %pass  ->   for lane: if %m[lane]: %held[lane] = %a[%i + lane]
                                              vector.load %held[0]
    """

    roots = (vector.MaskOp, *map(op_class, _LOWERINGS))

    def match(self, op: Operation) -> Declined | None:
        if isinstance(op, MaskableOp) and op.is_masked:
            return UNRELATED  # it goes with its vector.mask
        if isinstance(op, vector.PrintOp):
            return None if any(isinstance(t, VectorType) for t in op.operand_types) else UNRELATED
        if isinstance(op, vector.TransposeOp | vector.ShapeCastOp):
            shape = types.shape_of(op.operands[0].type)
            if types.is_scalable(op.result.type):
                return None
            if prod(shape) <= _MAX_SHUFFLED:
                return Declined("a few shuffles do it")
            if isinstance(op, vector.ShapeCastOp):
                keeps_rows = shape[-1] == types.shape_of(op.result.type)[-1]
            else:
                keeps_rows = op.permutation.get_values()[-1] == len(shape) - 1
            return Declined("only whole rows move") if keeps_rows else None
        return None

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        if not isinstance(op, vector.MaskOp):
            return _LOWERINGS[op.name](b, op, None)
        if (inner := op.masked_op) is not None:
            return _LOWERINGS[inner.name](b, inner, op)
        values = [b.wrap(value) for value in next(iter(op.body.ops)).operands]
        if op.passthru is None:
            return values
        if values[0].shape != types.shape_of(op.mask.type):
            raise IRError(op, "cannot lower vector.mask for a CPU: its mask has another shape")
        return [b.select(b.wrap(op.mask), values[0], b.wrap(op.passthru)), *values[1:]]
