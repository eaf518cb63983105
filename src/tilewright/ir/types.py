"""Shorthands for builtin types, and the NumPy dtype of each element type."""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any, cast

import ml_dtypes
import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    ContainerType,
    FixedBitwidthType,
    IndexType,
    IntegerType,
    ShapedType,
    VectorType,
)
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from tilewright.formats.dtypes import DType

INDEX = IndexType()

FLOAT_DTYPES: dict[Attribute, DType] = {
    builtin.f64: np.dtype(np.float64),
    builtin.f32: np.dtype(np.float32),
    builtin.f16: np.dtype(np.float16),
    builtin.bf16: np.dtype(ml_dtypes.bfloat16),
    builtin.Float8E4M3FNType(): np.dtype(ml_dtypes.float8_e4m3fn),
    builtin.Float8E5M2Type(): np.dtype(ml_dtypes.float8_e5m2),
    builtin.Float8E8M0FNUType(): np.dtype(ml_dtypes.float8_e8m0fnu),
    builtin.Float6E2M3FNType(): np.dtype(ml_dtypes.float6_e2m3fn),
    builtin.Float6E3M2FNType(): np.dtype(ml_dtypes.float6_e3m2fn),
    builtin.Float4E2M1FNType(): np.dtype(ml_dtypes.float4_e2m1fn),
}
_FLOAT_TYPES = {dtype: type for type, dtype in FLOAT_DTYPES.items()}


def from_dtype(dtype: DType) -> Attribute:
    """IR integers have no sign: the ops that read them do."""
    return integer(8 * dtype.itemsize) if dtype.kind in "iu" else _FLOAT_TYPES[dtype]


@cache
def integer(bits: int) -> IntegerType[Any, Any]:
    return IntegerType(bits)


@cache
def vector(element: Attribute, *shape: int) -> VectorType[Any]:
    return VectorType(element, shape)


def element_of(type: Attribute) -> Attribute:
    """A scalar type, complex ones included, is its own element."""
    if isinstance(type, ContainerType) and not isinstance(type, builtin.ComplexType):
        return cast(Attribute, type.get_element_type())
    return type


def shape_of(type: Attribute) -> tuple[int, ...]:
    return type.get_shape() if isinstance(type, ShapedType) else ()


def with_element(type: Attribute, element: Attribute) -> Attribute:
    """The scalar, vector, tensor or memref type of the same shape."""
    if isinstance(type, VectorType):
        return VectorType(element, type.shape, type.scalable_dims)
    if isinstance(type, builtin.TensorType):
        return builtin.TensorType(element, type.shape, type.encoding)
    if isinstance(type, builtin.UnrankedTensorType):
        return builtin.UnrankedTensorType(element)
    if isinstance(type, builtin.MemRefType):
        return builtin.MemRefType(element, type.shape, type.layout, type.memory_space)
    return element


def is_integer(type: Attribute) -> bool:
    """Whether the elements are integers or indices."""
    return isinstance(element_of(type), IntegerType | IndexType)


def bits_of(type: Attribute) -> int:
    """The width of one element. Every target has 64-bit indices."""
    element = element_of(type)
    return element.bitwidth if isinstance(element, FixedBitwidthType) else 64


def verify_types(what: str, found: Sequence[Attribute], expected: Sequence[Attribute]) -> None:
    if tuple(found) != tuple(expected):
        found_text, expected_text = (", ".join(map(str, types)) for types in (found, expected))
        raise VerifyException(f"{what} must have types ({expected_text}), not ({found_text})")


def element_count(type: Attribute) -> int:
    """At vscale 1. A scalar has one."""
    return prod(shape_of(type))


def is_scalable(type: Attribute) -> bool:
    return isinstance(type, VectorType) and any(type.get_scalable_dims())


def require_same_element(first: Attribute, second: Attribute) -> None:
    if element_of(first) != element_of(second):
        raise VerifyException(f"{first} and {second} differ in element type")
