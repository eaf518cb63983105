"""Lowering a `vector.contract` of narrow integers to the CPU's dot products."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.arith.arithmetic import Overflow
from tilewright.dialects.arith.casts import ExtSIOp, ExtUIOp, TruncIOp
from tilewright.dialects.vector import ContractionOp
from tilewright.ir import types
from tilewright.isa.instruction import Instruction, Operand, Summation
from tilewright.transforms.rewrite import Declined, Rewrite
from tilewright.transforms.vector.contractions import are_column_dots, why_not_unrolled
from tilewright.transforms.vector.packed_fields import words_of_columns


@dataclass(frozen=True)
class Integers:
    """Values of so many bits, each in a field of a 32-bit word."""

    bits: int
    is_signed: bool
    field_bits: int

    @property
    def magnitude(self) -> int:
        return 1 << self.bits - 1 if self.is_signed else (1 << self.bits) - 1

    def fit(self, operand: Operand) -> bool:
        """Whether reading the fields as the operand's type gives the values."""
        limits = np.iinfo(operand.element)
        low, high = -self.magnitude * self.is_signed, self.magnitude - self.is_signed
        return self.field_bits == limits.bits and limits.min <= low and high <= limits.max


def find_dot_product(dots: Iterable[Instruction], x: Integers, w: Integers) -> Instruction | None:
    return next((dot for dot in dots if is_exact(dot, x, w) or is_exact(dot, w, x)), None)


def is_exact(dot: Instruction, a: Integers, b: Integers) -> bool:
    may_saturate = dot.summation is Summation.SATURATING and _sums_that_fit(dot, a, b) == 0
    return a.fit(dot.a) and b.fit(dot.b) and not may_saturate


def _sums_that_fit(dot: Instruction, a: Integers, b: Integers) -> int:
    """How many of the instruction's results can be added up in their own type."""
    return np.iinfo(dot.c.element).max // (dot.k * a.magnitude * b.magnitude)


def _words(dot: Instruction) -> int:
    return dot.lanes * dot.c.bits // 32


@dataclass(frozen=True)
class PackedFactor:
    words: SSAValue
    integers: Integers


@dataclass(frozen=True)
class ContractToDotProducts(Rewrite[ContractionOp, tuple[Instruction, PackedFactor, PackedFactor]]):
    """Where both factors were unpacked from words along k, multiply the words themselves.

        %x = arith.extui (bytes of %xs' columns)
        %w = arith.extsi (bytes of %ws' columns)        ->   vpdpbusd %acc, %xs[i], %ws[i]
        vector.contract (k,n)(k,n)(n) %x, %w, %acc

    An instruction that saturates is used only as far as the factors' ranges rule that out. A
    `trunci` that promises not to overflow narrows a range.
    """

    roots = (ContractionOp,)
    dots: Sequence[Instruction]  # best first

    def match(self, op: ContractionOp) -> tuple[Instruction, PackedFactor, PackedFactor] | Declined:
        if (declined := why_not_unrolled(op)) is not None:
            return declined
        if not are_column_dots(op):
            return Declined("these are not dot products of columns")
        x, w = (packed_integers(each, words_of_columns) for each in (op.lhs, op.rhs))
        if x is None or w is None:
            return Declined("a factor is not made of integers that were unpacked from words")
        dots = (dot for dot in self.dots if types.shape_of(op.acc.type)[0] % _words(dot) == 0)
        if (dot := find_dot_product(dots, x.integers, w.integers)) is None:
            return Declined("the CPU has no exact dot product for these integers and this width")
        return dot, x, w

    def rewrite(
        self, op: ContractionOp, match: tuple[Instruction, PackedFactor, PackedFactor], b: Builder
    ) -> Sequence[Value]:
        dot, x, w = match
        xs, ws, acc = map(b.wrap, (x.words, w.words, op.acc))
        order = 1 if is_exact(dot, x.integers, w.integers) else -1
        chain, width = _sums_that_fit(dot, x.integers, w.integers), _words(dot)
        rows = [[b.extract(words, i) for words in (xs, ws)[::order]] for i in range(xs.shape[0])]

        def register(start: int) -> Value:
            factors = [[b.slice(words, start, width) for words in pair] for pair in rows]
            return self._summed(b, dot, factors, b.slice(acc, start, width), chain)

        return [b.concatenate([register(n) for n in range(0, acc.shape[0], width)])]

    def _summed(
        self, b: Builder, dot: Instruction, factors: list[list[Value]], total: Value, chain: int
    ) -> Value:
        if dot.accumulates:
            sums = [total, b.constant(0, total.type)]  # one alone would wait on its own latency
            for i, pair in enumerate(factors):
                sums[i % 2] = _call(b, dot, *pair, sums[i % 2])
            return sums[0] + sums[1] if len(factors) > 1 else sums[0]
        terms = [_call(b, dot, *pair) for pair in factors]
        if dot.c.bits < 32:  # a second dot product, with ones, widens each chain of narrow sums
            widening = next(each for each in self.dots if each.a == dot.c)
            ones = b.constant(1, terms[0].type)
            chains = (reduce(add, terms[i : i + chain]) for i in range(0, len(terms), chain))
            terms = [_call(b, widening, pairs, ones) for pairs in chains]
        return reduce(add, terms, total)


def _call(b: Builder, dot: Instruction, first: Value, second: Value, *start: Value) -> Value:
    factors = (b.reinterpret(words, types.integer(dot.a.bits)) for words in (first, second))
    result = types.vector(types.integer(dot.c.bits), dot.lanes)
    return b.intrinsic(dot.intrinsic, [*start, *factors], result)


def packed_integers(
    value: SSAValue, words_of: Callable[[SSAValue], SSAValue | None]
) -> PackedFactor | None:
    """If `value` widens integers whose words `words_of` finds."""
    if not isinstance(extension := value.owner, ExtSIOp | ExtUIOp):
        return None
    fields, is_signed = extension.input, isinstance(extension, ExtSIOp)
    bits, promise = (
        types.bits_of(fields.type),
        Overflow.NO_SIGNED_WRAP if is_signed else Overflow.NO_UNSIGNED_WRAP,
    )
    if isinstance(cut := fields.owner, TruncIOp) and promise in cut.overflow_flags.data:
        fields = cut.input
    words = words_of(fields)
    if words is None or {types.element_of(words.type), types.element_of(value.type)} != {i32}:
        return None
    return PackedFactor(words, Integers(bits, is_signed, types.bits_of(fields.type)))
