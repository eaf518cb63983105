"""Widening narrow elements to bf16 two at a time, for GPUs that cannot convert them."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import bf16, i8, i16, i32
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.vector import BitCastOp, ShuffleOp
from tilewright.ir import types
from tilewright.ir.registry import op_class
from tilewright.transforms.arith.float_layouts import LAYOUTS, FloatLayout
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite

_BF16 = LAYOUTS[bf16]
_BOTH = 0x10001  # times a 16-bit number: that number in each half of a word
_SIGN, _EXPONENT = 0x8000, 0x7F80


class WidenInPairs(Rewrite[Operation, Attribute]):
    """Put two codes in the halves of a word, and turn both into bf16 with the same few ops.

        %e = vector.bitcast %word to 8xf4E2M1FN         %c = %word & 0x000F000F
        %p = vector.shuffle %e [0, 4]             ->    %b = %c * 0x1040 & 0x81C081C0
        arith.extf %p to 2xbf16                         bitcast(%b) * 2^126

    A float's exponent and mantissa go where bf16 has them. That gives its value but for the bias,
    subnormals included, and one multiplication fixes that. Every result is exact.
    """

    roots = (op_class("arith.extf"), op_class("arith.sitofp"))

    def match(self, op: Operation) -> Attribute | Declined:
        source = op.operands[0].type
        element, shape = types.element_of(source), types.shape_of(source)
        is_narrow = element == i8 or (element in LAYOUTS and types.bits_of(source) <= 8)
        if not is_narrow or types.element_of(op.results[0].type) != bf16:
            return UNRELATED
        if len(shape) != 1 or shape[0] % 2 or types.is_scalable(source):
            return Declined("the elements are not a row of pairs")
        return element

    def rewrite(self, op: Operation, match: Attribute, b: Builder) -> Sequence[Value]:
        if match == i8:
            return [_integers(b, _paired(b, op.operands[0])[0])]
        if not (layout := LAYOUTS[match]).has_sign:
            return [_scales(b, _paired(b, op.operands[0])[0])]
        return [_floats(b, op.operands[0], layout)]


def _paired(b: Builder, value: SSAValue[Any], slack: int = 0) -> tuple[Value, list[int]]:
    """Words that hold a code in each half and nothing else, and the bit at which those start.

    That is at most `slack`: leaving a code where it is saves a shift.
    """
    bits, source = types.bits_of(value.type), value
    positions = list(range(types.element_count(value.type)))
    if isinstance(op := value.owner, ShuffleOp) and op.v1 is op.v2:
        source, positions = op.v1, list(op.mask.get_values())
    cast = source.owner
    is_packed = isinstance(cast, BitCastOp) and types.element_of(cast.source.type) == i32
    if not is_packed or not all(0 <= p < types.element_count(source.type) for p in positions):
        codes = b.wrap(value).cast("bitcast", types.integer(bits))
        return b.reinterpret(codes.cast("extui", i16), i32), [0] * (len(positions) // 2)

    assert isinstance(cast, BitCastOp)
    words = [
        b.extract(b.wrap(cast.source), i) for i in range(types.element_count(cast.source.type))
    ]
    mask = (1 << bits) - 1

    def field(position: int) -> Value:
        word, shift = divmod(position * bits, 32)
        low = words[word] >> shift
        return (low if shift + bits <= 32 else low | words[word + 1] << 32 - shift) & mask

    def pair(first: int, second: int) -> tuple[Value, int]:
        word, shift = divmod(first * bits, 32)
        if (second - first) * bits == 16 and shift + bits <= 16:
            start = shift % 8 if shift % 8 <= slack else 0
            return words[word] >> shift - start & mask * _BOTH << start, start
        return field(first) | field(second) << 16, 0

    pairs = list(map(pair, positions[::2], positions[1::2]))
    return b.from_elements([codes for codes, _ in pairs]), [start for _, start in pairs]


def _floats(b: Builder, value: SSAValue[Any], layout: FloatLayout) -> Value:
    up, to_sign = _BF16.mantissa_bits - layout.mantissa_bits, 16 - layout.bits
    magnitude = layout.magnitude_mask
    if up + layout.bits <= to_sign:  # one multiplication makes both shifted copies
        codes, starts = _paired(b, value, slack=up)
        factors = b.constant([(1 << up) + (1 << to_sign) >> s for s in starts], codes.type)
        wide = codes * factors & (magnitude << up | _SIGN) * _BOTH
    else:
        codes, _ = _paired(b, value)
        wide = codes << up & (magnitude << up) * _BOTH | codes << to_sign & _SIGN * _BOTH
    if layout.has_nan:  # the codes past the largest number carry into the sign's place
        spare = magnitude - layout.largest_finite_code
        carries = (codes & magnitude * _BOTH) + spare * _BOTH & (magnitude + 1) * _BOTH
        wide |= carries * (_EXPONENT // (magnitude + 1))
    return b.reinterpret(wide, bf16) * 2.0 ** (_BF16.bias - layout.bias)


def _scales(b: Builder, codes: Value) -> Value:
    """E8M0 is bf16's exponent. The mantissa's top bit makes 0 into 2^-127, and 255 into NaN."""
    is_inner = ((codes + _BOTH) & 0xFE * _BOTH) + 0xFE * _BOTH  # carries unless it is one of those
    top_bits = (is_inner >> 2 ^ 0x40 * _BOTH) & 0x40 * _BOTH
    return b.reinterpret(codes << _BF16.mantissa_bits | top_bits, bf16)


def _integers(b: Builder, codes: Value) -> Value:
    """128 plus the low seven bits, less 128, or less 256 if the sign is set."""
    low, sign = (
        b.reinterpret(codes & mask * _BOTH | 0x4300 * _BOTH, bf16) for mask in (0x7F, 0x80)
    )
    return low - sign
