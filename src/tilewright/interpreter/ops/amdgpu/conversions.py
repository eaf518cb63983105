"""Small floats that share a register. What lies past the end of a short vector is undefined."""

import numpy as np

from tilewright.dialects.amdgpu import conversions
from tilewright.interpreter.core.bounds import Step
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.kinds import F64, Kind
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.shapes import concatenated, reshaped, sliced
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.numerics import floats
from tilewright.interpreter.numerics.casts import float_to_float
from tilewright.interpreter.ops.arith import power_of_two

_REGISTER = 32  # bits


def _padded(m: Machine, value: Value, count: int) -> Value:
    flat = reshaped(value, [-1])
    rest = m.undefined(m.op, "an element that was not given", flat.kind, (count - flat.shape[0],))
    return concatenated(flat, rest) if rest.shape[0] else flat


def _place(kind: Kind, index: int, count: int) -> slice:
    if (index + 1) * count * kind.bits > _REGISTER:
        raise Undefined(f"the index {index} lies outside the register")
    return slice(index * count, (index + 1) * count)


def _unpacked(m: Machine, source: Value, index: int, count: int) -> Value:
    register = _padded(m, source, _REGISTER // source.kind.bits)
    return sliced(register, _place(source.kind, index, count))


def _packed(m: Machine, op: conversions.PackingOp, part: Value, index: int) -> Value:
    place, given = _place(part.kind, index, part.shape[0]), op.existing  # type: ignore[attr-defined]
    rest = m[given] if given else m.undefined(op, "`undef`", part.kind, m.shape(op.res.type))
    return concatenated(
        sliced(rest, slice(place.start)), part, sliced(rest, slice(place.stop, None))
    )


@means("amdgpu.ext_packed_fp8")
def extension(m: Machine, op: conversions.ExtPackedFp8Op) -> Value:
    shape = m.shape(op.res.type)
    part = _unpacked(m, m[op.source], op.index.value.data, 2 if shape else 1)
    return reshaped(float_to_float(m, part, m.kind(op.res)), shape)


@means("amdgpu.scaled_ext_packed")
def scaled_extension(m: Machine, op: conversions.ScaledExtPackedOp) -> Value:
    pair = _unpacked(m, m[op.source], op.index.value.data, 2)
    factor = power_of_two(m, m[op.scale], pair, F64)
    return floats.evaluate(m, np.multiply, pair, factor, kind=m.kind(op.res), step=Step.CAST)


@means("amdgpu.packed_trunc_2xfp8")
def truncation(m: Machine, op: conversions.PackedTrunc2xFp8Op) -> Value:
    given = [reshaped(m[each], [1]) for each in (op.sourceA, op.sourceB) if each is not None]
    pair = float_to_float(m, _padded(m, concatenated(*given), 2), m.kind(op.res))
    return _packed(m, op, pair, op.wordIndex.value.data)


@means("amdgpu.packed_scaled_trunc")
def scaled_truncation(m: Machine, op: conversions.PackedScaledTruncOp) -> Value:
    pair = _padded(m, m[op.source], 2)
    factor = power_of_two(m, m[op.scale], pair, F64)
    pair = floats.evaluate(m, np.divide, pair, factor, kind=m.kind(op.res), step=Step.CAST)
    return _packed(m, op, pair, op.index.value.data)
