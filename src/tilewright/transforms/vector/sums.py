"""Contractions, reductions and scans as loops. Each combines elements in row-major order."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import f64
from xdsl.ir import Attribute, SSAValue

from tilewright.builder import Builder, Index, Value
from tilewright.dialects import vector
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.transforms.matrix.products import box_of
from tilewright.transforms.vector.stack import StackVector


@contextmanager
def _active_lanes(
    b: Builder, shape: Sequence[Index], outer: vector.MaskOp | None
) -> Iterator[list[Value]]:
    masks = []
    if outer is not None and shape and (box := box_of(outer.mask)) is not None:
        shape = [
            b.min(b.wrap(limit), size) if isinstance(limit, SSAValue) else limit
            for size, limit in zip(shape, box, strict=True)
        ]
    elif outer is not None:
        masks = [StackVector.of(b, b.wrap(outer.mask))]
    with b.loops(shape) as lane, b.when(*(mask[lane] for mask in masks)):
        yield lane


def _promoted(value: Value, element: Attribute) -> Value:
    if value.element == element:
        return value
    if not types.is_integer(value.type):
        value = value.to_float(f64)
        return (
            value.cast("fptosi", element) if types.is_integer(element) else value.to_float(element)
        )
    if not types.is_integer(element):
        return value.cast("sitofp", element)
    return value.cast("index_cast", types.INDEX).cast("index_cast", element)


def contract(b: Builder, op: vector.ContractionOp, outer: vector.MaskOp | None) -> list[Value]:
    acc = StackVector.of(b, b.wrap(op.acc))
    lhs, rhs = (
        StackVector.of(b, _promoted(b.wrap(v), acc.buffer.element)) for v in (op.lhs, op.rhs)
    )
    loops = op.loops()
    sizes = dict(zip(loops[0] + loops[1], lhs.shape + rhs.shape, strict=True))
    with _active_lanes(b, [sizes[loop] for loop in sorted(sizes)], outer) as lane:
        counters = dict(zip(sorted(sizes), lane, strict=True))
        in_lhs, in_rhs, in_acc = ([counters[loop] for loop in each] for each in loops)
        acc[in_acc] = b.combine(op.kind.data, acc[in_acc], lhs[in_lhs] * rhs[in_rhs])
    return [acc.value()]


def outer_product(
    b: Builder, op: vector.OuterProductOp, outer: vector.MaskOp | None
) -> list[Value]:
    """Whole rows at once: it needs no loop."""
    lhs, shape = b.wrap(op.lhs), types.shape_of(op.result.type)
    if len(shape) == 2:
        column = b.value("vector.shape_cast", [lhs], types.vector(lhs.element, shape[0], 1))
        lhs = b.broadcast(column, *shape)
    rhs = b.broadcast(b.wrap(op.rhs), *shape)
    acc = b.constant(0, rhs.type) if op.acc is None else b.wrap(op.acc)
    result = accumulated(b, op.kind, lhs, rhs, None if op.acc is None else acc)
    return [result if outer is None else b.select(b.wrap(outer.mask), result, acc)]


def accumulated(
    b: Builder, kind: vector.CombiningKindAttr, lhs: Value, rhs: Value, acc: Value | None
) -> Value:
    """What an outer product does for each element."""
    if acc is None:
        return lhs * rhs
    if kind == vector.ADD and not types.is_integer(acc.type):
        return b.value("vector.fma", [lhs, rhs, acc], acc.type)
    return b.combine(kind.data, lhs * rhs, acc)


def _reduced(
    b: Builder,
    kind: str,
    source: Value,
    initial: Value,
    kept: Sequence[int],
    outer: vector.MaskOp | None,
) -> list[Value]:
    held, acc = StackVector.of(b, source), StackVector.of(b, initial)
    with _active_lanes(b, held.shape, outer) as lane:
        at = [lane[axis] for axis in kept]
        acc[at] = b.combine(kind, acc[at], held[lane])
    return [acc.value()]


def reduction(b: Builder, op: vector.ReductionOp, outer: vector.MaskOp | None) -> list[Value]:
    initial = b.neutral(op.kind.data, op.dest.type) if op.acc is None else b.wrap(op.acc)
    return _reduced(b, op.kind.data, b.wrap(op.vector), initial, (), outer)


def multi_reduction(
    b: Builder, op: vector.MultiDimReductionOp, outer: vector.MaskOp | None
) -> list[Value]:
    if op.kind.data not in ("add", "mul") and op.kind.data.endswith("f") == types.is_integer(
        op.dest.type
    ):
        raise IRError(op, f"kind '{op.kind.data}' cannot combine {types.element_of(op.dest.type)}")
    source, reduced = b.wrap(op.source), op.reduction_dims.get_values()
    kept = [axis for axis in range(len(source.shape)) if axis not in reduced]
    return _reduced(b, op.kind.data, source, b.wrap(op.acc), kept, outer)


def scan(b: Builder, op: vector.ScanOp, outer: None) -> list[Value]:
    """An inclusive scan ignores the initial value. The second result is the first's last slice."""
    if types.element_of(op.source.type) != types.element_of(op.initial_value.type):
        raise IRError(op, f"a scan of {op.source.type} cannot start from {op.initial_value.type}")
    held, result = StackVector.of(b, b.wrap(op.source)), StackVector(b, op.dest.type)
    running, axis = StackVector.of(b, b.wrap(op.initial_value)), op.reduction_dim.value.data
    with b.loops(held.shape) as lane:
        rest, position = lane[:axis] + lane[axis + 1 :], lane[axis]
        previous = running[rest]
        if op.inclusive:
            first = added = held[lane]
        else:
            first, added = previous, held[[*lane[:axis], b.max(position - 1, 0), *lane[axis + 1 :]]]
        value = b.select(position.equals(0), first, b.combine(op.kind.data, previous, added))
        running[rest] = result[lane] = value
    return [result.value(), running.value()]
