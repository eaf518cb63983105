"""The types in which an instruction can be given a contract's factors, with no change of value.

    %wide = arith.extf %w : vector<16x32xf8E4M3FN> to vector<16x32xf32>

This factor is `%w` for an instruction on fp8, `%w` decoded for one on f16, and `%wide` for one on
f32. Conversions are followed for as long as every type on the way holds all the numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product as pairs_of
from typing import NamedTuple

from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.builder import Value
from tilewright.dialects.arith.casts import ScalingExtFOp
from tilewright.formats.dtypes import (
    BF16,
    E4M3,
    E8M0,
    F16,
    F32,
    F64,
    I8,
    I32,
    U8,
    Array,
    DType,
    float_info,
)
from tilewright.ir import types
from tilewright.isa.instruction import Instruction
from tilewright.transforms.arith.compound import ExpandArithmetic
from tilewright.transforms.matrix.moves import is_move, look_up, origins
from tilewright.transforms.matrix.products import Product
from tilewright.transforms.rewrite import Declined

_SIGNED = {"arith.extf", "arith.truncf", "arith.extsi", "arith.trunci", "arith.sitofp"}
_UNSIGNED = {"arith.extui", "arith.uitofp"}
_DECODED = I8, F16, BF16, F32, F64  # in order of preference
_INTEGERS: dict[tuple[int, bool], DType] = {(8, False): I8, (8, True): U8, (32, False): I32}


class ExpandScalingExtension(ExpandArithmetic):
    """arith.scaling_extf %x, %s   ->   arith.mulf (extf %x), (extf %s), which is read here."""

    roots = (ScalingExtFOp,)


class Numbers(NamedTuple):
    """All multiples of `step` from `low` to `high` that have at most so many binary digits."""

    digits: int
    step: float
    low: float
    high: float

    def fit_in(self, other: "Numbers") -> bool:
        is_coarser = self.digits <= other.digits and self.step >= other.step
        return is_coarser and other.low <= self.low and self.high <= other.high

    def times(self, other: "Numbers") -> "Numbers":
        high = max(self.high, -self.low) * max(other.high, -other.low)
        return Numbers(self.digits + other.digits, self.step * other.step, -high, high)


@cache
def _numbers(element: Attribute, is_unsigned: bool = False) -> Numbers | None:
    if types.is_integer(element):
        digits = types.bits_of(element) - (not is_unsigned)
        return Numbers(digits, 1, 0 if is_unsigned else -(2**digits), 2**digits - 1)
    if element not in types.FLOAT_DTYPES:
        return None
    info = float_info(types.FLOAT_DTYPES[element])
    return Numbers(info.nmant + 1, *map(float, (info.smallest_subnormal, info.min, info.max)))


def _holds(element: Attribute, numbers: Numbers) -> bool:
    own = _numbers(element)
    return own is not None and numbers.fit_in(own)


def _dtype(element: Attribute, is_unsigned: bool = False) -> DType | None:
    if types.is_integer(element):
        return _INTEGERS.get((types.bits_of(element), is_unsigned))
    return types.FLOAT_DTYPES.get(element)


def converted(value: Value, element: Attribute, *, is_unsigned: bool = False) -> Value:
    """Floats are rounded once, and integers wrap."""
    if not types.is_integer(value.type):
        return value.to_float(element)
    sign = "u" if is_unsigned else "s"
    if not types.is_integer(element):
        return value.cast(f"{sign}itofp", element)
    is_wider = types.bits_of(element) > types.bits_of(value.type)
    return value.cast(f"ext{sign}i" if is_wider else "trunci", element)


@dataclass(frozen=True)
class Source:
    """A vector from which a factor takes its numbers, by conversions and these moves."""

    value: SSAValue
    numbers: Numbers
    is_unsigned: bool = False
    moves: tuple[Operation, ...] = ()  # the last comes first

    @property
    def dtype(self) -> DType | None:
        return _dtype(types.element_of(self.value.type), self.is_unsigned)

    def locate(self, positions: Array) -> Array:
        """Positions in the factor, as positions in this vector."""
        for move in self.moves:
            positions = look_up(origins(move), positions)
        return positions

    def decode(self, part: Value, element: Attribute) -> Value:
        """Some of its elements, in a type that holds them."""
        return converted(part, element, is_unsigned=self.is_unsigned)


@dataclass(frozen=True)
class Factor:
    """`elements`, times `scales` if there are any."""

    elements: Source
    scales: Source | None = None
    decoded: DType | None = None  # set if it is computed in this type before the instruction

    @property
    def dtype(self) -> DType | None:
        return self.elements.dtype if self.decoded is None else self.decoded

    def suits(self, instruction: Instruction) -> bool:
        """One that applies scales can be given ones."""
        if self.scales is None or self.decoded is not None:
            return True
        return instruction.scale_a is not None and instruction.scale_a.element == self.scales.dtype


def _sources(value: SSAValue, moves: tuple[Operation, ...], within: list[Numbers]) -> list[Source]:
    """The value, and those that it was converted from. Their numbers fit in all of `within`."""
    found, within, is_unsigned = [], list(within), False
    while (numbers := _numbers(types.element_of(value.type), is_unsigned)) is not None:
        while isinstance(op := value.owner, Operation) and is_move(op):
            value, moves = op.operands[0], (*moves, op)
        if all(map(numbers.fit_in, within)):
            found.append(Source(value, numbers, is_unsigned, moves))
        if not isinstance(op, Operation) or op.name not in _SIGNED | _UNSIGNED:
            break
        within = [*{*within, numbers}]
        value, is_unsigned = op.operands[0], op.name in _UNSIGNED
    return found


def scaled(wide: Source) -> Iterator[Factor]:
    """The ways to read it as elements times scales, if it is such a product.

    One with powers of two counts as exact, although it may leave the range of f32.
    """
    if not isinstance(op := wide.value.owner, Operation) or op.name != "arith.mulf":
        return
    first, second = (_sources(each, wide.moves, [])[-1] for each in op.operands)
    for elements, scales in (first, second), (second, first):
        numbers = elements.numbers.times(scales.numbers)
        if scales.dtype == E8M0 and _holds(types.from_dtype(BF16), elements.numbers):
            decoded = [BF16]
        elif scales.dtype == E4M3 and numbers.fit_in(wide.numbers):
            decoded = [each for each in _DECODED if _holds(types.from_dtype(each), numbers)]
        else:
            continue
        yield from (Factor(elements, scales, dtype) for dtype in (None, *decoded))


def _factors(value: SSAValue, total: Attribute) -> Iterator[Factor]:
    """A contract converts its factors to its accumulator's type, in which integers may wrap."""
    limit = None if types.is_integer(total) else _numbers(total)
    sources = _sources(value, (), [] if limit is None else [limit])
    yield from map(Factor, reversed(sources))
    for narrowest in sources[-1:]:
        yield from scaled(narrowest)
        for dtype in _DECODED:
            if _holds(types.from_dtype(dtype), narrowest.numbers):
                yield Factor(narrowest, decoded=dtype)


class Match(NamedTuple):
    instruction: Instruction
    a: Factor
    b: Factor
    cost: tuple[int, ...]  # of the types alone. Narrower ones are faster


def matches(product: Product, instructions: Sequence[Instruction]) -> list[Match] | Declined:
    """Each way to give the product to one of these. It may then sum in a wider type."""
    element = types.element_of(product.op.acc.type)
    totals = [] if (own := _dtype(element)) is None else [own]
    if types.bits_of(element) < 32:
        totals.append(I32 if types.is_integer(element) else F32)
    by_types: dict[object, list[Instruction]] = {}
    for each in instructions:
        by_types.setdefault((each.a.element, each.b.element, each.c.element), []).append(each)
    lhs, rhs = ([*_factors(product.operand(role), element)] for role in "ab")
    found = [
        Match(each, a, b, _cost(each, a, b, totals.index(total)))
        for a, b, total in pairs_of(lhs, rhs, totals)
        for each in by_types.get((a.dtype, b.dtype, total), ())
        if a.suits(each) and b.suits(each)
    ]
    a_type, b_type = (_narrowest(product.operand(role)) for role in "ab")
    return found or Declined(f"no instruction multiplies {a_type} by {b_type} into {element}")


def _cost(instruction: Instruction, a: Factor, b: Factor, widens_sums: int) -> tuple[int, ...]:
    decoding = sum(1 + _DECODED.index(x.decoded) for x in (a, b) if x.decoded is not None)
    bits = instruction.a.padded_bits + instruction.b.padded_bits
    return bits, decoding, widens_sums, bool(instruction.block)


def _narrowest(value: SSAValue) -> str:
    sources = _sources(value, (), [])
    element = types.element_of((sources[-1].value if sources else value).type)
    return f"u{types.bits_of(element)}" if sources and sources[-1].is_unsigned else str(element)
