"""Rounding to narrower floats with integer arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import bf16, f16, f32, f64, i16, i32
from xdsl.ir import Attribute

from tilewright.builder import Builder, Value
from tilewright.dialects.arith import ROUNDING_MODES, TruncFOp
from tilewright.ir import types
from tilewright.transforms.arith.float_layouts import LAYOUTS
from tilewright.transforms.rewrite import Declined, Rewrite


@dataclass(frozen=True)
class ExpandFloatTruncation(Rewrite[TruncFOp, str]):
    """Round the significand as an integer, so that a carry moves into the exponent.

    arith.truncf %x : f32 to bf16   ->   arith.trunci ((bits + 0x7FFF + odd) >> 16), in general form
    """

    roots = (TruncFOp,)
    converts_f16: bool

    def match(self, op: TruncFOp) -> str | Declined:
        source, target = types.element_of(op.input.type), types.element_of(op.result.type)
        mode = ROUNDING_MODES[0 if op.roundingmode is None else op.roundingmode.value.data]
        if source not in (f32, f64) or target not in LAYOUTS:
            return Declined("this is not a truncation of f32 or f64 to a known type")
        native = [(f64, f32), *[(f32, f16)] * self.converts_f16]
        if mode == "to_nearest_even" and (source, target) in native:
            return Declined("the CPU has an instruction for it")
        return mode

    def rewrite(self, op: TruncFOp, match: str, b: Builder) -> Sequence[Value]:
        target, value = types.element_of(op.result.type), b.wrap(op.input)
        if (value.element, target, match) == (f32, bf16, "to_nearest_even"):
            return [_nearest_bf16(b, value)]
        if LAYOUTS[target].bias > LAYOUTS[value.element].bias:  # E8M0 reaches below f32's normals
            value = value.to_float(f64)
        return [_rounded(b, value, target, match)]


def _nearest_bf16(b: Builder, value: Value) -> Value:
    """bf16 has the exponents of f32, so subnormal results and overflow need no steps."""
    bits = value.cast("bitcast", i32)
    nan, rounded = bits & 0x80000000 | 0x7FC00000, bits + 0x7FFF + (bits >> 16 & 1)
    code = b.select(b.compare("uno", value, value), nan, rounded) >> 16
    return code.cast("trunci", i16).cast("bitcast", bf16)


def _rounded(b: Builder, value: Value, target: Attribute, mode: str) -> Value:
    wide, narrow = LAYOUTS[value.element], LAYOUTS[target]
    bits = value.cast("bitcast", types.integer(wide.bits))
    magnitude, is_negative = bits & wide.magnitude_mask, bits < 0
    exponent = b.max(magnitude >> wide.mantissa_bits, 1)
    significand = magnitude - (exponent - 1 << wide.mantissa_bits)
    above = exponent - (wide.bias - narrow.bias + 1)  # binades above the smallest normal value
    dropped = b.max(above, 0) - above + (wide.mantissa_bits - narrow.mantissa_bits)
    dropped = b.min(dropped, wide.mantissa_bits + 2)
    almost_one = (b.operand(1, bits.type) << dropped) - 1
    limit = b.operand(narrow.overflow_code, bits.type)
    if mode.startswith("to_nearest"):
        increment = (almost_one >> 1) + (1 if mode.endswith("away") else significand >> dropped & 1)
    else:
        grows = {"downward": is_negative, "upward": bits >= 0}.get(mode)
        grows = b.operand(0, is_negative.type) if grows is None else grows
        increment = b.select(grows, almost_one, 0)
        limit = b.select(
            grows | (magnitude >= wide.overflow_code), limit, narrow.largest_finite_code
        )
    code = (b.max(above, 0) << narrow.mantissa_bits) + (significand + increment >> dropped)
    is_nan = magnitude > wide.overflow_code
    if not narrow.has_sign:  # nor zero, so its codes start one lower
        code, is_nan = b.max(code - 1, 0), is_nan | is_negative & (magnitude > 0)
    code = b.select(is_nan, b.operand(narrow.nan_code, bits.type), b.min(code, limit))
    if narrow.has_sign:
        code |= bits >> wide.bits - 1 << narrow.bits - 1
    return code.cast("trunci", types.integer(narrow.bits)).cast("bitcast", target)
