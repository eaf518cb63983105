"""The types of tiles and of their slices and masks."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from xdsl.dialects.builtin import VectorType, bf16, f16, f32, f64, i1
from xdsl.ir import Attribute
from xdsl.irdl import AnyAttr, AttrConstraint, VarConstraint
from xdsl.irdl.constraints import InferenceContext, VerificationContext

from tilewright.dialects.vector.shapes import Dim, vector_of
from tilewright.ir.types import bits_of, element_of, integer, shape_of, with_element

MIN_VECTOR_BITS = 128  # a vector register has `vscale` times as many


@cache
def scalable(element: Attribute, *shape: int) -> VectorType[Any]:
    """A vector in which every dimension grows with `vscale`."""
    return vector_of(element, (Dim(size, scalable=True) for size in shape))


def register(element: Attribute) -> VectorType[Any]:
    """The vector that fills one register."""
    return scalable(element, MIN_VECTOR_BITS // bits_of(element))


def square_of(vector: Attribute) -> VectorType[Any]:
    """The type of a vector's outer product with itself."""
    return scalable(element_of(vector), *shape_of(vector)[:1] * 2)


def slice_of(tile: Attribute) -> VectorType[Any]:
    return scalable(element_of(tile), *shape_of(tile)[1:])


def mask_of(vector: Attribute) -> Attribute:
    return with_element(vector, i1)


def tile_count(bits: int) -> int:
    """How many tiles of elements this wide the ZA array holds."""
    return bits // 8


def overlapped(bits: int, tile: int) -> int:
    """A bit for each of the 16 smallest tiles that this one covers. Tiles take rows in turn."""
    return sum(1 << row for row in range(tile, 16, tile_count(bits)))


TILE_TYPES = frozenset(
    square_of(register(element))
    for element in (*map(integer, (8, 16, 32, 64, 128)), f16, bf16, f32, f64)
)

# The type that an op's custom syntax spells out, and from which `Implied` ones follow.
SPELLED = VarConstraint("spelled", AnyAttr())


@dataclass(frozen=True)
class Implied(AttrConstraint[Attribute]):
    """A type that the custom syntax leaves out. The op's verifier checks it."""

    by: Callable[[Attribute], Attribute] = lambda spelled: spelled

    def verify(self, attr: Attribute, constraint_context: VerificationContext) -> None:
        pass

    def can_infer(self, var_constraint_names: Set[str]) -> bool:
        return SPELLED.name in var_constraint_names

    def infer(self, context: InferenceContext) -> Attribute:
        return self.by(SPELLED.infer(context))

    def mapping_type_vars(self, type_var_mapping: Mapping[Any, Any]) -> Self:
        return self
