"""Lowering a `vector.contract` of narrow integers to the CPU's dot products."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from xdsl.dialects.builtin import i16, i32
from xdsl.ir import SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.arith.arithmetic import Overflow
from tilewright.dialects.arith.casts import ExtSIOp, ExtUIOp, TruncIOp
from tilewright.dialects.vector import ContractionOp
from tilewright.formats.catalog import DType
from tilewright.ir import types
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

    def fit(self, dtype: DType) -> bool:
        """Whether reading the fields as this type gives the values."""
        limits = np.iinfo(dtype)
        low, high = -self.magnitude * self.is_signed, self.magnitude - self.is_signed
        return self.field_bits == limits.bits and limits.min <= low and high <= limits.max


@dataclass(frozen=True)
class DotProduct:
    """An intrinsic that multiplies the fields of two registers, and sums within each word."""

    intrinsic: str
    lanes: int
    fields: tuple[DType, DType]
    accumulates: bool = False  # onto a first operand
    # It sums only pairs, into 16 bits that saturate. This one then completes each word.
    completed_by: "DotProduct | None" = None

    def takes(self, first: Integers, second: Integers) -> bool:
        fit = first.fit(self.fields[0]) and second.fit(self.fields[1])
        return fit and (self.completed_by is None or _pairs_in_16_bits(first, second) > 0)

    def call(self, b: Builder, first: Value, second: Value, *start: Value) -> Value:
        field = types.integer(8 * self.fields[0].itemsize)
        result = (i32, self.lanes) if self.completed_by is None else (i16, 2 * self.lanes)
        operands = [*start, *(b.reinterpret(words, field) for words in (first, second))]
        return b.intrinsic(self.intrinsic, operands, types.vector(*result))


def _pairs_in_16_bits(first: Integers, second: Integers) -> int:
    return (2**15 - 1) // (2 * first.magnitude * second.magnitude)


def find_dot_product(dots: Iterable[DotProduct], x: Integers, w: Integers) -> DotProduct | None:
    return next((dot for dot in dots if dot.takes(x, w) or dot.takes(w, x)), None)


@dataclass(frozen=True)
class _Factor:
    words: SSAValue  # [words, n]
    integers: Integers


@dataclass(frozen=True)
class ContractToDotProducts(Rewrite[ContractionOp, tuple[DotProduct, _Factor, _Factor]]):
    """Where both factors were unpacked from words along k, multiply the words themselves.

        %x = arith.extui (bytes of %xs' columns)
        %w = arith.extsi (bytes of %ws' columns)        ->   vpdpbusd %acc, %xs[i], %ws[i]
        vector.contract (k,n)(k,n)(n) %x, %w, %acc

    An instruction that saturates is used only as far as the factors' ranges rule that out. A
    `trunci` that promises not to overflow narrows a range.
    """

    roots = (ContractionOp,)
    dots: Sequence[DotProduct]  # best first

    def match(self, op: ContractionOp) -> tuple[DotProduct, _Factor, _Factor] | Declined:
        if (declined := why_not_unrolled(op)) is not None:
            return declined
        if not are_column_dots(op):
            return Declined("these are not dot products of columns")
        x, w = _factor(op.lhs), _factor(op.rhs)
        if x is None or w is None:
            return Declined("a factor is not made of integers that were unpacked from words")
        dots = (dot for dot in self.dots if types.shape_of(op.acc.type)[0] % dot.lanes == 0)
        if (dot := find_dot_product(dots, x.integers, w.integers)) is None:
            return Declined("the CPU has no exact dot product for these integers and this width")
        return dot, x, w

    def rewrite(
        self, op: ContractionOp, match: tuple[DotProduct, _Factor, _Factor], b: Builder
    ) -> Sequence[Value]:
        dot, x, w = match
        xs, ws, acc = map(b.wrap, (x.words, w.words, op.acc))
        order = 1 if dot.takes(x.integers, w.integers) else -1
        chain = _pairs_in_16_bits(x.integers, w.integers)
        rows = [[b.extract(words, i) for words in (xs, ws)[::order]] for i in range(xs.shape[0])]

        def register(start: int) -> Value:
            factors = [[b.slice(words, start, dot.lanes) for words in pair] for pair in rows]
            return _summed(b, dot, factors, b.slice(acc, start, dot.lanes), chain)

        return [b.concatenate([register(n) for n in range(0, acc.shape[0], dot.lanes)])]


def _summed(
    b: Builder, dot: DotProduct, factors: Sequence[Sequence[Value]], total: Value, chain: int
) -> Value:
    if dot.accumulates:
        sums = [total, b.constant(0, total.type)]  # one alone would wait on its own latency
        for i, pair in enumerate(factors):
            sums[i % 2] = dot.call(b, *pair, sums[i % 2])
        return sums[0] + sums[1] if len(factors) > 1 else sums[0]
    terms = [dot.call(b, *pair) for pair in factors]
    if dot.completed_by is not None:
        ones = b.constant(1, terms[0].type)
        chains = (reduce(add, terms[i : i + chain]) for i in range(0, len(terms), chain))
        terms = [dot.completed_by.call(b, pairs, ones) for pairs in chains]
    return reduce(add, terms, total)


def _factor(value: SSAValue) -> _Factor | None:
    if not isinstance(extension := value.owner, ExtSIOp | ExtUIOp):
        return None
    fields, is_signed = extension.input, isinstance(extension, ExtSIOp)
    bits, promise = (
        types.bits_of(fields.type),
        Overflow.NO_SIGNED_WRAP if is_signed else Overflow.NO_UNSIGNED_WRAP,
    )
    if isinstance(cut := fields.owner, TruncIOp) and promise in cut.overflow_flags.data:
        fields = cut.input
    words = words_of_columns(fields)
    if words is None or {types.element_of(words.type), types.element_of(value.type)} != {i32}:
        return None
    return _Factor(words, Integers(bits, is_signed, types.bits_of(fields.type)))
