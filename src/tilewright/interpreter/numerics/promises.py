"""What an elementwise op's flags and types promise about its operands."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import compress
from typing import Any, TypeAlias, TypeVar

import numpy as np
from xdsl.dialects.builtin import TensorType, UnrankedTensorType
from xdsl.ir import Operation

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.rounding import TINY
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.numerics import floats
from tilewright.interpreter.numerics.integers import SIGNED, UNSIGNED, Reading, unbounded

T = TypeVar("T")

# (machine, op name, result, *operands) gives where the promise is broken.
_Test: TypeAlias = Callable[..., Array]

_EXACT_RESULTS: dict[str, Callable[..., Any]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.shli": lambda a, b: a << b % 64,  # a larger shift is poison anyway
    "arith.trunci": operator.pos,
}


def _wraps(read: Reading, m: Machine, name: str, result: Value, *operands: Value) -> Array:
    exact = _EXACT_RESULTS[name](*(unbounded(m, read, operand) for operand in operands))
    wraps: Array = exact != unbounded(m, read, result)
    return wraps


def _drops_bits(m: Machine, name: str, result: Value, first: Value, second: Value) -> Array:
    read = SIGNED if name.endswith("si") else UNSIGNED
    whole, by, kept = (unbounded(m, read, value) for value in (first, second, result))
    drops: Array = whole != (kept << by % 64 if ".shr" in name else kept * by)
    return drops


def _meets(test: Callable[[Array], Array], *values: Value, bounded_only: bool = False) -> Array:
    found = [
        test(floats.wide(value)) & (np.isfinite(value.doubts()) if bounded_only else True)
        for value in values
        if value.kind.is_float
    ]
    return reduce(np.logical_or, found)


def _is_not_finite(flag: str, m: Machine, name: str, *values: Value) -> Array:
    """A promise that the other version makes too is not broken by an overflow in one order."""
    test = np.isnan if flag == "nnan" else np.isinf
    return _meets(test, *values, bounded_only=flag in m.bounds.peer_flags)


_TESTS: dict[str, _Test] = {
    "nsw": partial(_wraps, SIGNED),
    "nuw": partial(_wraps, UNSIGNED),
    "exact": _drops_bits,
    "nnan": partial(_is_not_finite, "nnan"),
    "ninf": partial(_is_not_finite, "ninf"),
}

_REGROUPED = ("arith.addf", "arith.subf", "arith.mulf", "arith.divf", "math.fma")


def with_equal_shapes(op: Operation, function: Callable[..., T]) -> Callable[..., T]:
    """Only tensors can differ in shape when their types are the same."""
    are_tensors = [isinstance(type, TensorType | UnrankedTensorType) for type in op.operand_types]
    if sum(are_tensors) < 2 or (op.name == "arith.select" and not are_tensors[0]):
        return function

    def checked(*operands: Value) -> T:
        if len(shapes := {value.shape for value in compress(operands, are_tensors)}) > 1:
            raise Undefined(
                f"the operands differ in shape: {' and '.join(map(str, sorted(shapes)))}"
            )
        return function(*operands)

    return checked


def flags_of(op: Operation) -> list[str]:
    flags = ["exact"] if "isExact" in op.properties else []
    for name in "overflowFlags", "fastmath":
        flags += sorted(flag.value for flag in getattr(op.properties.get(name), "data", ()))
    return flags


def keeping_promises(
    m: Machine, op: Operation, function: Callable[..., Value]
) -> Callable[..., Value]:
    """`function` knows nothing of flags. Where one is broken, the result is poison."""
    function = with_equal_shapes(op, function)
    if not (flags := flags_of(op)):
        return function

    def flagged(*operands: Value) -> Value:
        result = function(*operands)
        m.bounds.flags.update(flags)
        for flag in flags:
            if flag in _TESTS:
                broken = _TESTS[flag](m, op.name, result, *operands)
                result = m.poisoned(result, broken, f"a broken `{flag}` promise")
            elif flag == "nsz" and result.kind.is_float and m.options.bound_rounding:
                # Its sign is free, so a zero is not exact.
                result = floats.loosened(result, np.where(floats.wide(result) == 0, TINY, 0))
            elif flag == "reassoc" and op.name in _REGROUPED and m.options.bound_rounding:
                # Algebra does not hold for inf: it is inf * (2 - 1), but inf * 2 - inf * 1 is NaN.
                is_open = _meets(np.isinf, *operands)
                result = floats.loosened(result, np.where(is_open, np.inf, 0))
        return result

    return flagged
