"""Rounding float32 x inside a kernel, to the very values that `round_activations` gives."""

from math import frexp

from xdsl.dialects.builtin import f32, i8, i32

from tilewright.builder import Builder, Value
from tilewright.formats.catalog import MX_FORMATS
from tilewright.formats.dtypes import E8M0, F32, float_info
from tilewright.formats.panels import run_length
from tilewright.formats.record import Format
from tilewright.ir import types
from tilewright.kernels.cpu.operands import Operands
from tilewright.kernels.cpu.reductions import reduced

_MANTISSA_BITS, _BIAS, _NAN_EXPONENT = 23, 127, 255
_EXPONENT_MASK = _NAN_EXPONENT << _MANTISSA_BITS
# Adding this to a float32 rounds it to the nearest even integer, and leaves that in the low bits.
ROUNDER = 1.5 * 2**_MANTISSA_BITS


class RowQuantizer:
    """For one row of x. Making it finds the row's scale, if the format has one."""

    def __init__(self, o: Operands, row: Value) -> None:
        b, self.format = o.b, o.spec.activations
        self.b, self.block, self._row_scale = b, run_length(self.format), None
        if self.format.row_factor:

            def step(k: Value, largest: Value) -> list[Value]:
                values = b.extract(b.read(o.x, [row, k], 1, self.block), 0)
                return [b.max(largest, _magnitude_bits(values))]

            (largest,) = b.fold("k", (0, o.k, self.block), [b.zeros(i32, self.block)], step)
            self._row_scale = _float32_scale(b, reduced(b, b.max, largest), self.format)

    def steps_and_scale(self, block: Value) -> tuple[Value, Value]:
        """The elements as i32 multiples of `finest_step`. The scale is NaN beside NaN or inf."""
        b, format, scale = self.b, self.format, self._row_scale
        top = b.constant(format.largest_element, block.type)
        if scale is None:
            largest = reduced(b, b.max, _magnitude_bits(block))
            if has_power_of_two_scales(format):
                scale = _power_of_two_scale(b, largest, format)
            else:
                scale = _bf16_scale(b, largest, format)
                is_too_large = b.compare("oeq", scale * format.largest_element, float("inf"))
                top = b.select(is_too_large, top - 1.0, top)
        unscaled = b.binary("arith.divf", block, b.broadcast(scale, *block.shape))
        return _in_steps(b, unscaled, top, format), scale

    def values(self, block: Value) -> Value:
        """As float32."""
        steps, scale = self.steps_and_scale(block)
        scales = self.b.broadcast(scale, *block.shape)
        return steps.cast("sitofp", f32) * finest_step(self.format) * scales


def has_power_of_two_scales(format: Format) -> bool:
    return format.name in MX_FORMATS


def finest_step(format: Format) -> float:
    """Every element is a whole multiple of this."""
    return (
        1 if format.has_integer_elements else float(float_info(format.element).smallest_subnormal)
    )


def most_steps(format: Format) -> int:
    return int(format.largest_element / finest_step(format))


def _magnitude_bits(values: Value) -> Value:
    return values.cast("bitcast", i32) & 0x7FFFFFFF


def _power_of_two_scale(b: Builder, largest: Value, format: Format) -> Value:
    """Times the format's unit."""
    exponent = largest >> _MANTISSA_BITS
    code = b.max(exponent - (frexp(format.largest_element * format.unit)[1] - 1), 0)
    code = b.select(exponent.equals(_NAN_EXPONENT), exponent, code)
    # Any scale will do for zeros, and the smallest is subnormal, which is slow.
    code = b.select(largest > 0, code, _BIAS)
    scale = code.cast("trunci", i8).cast("bitcast", types.from_dtype(E8M0)).cast("extf", f32)
    return scale if format.unit == 1 else scale * format.unit


def _bf16_scale(b: Builder, largest: Value, format: Format) -> Value:
    bits = _quotient(b, largest, format).cast("bitcast", i32)
    return _unless_special(b, largest, (b.max(bits, 1) + 0xFFFF) & 0xFFFF0000)


def _float32_scale(b: Builder, largest: Value, format: Format) -> Value:
    """As `outer_scales` has it."""
    scale = _quotient(b, largest, format)
    is_subnormal = b.compare("olt", scale, float(float_info(F32).tiny))
    is_too_large = b.compare("oeq", scale * format.largest_element, float("inf"))
    bits = scale.cast("bitcast", i32) + is_subnormal.cast("extui", i32)
    return _unless_special(b, largest, bits - is_too_large.cast("extui", i32))


def _quotient(b: Builder, largest: Value, format: Format) -> Value:
    return b.binary("arith.divf", largest.cast("bitcast", f32), format.largest_element)


def _unless_special(b: Builder, largest: Value, bits: Value) -> Value:
    scale = b.select(largest > 0, bits.cast("bitcast", f32), 1.0)
    return b.select(largest < _EXPONENT_MASK, scale, float("nan"))


def _in_steps(b: Builder, values: Value, top: Value, format: Format) -> Value:
    """Saturated and rounded to the nearest even element."""
    bottom = top * -1.0
    values = b.select(b.compare("olt", values, top), values, top)
    values = b.select(b.compare("ogt", values, bottom), values, bottom)
    if not format.has_integer_elements:
        info = float_info(format.element)
        lowest = b.constant(float(info.smallest_normal), values.type).cast("bitcast", i32)
        binade = b.max(values.cast("bitcast", i32) & _EXPONENT_MASK, lowest).cast("bitcast", f32)
        rounder = binade * (ROUNDER * format.precision)
        values = (values + rounder - rounder) * (1 / finest_step(format))
    rounder = b.constant(ROUNDER, values.type)
    return (values + rounder).cast("bitcast", i32) - rounder.cast("bitcast", i32)
