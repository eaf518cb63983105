"""Ops that rearrange the elements, or the bits, of a vector."""

from collections.abc import Callable
from math import prod

import numpy as np

from tilewright.dialects import vector
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means, prepares
from tilewright.interpreter.core.shapes import (
    concatenated,
    require_shape,
    reshaped,
    sliced,
    transposed,
)
from tilewright.interpreter.core.values import Value, rearranged, with_rank
from tilewright.interpreter.numerics.casts import reinterpreted


@means("vector.transpose")
def transpose(m: Machine, op: vector.TransposeOp) -> Value:
    result = transposed(m[op.vector], op.permutation.get_values())
    require_shape(result.shape, m.shape(op.result.type))
    return result


@prepares("vector.shape_cast")
def shape_cast(m: Machine, op: vector.ShapeCastOp) -> Callable[[Value], Value]:
    shape = m.per_vscale(m.shape, op.result.type)
    return lambda source: reshaped(source, shape())


@means("vector.shuffle")
def shuffle(m: Machine, op: vector.ShuffleOp) -> Value:
    picks, shape = np.array(op.mask.get_values()), m.shape(op.result.type)
    choices = concatenated(*(reshaped(value, (-1, *shape[1:])) for value in m.values(op.operands)))
    m.check_size(choices.lanes * prod(shape))
    is_poison = with_rank(picks[None] == vector.POISON_INDEX, len(shape) + 1)
    return m.poisoned(sliced(choices, picks), is_poison, "poison")


@means("vector.interleave")
def interleave(m: Machine, op: vector.InterleaveOp) -> Value:
    shape = m.shape(op.result.type)
    return reshaped(rearranged(lambda *pair: np.stack(pair, -1), *m.values(op.operands)), shape)


@means("vector.deinterleave")
def deinterleave(m: Machine, op: vector.DeinterleaveOp) -> list[Value]:
    return [sliced(m[op.source], ..., slice(start, None, 2)) for start in (0, 1)]


@means("vector.bitcast")
def bitcast(m: Machine, op: vector.BitCastOp) -> Value:
    source, kind, shape = m[op.source], m.kind(op.result), m.shape(op.result.type)
    if source.shape:
        *outer, last = source.shape
        require_shape([*outer, last * source.kind.bits], [*shape[:-1], shape[-1] * kind.bits])
    return reinterpreted(m, source, kind, shape)
