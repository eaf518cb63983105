"""Vector shapes with scalable dimensions, and the type checks that the ops share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from xdsl.dialects.builtin import (
    AnyFloat,
    ArrayAttr,
    BoolAttr,
    IndexType,
    IntegerType,
    MemRefType,
    TensorType,
    VectorType,
    i1,
)
from xdsl.ir import Attribute
from xdsl.irdl import AttrConstraint
from xdsl.parser import Parser
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import parse_types
from tilewright.ir.types import element_of, is_integer, is_scalable


class Dim(NamedTuple):
    """A scalable dimension holds `size` × vscale elements."""

    size: int
    scalable: bool = False

    def __str__(self) -> str:
        return f"[{self.size}]" if self.scalable else str(self.size)


def dims_of(type: Attribute) -> tuple[Dim, ...]:
    """Empty for anything but a vector."""
    if not isinstance(type, VectorType):
        return ()
    return tuple(map(Dim, type.get_shape(), type.get_scalable_dims()))


def vector_of(element: Attribute, dims: Iterable[Dim]) -> VectorType[Attribute]:
    dims = tuple(dims)
    scalable = ArrayAttr(BoolAttr.from_bool(dim.scalable) for dim in dims)
    return VectorType(element, [dim.size for dim in dims], scalable)


def vector_or_scalar(element: Attribute, dims: tuple[Dim, ...]) -> Attribute:
    return vector_of(element, dims) if dims else element


def rank_of(type: Attribute) -> int:
    """Zero for anything but a vector."""
    return len(type.shape) if isinstance(type, VectorType) else 0


def is_number(type: Attribute) -> bool:
    return isinstance(type, IntegerType | IndexType | AnyFloat)


def require_type(what: str, actual: Attribute, expected: Attribute) -> None:
    if actual != expected:
        raise VerifyException(f"expected {what} to be {expected}, but it is {actual}")


def parse_vector_type(parser: Parser, separator: str) -> VectorType[Attribute]:
    (type,) = parse_types(parser, separator)
    if not isinstance(type, VectorType):
        parser.raise_error(f"expected a vector, but got {type}")
    return type


@dataclass(frozen=True)
class Where(AttrConstraint):
    """The types or attributes that pass a test. Errors quote the description."""

    description: str
    test: Callable[[Attribute], bool]

    def verify(self, attr: Attribute, constraint_context: Any) -> None:
        if not self.test(attr):
            raise VerifyException(f"expected {self.description}, but got {attr}")

    def mapping_type_vars(self, type_var_mapping: Any) -> Self:
        return self


RANKED = Where("a vector of rank 1 or more", lambda t: rank_of(t) > 0)
FIXED = Where("a fixed-length vector", lambda t: isinstance(t, VectorType) and not is_scalable(t))
MASK = Where("a vector of i1 of rank 1 or more", lambda t: rank_of(t) > 0 and element_of(t) == i1)
INDEX_VECTOR = Where(
    "a vector of integers or indices of rank 1 or more", lambda t: rank_of(t) > 0 and is_integer(t)
)
MEMREF_OR_TENSOR = Where(
    "a ranked memref or tensor", lambda t: isinstance(t, MemRefType | TensorType)
)
