"""What a fold is, and how folds read and make constants."""

from collections.abc import Callable, Sequence
from enum import Enum
from math import prod
from typing import Any, Literal, TypeAlias

from xdsl.dialects.builtin import (
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    TensorType,
    VectorType,
)
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.dialects.arith import constant_value
from tilewright.dialects.arith.constants import splat_value
from tilewright.ir import types


class _Outcome(Enum):
    CHANGED = "the op was simplified in place"


CHANGED: Literal[_Outcome.CHANGED] = _Outcome.CHANGED

# What takes the place of an op's one result: a value that exists, or a constant. None is no change.
Folded: TypeAlias = SSAValue | Attribute | Literal[_Outcome.CHANGED] | None
Fold: TypeAlias = Callable[[Any], Folded]

# A constant stores every element, even when all are the same.
_MAX_ELEMENTS = 1 << 16


def first_of(*folds: Fold) -> Fold:
    return lambda op: next((found for fold in folds if (found := fold(op)) is not None), None)


def same_type(op: Operation) -> Folded:
    """For an op that does nothing when its result has the type of its first operand."""
    return op.operands[0] if op.operands[0].type == op.results[0].type else None


def signed(value: int, bits: int) -> int:
    half = 1 << bits >> 1
    return (value + half) % (1 << bits) - half


def unsigned(value: int, bits: int) -> int:
    return value % (1 << bits)


def is_foldable(type: Attribute) -> bool:
    """Whether we can hold a constant of this type."""
    element = types.element_of(type)
    if not (types.is_integer(element) or element in types.FLOAT_DTYPES):
        return False
    if element is type:
        return types.bits_of(type) > 0
    shape = types.shape_of(type)
    return (
        isinstance(type, VectorType | TensorType)
        and 0 < types.bits_of(type) <= 64
        and min(shape, default=1) > 0
        and prod(shape) <= _MAX_ELEMENTS
    )


def splat_of(value: SSAValue) -> Any:
    """The number in every element of a constant, or None. Integers are read as signed."""
    attribute = constant_value(value)
    if attribute is None or not is_foldable(value.type):
        return None
    if isinstance(attribute, IntegerAttr | FloatAttr):
        return _normalized(attribute.value.data, value.type)
    return _normalized(splat_value(value), value.type)


def elements_of(value: SSAValue) -> Sequence[Any] | None:
    """A constant's numbers in row-major order. If they are all the same, there is just one."""
    if (splat := splat_of(value)) is not None:
        return [splat]
    attribute = constant_value(value)
    if isinstance(attribute, DenseIntOrFPElementsAttr) and is_foldable(value.type):
        return [_normalized(number, value.type) for number in attribute.iter_values()]
    return None


def _normalized(number: Any, type: Attribute) -> Any:
    return signed(number, types.bits_of(type)) if isinstance(number, int) else number


def constant(numbers: Sequence[Any], type: Any) -> Attribute | None:
    """The inverse of `elements_of`. Integers wrap."""
    if not is_foldable(type):
        return None
    element = types.element_of(type)
    if isinstance(element, IntegerType) and element != types.integer(element.bitwidth):
        return None  # `arith.constant` takes no scalars of type si8 or ui8
    numbers = [_normalized(number, type) for number in numbers]
    if isinstance(type, VectorType | TensorType):
        return DenseIntOrFPElementsAttr.from_list(type, numbers)
    return (IntegerAttr if types.is_integer(type) else FloatAttr)(numbers[0], type)


def evaluate(op: Operation, function: Callable[..., Any]) -> Attribute | None:
    """Apply a function to each element of constant operands. It gives None to prevent the fold."""
    if any(constant_value(operand) is None for operand in op.operands):
        return None
    columns = [elements_of(operand) or [] for operand in op.operands]
    if not all(columns):
        return None
    length = max(map(len, columns))
    rows = zip(*([*column] * (length // len(column)) for column in columns), strict=True)
    results = [function(*row) for row in rows]
    return None if None in results else constant(results, op.results[0].type)
