"""Widening narrow floats to f32 with integer arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import f16, f32, i16, i32
from xdsl.ir import Operation, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.arith import ExtFOp, TruncFOp
from tilewright.dialects.arith.constants import splat_value
from tilewright.formats.dtypes import BF16, E2M3, E3M2, E4M3, E5M2, E8M0, F16, DType
from tilewright.ir import types
from tilewright.transforms.arith.float_layouts import LAYOUTS, is_narrow
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite

_F32_EXPONENT = 0x7F800000
_F32_SIGN = 0x80000000


@dataclass(frozen=True)
class ExpandFloatExtension(Rewrite[ExtFOp, DType]):
    """Move the sign, exponent and mantissa to where f32 has them.

        arith.extf %v : bf16 to f32   ->   arith.bitcast (arith.shli (arith.extui %bits), 16)

    Exact for every code. No float instruction sees a subnormal f32 unless the result is one,
    because some CPUs take a hundred times longer on those.
    """

    roots = (ExtFOp,)
    converts_f16: bool
    has_fma: bool = False

    def match(self, op: ExtFOp) -> DType | Declined:
        if not is_narrow(op.input.type) or types.element_of(op.result.type) != f32:
            return Declined("this is not an extension of a known narrow type to f32")
        source = types.FLOAT_DTYPES[types.element_of(op.input.type)]
        if source == F16 and self.converts_f16:
            return Declined("the CPU has an instruction for it")
        return source

    def rewrite(self, op: ExtFOp, match: DType, b: Builder) -> Sequence[Value]:
        value = b.wrap(op.input)
        code = value.cast("bitcast", types.integer(types.bits_of(value.type)))
        if match == BF16:
            return [(code.cast("extui", i32) << 16).cast("bitcast", f32)]
        if match == E8M0:
            return [_from_e8m0(b, code.cast("extui", i32), self.has_fma and code.shape != ())]
        return [_through_f16(code, match) if self.converts_f16 else _portably(b, code, match)]


def _from_e8m0(b: Builder, code: Value, is_fused: bool) -> Value:
    # Code 0 is 2^-127 and not zero. Adding 0 times the value turns code 255 from inf into NaN.
    value = b.max(code << 23, 1 << 22).cast("bitcast", f32)
    return b.multiply_add(value, b.constant(0, value.type), value, is_fused)


class MoveFieldsToF16(Rewrite[TruncFOp, SSAValue]):
    """Where a narrow float is scaled to f16's bias and then becomes an f16, only its fields move.

    arith.truncf (arith.extf %e4m3 * 2^-8) to f16   ->   arith.bitcast (shifted %bits)
    """

    roots = (TruncFOp,)

    def match(self, op: TruncFOp) -> SSAValue | Declined:
        product = op.input.owner
        if not (isinstance(product, Operation) and product.name == "arith.mulf"):
            return UNRELATED
        extension, factor = product.operands[0].owner, splat_value(product.operands[1])
        if not isinstance(extension, ExtFOp) or types.element_of(op.input.type) != f32:
            return UNRELATED
        source = types.FLOAT_DTYPES.get(types.element_of(extension.input.type))
        if source not in (E4M3, E5M2, E2M3, E3M2) or types.element_of(op.result.type) != f16:
            return Declined("this is not from fp8 or fp6 to f16")
        if factor != 2.0 ** (LAYOUTS[types.from_dtype(source)].bias - 15):
            return Declined("the factor is not the difference of their biases")
        return extension.input

    def rewrite(self, op: TruncFOp, match: SSAValue, b: Builder) -> Sequence[Value]:
        code = b.wrap(match).cast("bitcast", types.integer(types.bits_of(match.type)))
        return [_in_f16_fields(code, types.FLOAT_DTYPES[types.element_of(match.type)])]


def _through_f16(code: Value, dtype: DType) -> Value:
    value, bias = (
        _in_f16_fields(code, dtype).cast("extf", f32),
        LAYOUTS[types.from_dtype(dtype)].bias,
    )
    return value if bias == 15 else value * 2.0 ** (15 - bias)


def _in_f16_fields(code: Value, dtype: DType) -> Value:
    """Every narrower float fits in the fields of an f16, subnormals included, but for its bias."""
    layout = LAYOUTS[types.from_dtype(dtype)]
    shift = 10 - layout.mantissa_bits
    # Extending by sign fills the exponent bits above ours with copies of it, which must go.
    half = code.cast("extsi", i16) << shift
    if dtype == E4M3:
        # Only NaN, which is all ones, carries into that bit, and so keeps it set.
        half ^= (half + (1 << shift)) & 0x4000
    else:
        half &= 0x8000 | layout.magnitude_mask << shift
    return half.cast("bitcast", f16)


def _portably(b: Builder, code: Value, dtype: DType) -> Value:
    layout = LAYOUTS[types.from_dtype(dtype)]
    signed = code.cast("extsi", i32)
    magnitude = signed & layout.magnitude_mask
    normal = (magnitude << 23 - layout.mantissa_bits) + (127 - layout.bias << 23)
    if layout.largest_finite_code < layout.magnitude_mask:
        normal = b.select(magnitude > layout.largest_finite_code, normal | _F32_EXPONENT, normal)
    subnormal = magnitude.cast("sitofp", f32) * 2.0 ** (1 - layout.bias - layout.mantissa_bits)
    bits = b.select(magnitude < 1 << layout.mantissa_bits, subnormal.cast("bitcast", i32), normal)
    return (bits | signed & _F32_SIGN).cast("bitcast", f32)
