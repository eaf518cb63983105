"""What a format is: named planes, and one expression that gives a value from them."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from math import lcm, prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tilewright.formats.dtypes import F32, F64, I32, DType, float_info

WHOLE = 1 << 62  # as the side of a tile: all the rows, or all the columns
_INTEGER_ELEMENTS = {("i", 8), ("u", 4), ("u", 5), ("u", 6), ("u", 8)}

Term: TypeAlias = "Expression | float"


class Expression:
    """Arithmetic on planes. A number may stand on the right of an operator."""

    def __add__(self, other: Term) -> "Expression":
        return Operation(operator.add, self, other)

    def __sub__(self, other: Term) -> "Expression":
        return Operation(operator.sub, self, other)

    def __mul__(self, other: Term) -> "Expression":
        return Operation(operator.mul, self, other)


@dataclass(frozen=True)
class Operation(Expression):
    apply: Callable[[Any, Any], Any]
    left: Term
    right: Term


@dataclass(frozen=True)
class Plane(Expression):
    """An array with one number for each tile of `rows` × `columns` of the matrix."""

    name: str
    type: DType
    columns: int = 1
    rows: int = 1
    bits: int = 8  # of an integer type, those that are used
    narrower: tuple[DType, ...] = ()  # types in which it may also be held; `quantize` has the first
    default: int | None = None  # what it stands for where it is left out

    @property
    def kernel_type(self) -> DType:
        return F32 if self.type == F64 else self.type

    @property
    def buffer(self) -> str:
        """The kernel argument that holds it."""
        if self.columns == WHOLE:
            return "row_scales"
        return "block_scales" if self.name == "scales" else self.name

    def across(self, k: int) -> int:
        return 1 if self.columns == WHOLE else -(-k // self.columns)

    def shape(self, n: int, k: int) -> tuple[int, ...]:
        """As users and files have it: with no axis for a side that is whole."""
        sides = (n, self.rows), (k, self.columns)
        return tuple(-(-size // tile) for size, tile in sides if tile != WHOLE)


def evaluate(term: Term, read: Callable[[Plane], Any]) -> Any:
    """On whatever `read` gives for each plane: NumPy arrays, IR values, or other expressions."""
    if isinstance(term, Operation):
        return term.apply(evaluate(term.left, read), evaluate(term.right, read))
    return read(term) if isinstance(term, Plane) else term


def planes_in(term: Term) -> Iterator[Plane]:
    if isinstance(term, Operation):
        yield from planes_in(term.left)
        yield from planes_in(term.right)
    elif isinstance(term, Plane):
        yield term


def factors_of(term: Term) -> list[Term]:
    if isinstance(term, Operation) and term.apply is operator.mul:
        return factors_of(term.left) + factors_of(term.right)
    return [term]


class Affine(NamedTuple):
    """(element − zero_point) × scale − minimum. Such weights can be multiplied as integers."""

    zero_point: Plane | float
    scale: Expression | None
    minimum: Expression | None = None


@dataclass(frozen=True, eq=False)
class Format:
    """The first plane in `value` is "elements", with a number for each weight.

    Kernels read `value` as `unscaled` × `block_factor` × `row_factor`, so that they can apply the
    factors to sums.
    """

    name: str
    value: Expression
    k_multiple: int = 1  # otherwise a row's last block may be short
    is_made_by_quantize: bool = True
    _general: "Format | None" = field(default=None, repr=False)

    def __post_init__(self) -> None:
        """Refuse a record that the packing and the kernels would get wrong."""
        if self.has_integer_elements and (self.element.kind, self.bits) not in _INTEGER_ELEMENTS:
            raise ValueError(f"{self.name}: integer elements are I8, or U8 of 4, 5, 6 or 8 bits")
        if any(plane.columns < 16 or plane.columns.bit_count() > 1 for plane in self.side_planes):
            raise ValueError(f"{self.name}: a plane's columns must be a power of two from 16 up")

    @cached_property
    def planes(self) -> Mapping[str, Plane]:
        return {plane.name: plane for plane in planes_in(self.value)}

    @cached_property
    def side_planes(self) -> tuple[Plane, ...]:
        """All but the elements."""
        return tuple(self.planes.values())[1:]

    @cached_property
    def block_planes(self) -> tuple[Plane, ...]:
        """The side planes that change along a row."""
        return tuple(plane for plane in self.side_planes if plane.columns != WHOLE)

    @cached_property
    def unscaled(self) -> Term:
        return factors_of(self.value)[0]

    @cached_property
    def block_factor(self) -> Expression | None:
        return _product(each for each in factors_of(self.value)[1:] if each != self.row_factor)

    @cached_property
    def row_factor(self) -> Plane | None:
        return next((plane for plane in self.side_planes if plane.columns == WHOLE), None)

    @cached_property
    def affine(self) -> Affine | None:
        """All of the value but its row factor, if it has that form."""
        match self.unscaled, self.block_factor:
            case Plane(), scale:
                return Affine(0, scale)
            case Operation(operator.sub, Plane(), Plane() | int() as zero_point), scale:
                return Affine(zero_point, scale)
            case Operation(
                operator.sub,
                Operation(operator.mul, Plane(), Expression() as scale),
                Expression() as minimum,
            ), None:
                return Affine(0, scale, minimum)
            case Operation(
                operator.add, Operation(operator.mul, Plane(), Plane() as scale), Plane() as offset
            ), None:
                return Affine(0, scale, offset * -1)
        return None

    @cached_property
    def unit(self) -> float:
        """The constant within the factors."""
        return prod(each for each in factors_of(self.value) if not isinstance(each, Expression))

    @cached_property
    def block(self) -> int:
        """The consecutive k over which only the elements change."""
        return min((plane.columns for plane in self.block_planes), default=1)

    def blocks(self, k: int) -> int:
        return -(-k // self.block)

    @cached_property
    def tile_rows(self) -> int:
        """The fewest rows that hold whole tiles, but for those that span the matrix."""
        return lcm(*(plane.rows for plane in self.side_planes if plane.rows != WHOLE))

    @cached_property
    def element(self) -> DType:
        return self.planes["elements"].type

    @property
    def has_integer_elements(self) -> bool:
        return self.element.kind in "iu"

    @cached_property
    def is_plain(self) -> bool:
        """Whether an ordinary array of elements holds the values."""
        return isinstance(self.value, Plane)

    @cached_property
    def is_integer(self) -> bool:
        """Whether products are summed exactly, in int32."""
        return self.is_plain and self.has_integer_elements

    @cached_property
    def accumulator(self) -> DType:
        return I32 if self.is_integer else F32

    @cached_property
    def bits(self) -> int:
        """Of an element."""
        if self.has_integer_elements:
            return self.planes["elements"].bits
        return int(float_info(self.element).bits)

    @cached_property
    def largest_element(self) -> float:
        if self.has_integer_elements:
            return float(np.iinfo(self.element).max >> 8 - self.bits)
        return float(float_info(self.element).max)

    @property
    def precision(self) -> float:
        """The gap between 1 and the next value up, before scaling."""
        return self.unit if self.has_integer_elements else float(float_info(self.element).eps)

    @property
    def general(self) -> "Format":
        """The catalog's record, of which this may be a variant."""
        return self._general or self

    def variant(self, side_planes: Iterable[Plane]) -> "Format":
        """The format as some weights hold it, with just these side planes.

        Each is the catalog's, but for a narrower type or tiles of one row.
        """
        return _variant(self.general, frozenset(side_planes))


@cache
def _variant(general: Format, side_planes: frozenset[Plane]) -> Format:
    held = {plane.name: plane for plane in (general.planes["elements"], *side_planes)}
    value = evaluate(general.value, lambda plane: held.get(plane.name, plane.default))
    return general if value == general.value else replace(general, value=value, _general=general)


def _product(factors: Iterable[Term]) -> Expression | None:
    return reduce(operator.mul, terms) if (terms := list[Any](factors)) else None
