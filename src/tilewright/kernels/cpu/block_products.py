"""Scaled weights times x that is quantized here, with each block summed exactly in integers.

Every element is a small whole multiple of its type's finest step: for fp4, from -12 to 12 halves.
x86 multiplies unsigned bytes by signed ones, so an offset of 12 is added to the weights, and each
block's sum starts at -12 times the sum of x. Zero points are taken off the weights with that.

Where x's scales are powers of two, the sum also starts at the bits of an anchor: a float32 whose
last place is the step of the products, x's scale included. Read as a float, less the anchor, the
sum is then converted and scaled.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, or_

from xdsl.dialects.builtin import f32, i8, i32

from tilewright.builder import Value
from tilewright.formats.dtypes import E2M3
from tilewright.formats.panels import STEP, run_length
from tilewright.formats.record import Plane
from tilewright.ir import types
from tilewright.kernels.cpu.activations import (
    ROUNDER,
    RowQuantizer,
    finest_step,
    has_power_of_two_scales,
    most_steps,
)
from tilewright.kernels.cpu.operands import Operands
from tilewright.kernels.cpu.products import Pack, Products, Words
from tilewright.kernels.cpu.reductions import reduced
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.kernels.cpu.weights import PanelReader
from tilewright.kernels.decoding import widen
from tilewright.transforms.cpu.dot_products import Integers

_SIGN = 0x80  # of a byte. Flipping it adds as much
_EACH_BYTE = 0x01010101
# After the fields of a step of x: where the sum starts, the anchor or else the scale, and, for
# weights with a minimum, the negated sum of x.
_START, _SCALE, _SUM = range(3)


class BlockProducts(Products):
    def __init__(self, operands: Operands, schedule: Schedule) -> None:
        self.x_format, format = operands.spec.activations, operands.spec.weights
        assert format.affine is not None
        self.w_format, self.affine = format, format.affine
        self.has_anchor = has_power_of_two_scales(self.x_format)
        self.extra_words = 2 if self.affine.minimum is None else 3
        self.factors = [term for term in (self.affine.scale, self.affine.minimum) if term]
        if self.x_format.row_factor:
            # That scale may be any subnormal, which a step of less than 1 would round.
            self.unit = finest_step(format)

        zero, top = self.affine.zero_point, most_steps(format)
        if format.element.kind != "u":
            self.offset = _SIGN if format.bits == 8 else top
            top += self.offset
        elif isinstance(zero, Plane):
            self.offset = (1 << zero.bits) - 1
            top += self.offset
        else:
            self.offset = int(zero)
        w = Integers(top.bit_length(), False, 8)
        x = Integers(most_steps(self.x_format).bit_length() + 1, True, 8)
        super().__init__(operands, schedule, x, w)

    @property
    def depth(self) -> int:
        return run_length(self.w_format)

    def packer(self, row: Value) -> Pack:
        b, quantizer = self.b, RowQuantizer(self.operands, row)

        def pack(k: Value, packed: Value, at: Sequence[Value]) -> None:
            within = k % quantizer.block
            values = b.extract(b.read(self.operands.x, [row, k - within], 1, quantizer.block), 0)
            steps, scale = quantizer.steps_and_scale(values)
            if self.depth < quantizer.block:  # the weights' blocks are halves of x's
                halves = (b.slice(steps, start, self.depth) for start in (0, self.depth))
                steps = b.select(within.equals(0), *halves)
            bytes = steps.cast("trunci", i8)
            if self.w_format.bits < 8:  # a word of weights gives its even elements, then its odd
                order = sorted(range(self.depth), key=lambda i: (i // 8, i % 2))
                bytes = b.shuffle(bytes, bytes, order)
            self.store_bytes(bytes, packed, at)
            for index, word in enumerate(self._extra_words(reduced(b, add, steps), scale)):
                b.store(word, packed, [*at, self.words + index])

        return pack

    def _extra_words(self, sum: Value, scale: Value) -> list[Value]:
        step = finest_step(self.x_format) * finest_step(self.w_format) / self.unit
        # The anchor is exact, or else inf or NaN, which `recomputing_overflows` then finds.
        bits = (scale * (ROUNDER * step if self.has_anchor else step)).cast("bitcast", i32)
        words = [sum * -self.offset + (bits if self.has_anchor else 0), bits]
        if self.affine.minimum is not None:
            words.append((sum.cast("sitofp", f32) * -step * scale).cast("bitcast", i32))
        return words

    def decode(self, panels: PanelReader, column: Value, k: Value, lanes: range) -> Sequence[Value]:
        format, at = self.w_format, (column, k, self.depth, lanes)
        if format.element == E2M3:
            steps = range(0, self.depth, STEP)
            return [w for j in steps for w in self._as_bytes(panels.elements(column, k + j, lanes))]
        if not format.has_integer_elements:
            return [self._low_nibbles(w >> shift) for w in panels.words(*at) for shift in (0, 4)]
        if format.element.kind == "i":
            return [words ^ _SIGN * _EACH_BYTE for words in panels.words(*at)]
        codes = panels.byte_words(*at) if format.bits < 8 else panels.words(*at)
        if not isinstance(plane := self.affine.zero_point, Plane):
            return codes
        # The offset is all ones, so this takes the zero point off it.
        rest = panels.stored_side(plane, column, k, lanes).cast("extui", i32) ^ self.offset
        return [words + rest * _EACH_BYTE for words in codes]

    def start(self, x: Words, width: int) -> Value:
        return x(self.words + _START)

    def finish(self, total: Value, sums: Value, x: Words, factors: Sequence[Value]) -> Value:
        # x's scale comes first, since the scales' product could underflow.
        scale = x(self.words + _SCALE).cast("bitcast", f32)
        terms = [
            sums.cast("bitcast", f32) - scale
            if self.has_anchor
            else sums.cast("sitofp", f32) * scale
        ]
        if not factors:
            return total + terms[0]
        if self.affine.minimum is not None:
            terms.append(x(self.words + _SUM).cast("bitcast", f32))
        for term, factor in zip(terms, factors, strict=True):
            total = self.b.multiply_add(term, factor, total, self.schedule.has_fma)
        return total

    def _as_bytes(self, values: Value) -> list[Value]:
        """A step of widened elements, as a word of the even ones' steps and a word of the odd."""
        b, rows = self.b, []
        for k in range(STEP):
            row = b.extract(values, k)
            numbers = 1 / finest_step(self.w_format), ROUNDER + self.offset
            per_one, rounder = (b.constant(each, row.type) for each in numbers)
            rounded = b.multiply_add(row, per_one, rounder, self.schedule.has_fma)
            rows.append((rounded.cast("bitcast", i32) & 0xFF) << 8 * (k // 2))
        return [reduce(or_, rows[first::2]) for first in (0, 1)]

    def _low_nibbles(self, words: Value) -> Value:
        """In place of each byte, the steps of the element in its low half, plus the offset."""
        b, format = self.b, self.w_format
        codes = b.reinterpret(words, i8).cast("trunci", types.integer(format.bits))
        values = widen(codes.cast("bitcast", types.from_dtype(format.element)), format)
        steps = values * (1 / finest_step(format)) + self.offset
        return b.reinterpret(steps.cast("fptoui", i8), i32)
