"""Combining the elements of one vector."""

from tilewright.dialects import vector
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import BOOL
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.shapes import (
    concatenated,
    require_shape,
    reshaped,
    sliced,
    transposed,
)
from tilewright.interpreter.core.values import Value, zeros
from tilewright.interpreter.numerics.promises import keeping_promises
from tilewright.interpreter.ops.vector.combining import folded, running
from tilewright.interpreter.ops.vector.masks import mask_on


@means("vector.reduction")
def reduction(m: Machine, op: vector.ReductionOp) -> Value:
    flagged = keeping_promises(m, op, lambda value: value)
    terms, how = flagged(reshaped(m[op.vector], [-1])), op.kind.data
    start = None if op.acc is None else flagged(m[op.acc])
    if start is None and how is vector.CombiningKind.ADD:
        start = zeros(terms.kind, ())  # so a sum of -0 is +0, as in MLIR's lowering
    return flagged(folded(m, how, start, terms, mask_on(m, op)))


@means("vector.multi_reduction")
def multi_reduction(m: Machine, op: vector.MultiDimReductionOp) -> Value:
    (source, start), how = m.values(op.operands), op.kind.data
    if how.endswith("f") != source.kind.is_float and how not in ("add", "mul"):
        raise Unsupported(f"kind '{how}' cannot combine {source.kind.type}")
    reduced = op.reduction_dims.get_values()
    order = sorted(range(len(source.shape)), key=lambda axis: axis not in reduced)

    def as_terms(value: Value) -> Value:
        return reshaped(transposed(value, order), (-1, *start.shape))

    if (mask := mask_on(m, op)) is not None:
        mask = as_terms(Value(mask, BOOL)).data
    return folded(m, how, start, as_terms(source), mask)


@means("vector.scan")
def scan(m: Machine, op: vector.ScanOp) -> list[Value]:
    """An inclusive scan ignores the initial value, as in MLIR's lowering."""
    (source, initial), axis = m.values(op.operands), op.reduction_dim.value.data
    if initial.kind is not source.kind:
        raise Unsupported(f"a scan of {source.kind.type} cannot start from {initial.kind.type}")
    order = sorted(range(len(source.shape)), key=lambda each: each != axis)
    terms = transposed(source, order)
    require_shape(initial.shape, terms.shape[1:])
    if not op.inclusive:
        terms = concatenated(sliced(initial, None), sliced(terms, slice(-1)))
    results = running(m, op.kind.data, terms)
    return [transposed(results, list(map(order.index, range(len(order))))), sliced(results, -1)]
