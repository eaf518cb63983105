"""Block-scaled weights times x that is quantized here, with each block summed exactly in integers.

Every element is a small whole multiple of its type's finest step: for fp4, from -12 to 12 halves.
x86 multiplies unsigned bytes by signed ones, so 12 is added to the weights, and each block's sum
starts at -12 times the sum of x.

It also starts at the bits of an anchor: a float32 whose last place is the step of the products,
x's scale included. Read as a float, less the anchor, the sum is then converted and scaled.
"""

from collections.abc import Sequence
from math import frexp
from operator import add

from xdsl.dialects.builtin import f32, i8, i32

from tilewright.builder import Builder, Value
from tilewright.formats.catalog import E8M0, Format, float_info
from tilewright.ir import types
from tilewright.kernels.cpu.operands import Operands, reduced
from tilewright.kernels.cpu.products import Products, Words
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.kernels.decoding import widen
from tilewright.transforms.cpu.dot_products import Integers

_MANTISSA_BITS, _BIAS, _NAN_EXPONENT = 23, 127, 255
_SIGN = 0x80  # of a byte. Flipping it adds as much
_EXPONENT_MASK = _NAN_EXPONENT << _MANTISSA_BITS
# Adding this to a float32 rounds it to the nearest even integer, and leaves that in the low bits.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS


class BlockProducts(Products):
    extra_words = 2  # where the sum starts, and the anchor

    def __init__(self, operands: Operands, schedule: Schedule) -> None:
        self.x_format, self.w_format = operands.spec.activations, operands.spec.weights
        self.has_nibbles = self.w_format.bits == 4
        self.offset = _most_steps(self.w_format) if self.has_nibbles else _SIGN
        w = Integers((self.offset + _most_steps(self.w_format)).bit_length(), False, 8)
        x = Integers(_most_steps(self.x_format).bit_length() + 1, True, 8)
        super().__init__(operands, schedule, x, w)

    @property
    def depth(self) -> int:
        return self.w_format.block

    def pack(self, row: Value, k: Value, packed: Value, at: Sequence[Value]) -> None:
        b, format = self.b, self.x_format
        within = k % format.block
        values = b.extract(b.read(self.operands.x, [row, k - within], 1, format.block), 0)
        steps, scale = _quantize(b, values, format)
        if self.depth < format.block:  # nvfp4's blocks are halves of x's
            halves = (b.slice(steps, start, self.depth) for start in (0, self.depth))
            steps = b.select(within.equals(0), *halves)
        bytes = steps.cast("trunci", i8)
        if self.has_nibbles:  # a word of weights gives its low nibbles, then its high ones
            order = sorted(range(self.depth), key=lambda i: (i // 8, i % 2))
            bytes = b.shuffle(bytes, bytes, order)
        self.store_bytes(bytes, packed, at)
        # Exact, or else inf or NaN, which `recomputing_overflows` then finds.
        anchor = scale * (_ROUNDER * _finest_step(format) * _finest_step(self.w_format))
        bits = anchor.cast("bitcast", i32)
        b.store(bits - reduced(b, add, steps) * self.offset, packed, [*at, self.words])
        b.store(bits, packed, [*at, self.words + 1])

    def decode(self, stored: Sequence[Value]) -> Sequence[Value]:
        if not self.has_nibbles:
            return [words ^ _SIGN * 0x01010101 for words in stored]
        return [self._low_nibbles(words >> shift) for words in stored for shift in (0, 4)]

    def start(self, x: Words, width: int) -> Value:
        return x(self.words)

    def finish(self, total: Value, sums: Value, x: Words, w_scales: Value | None) -> Value:
        assert w_scales is not None
        # Exact, as a block of x times unscaled weights. The scales' product could underflow.
        block = sums.cast("bitcast", f32) - x(self.words + 1).cast("bitcast", f32)
        return self.b.multiply_add(block, w_scales, total, self.schedule.has_fma)

    def _low_nibbles(self, words: Value) -> Value:
        """In place of each byte, the steps of the element in its low half, plus the offset."""
        b, format = self.b, self.w_format
        codes = b.reinterpret(words, i8).cast("trunci", types.integer(format.bits))
        values = widen(codes.cast("bitcast", types.from_dtype(format.element)), format)
        steps = values * (1 / _finest_step(format)) + self.offset
        return b.reinterpret(steps.cast("fptoui", i8), i32)


def quantized(b: Builder, block: Value, format: Format) -> Value:
    """The float32 values that a block of x has once it is rounded to `format`."""
    steps, scale = _quantize(b, block, format)
    return steps.cast("sitofp", f32) * _finest_step(format) * b.broadcast(scale, *block.shape)


def _quantize(b: Builder, block: Value, format: Format) -> tuple[Value, Value]:
    """Its elements in steps, and its scale."""
    scale = _scale(b, block, format)
    unscaled = b.binary("arith.divf", block, b.broadcast(scale, *block.shape))
    return _in_steps(b, unscaled, format), scale


def _finest_step(format: Format) -> float:
    return (
        1 if format.has_integer_elements else float(float_info(format.element).smallest_subnormal)
    )


def _most_steps(format: Format) -> int:
    return int(format.largest_element / _finest_step(format))


def _scale(b: Builder, block: Value, format: Format) -> Value:
    """As `quantize` chooses it, times the format's unit. NaN for a block with NaN or inf."""
    largest = reduced(b, b.max, block.cast("bitcast", i32) & 0x7FFFFFFF)
    exponent = largest >> _MANTISSA_BITS
    code = b.max(exponent - (frexp(format.largest_element * format.unit)[1] - 1), 0)
    code = b.select(exponent.equals(_NAN_EXPONENT), exponent, code)
    # Any scale will do for zeros, and the smallest is subnormal, which is slow.
    code = b.select(largest > 0, code, _BIAS)
    scale = code.cast("trunci", i8).cast("bitcast", types.from_dtype(E8M0)).cast("extf", f32)
    return scale if format.unit == 1 else scale * format.unit


def _in_steps(b: Builder, values: Value, format: Format) -> Value:
    """Saturated and rounded to the nearest even element, in i32 multiples of the finest step."""
    top = format.largest_element
    values = b.select(b.compare("olt", values, top), values, top)
    values = b.select(b.compare("ogt", values, -top), values, -top)
    if not format.has_integer_elements:
        info = float_info(format.element)
        lowest = b.constant(float(info.smallest_normal), values.type).cast("bitcast", i32)
        binade = b.max(values.cast("bitcast", i32) & _EXPONENT_MASK, lowest).cast("bitcast", f32)
        rounder = binade * (_ROUNDER * format.precision)
        values = (values + rounder - rounder) * (1 / _finest_step(format))
    rounder = b.constant(_ROUNDER, values.type)
    return (values + rounder).cast("bitcast", i32) - rounder.cast("bitcast", i32)
