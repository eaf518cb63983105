"""Folds of the float ops of `arith`. Python's floats hold every value of the types that we fold."""

import operator
from collections.abc import Callable
from functools import partial
from math import copysign, isfinite, isnan, nan, trunc
from typing import Any

import numpy as np
from xdsl.dialects.builtin import bf16, f16, f32, f64
from xdsl.ir import Attribute, Operation

from tilewright.dialects.arith import CmpfOp
from tilewright.ir.types import FLOAT_DTYPES, bits_of, element_of, is_integer
from tilewright.transforms.generic.canonicalize.folding import (
    Fold,
    Folded,
    evaluate,
    first_of,
    same_type,
    signed,
    splat_of,
    unsigned,
)

# Rounding a sum, product or quotient to f64 and then to one of these is the same as rounding once.
_IEEE_TYPES = (f16, bf16, f32, f64)


def _identical(a: float, b: float) -> bool:
    return a == b and copysign(1, a) == copysign(1, b)


def _excluded_by_flags(op: Operation, *values: float) -> bool:
    """Under `nnan` a NaN is poison, and under `ninf` an infinity is."""
    flags = getattr(op.properties.get("fastmath"), "data", ())
    return any(("nnan" if isnan(x) else "ninf") in flags for x in values if not isfinite(x))


def _exactly(value: float, type: Attribute) -> float | None:
    """The value, if this type holds it."""
    if (dtype := FLOAT_DTYPES.get(element_of(type))) is None:
        return None
    with np.errstate(all="ignore"):
        rounded = float(np.float64(value).astype(dtype))
    if isnan(value):
        return nan if isnan(rounded) else None
    return rounded if _identical(rounded, value) else None


def _arithmetic(
    function: Callable[[float, float], float], identity: float, op: Operation
) -> Folded:
    type: Any = element_of(op.results[0].type)
    if type not in _IEEE_TYPES:
        return None
    if (right := splat_of(op.operands[1])) is not None and _identical(right, identity):
        return op.operands[0]

    def compute(a: float, b: float) -> float | None:
        with np.errstate(all="ignore"):
            result: float = type.round(float(function(np.float64(a), np.float64(b))))
        return None if isnan(result) or _excluded_by_flags(op, a, b, result) else result

    return evaluate(op, compute)


def _negate(op: Operation) -> Folded:
    type = op.results[0].type
    return evaluate(
        op, lambda a: None if isnan(a) or _excluded_by_flags(op, a) else _exactly(-a, type)
    )


def _compare(op: CmpfOp) -> Folded:
    name = op.predicate_name

    def compute(a: float, b: float) -> bool | None:
        if _excluded_by_flags(op, a, b):
            return None
        if isnan(a) or isnan(b):
            return name.startswith("u") or name == "true"
        if name in ("true", "ord", "false", "uno"):
            return name in ("true", "ord")
        return bool(getattr(operator, name[1:])(a, b))

    return evaluate(op, compute)


def _convert(op: Operation) -> Folded:
    type = op.results[0].type
    return evaluate(op, lambda a: None if _excluded_by_flags(op, a) else _exactly(a, type))


def _from_integer(read: Callable[[int, int], int], op: Operation) -> Folded:
    def compute(a: int) -> float | None:
        a = read(a, bits_of(op.operands[0].type))
        return _exactly(a, op.results[0].type) if abs(a) <= 2**53 else None

    return evaluate(op, compute)


def _to_integer(read: Callable[[int, int], int], op: Operation) -> Folded:
    bits = bits_of(op.results[0].type)
    return evaluate(
        op, lambda a: trunc(a) if isfinite(a) and read(trunc(a), bits) == trunc(a) else None
    )


def _bitcast(op: Operation) -> Folded:
    source, target = element_of(op.operands[0].type), element_of(op.results[0].type)
    if not is_integer(target) and target not in FLOAT_DTYPES:
        return None
    word = f"u{(bits_of(source) + 7) // 8}"

    def compute(a: float) -> float | None:
        if isnan(a):  # a Python float may not keep a NaN's bits
            return None
        if is_integer(source):
            bits = np.array(unsigned(int(a), bits_of(source)), word)
        else:
            bits = np.array(a, FLOAT_DTYPES[source]).view(word)
        result = int(bits) if is_integer(target) else float(bits.view(FLOAT_DTYPES[target]))
        return None if isnan(result) else result

    return evaluate(op, compute)


FOLDS: dict[str, Fold] = {
    "arith.addf": partial(_arithmetic, operator.add, -0.0),
    "arith.subf": partial(_arithmetic, operator.sub, 0.0),
    "arith.mulf": partial(_arithmetic, operator.mul, 1.0),
    "arith.divf": partial(_arithmetic, operator.truediv, 1.0),
    "arith.negf": _negate,
    "arith.cmpf": _compare,
    "arith.extf": _convert,
    "arith.truncf": _convert,
    "arith.sitofp": partial(_from_integer, signed),
    "arith.uitofp": partial(_from_integer, unsigned),
    "arith.fptosi": partial(_to_integer, signed),
    "arith.fptoui": partial(_to_integer, unsigned),
    "arith.bitcast": first_of(same_type, _bitcast),
}
