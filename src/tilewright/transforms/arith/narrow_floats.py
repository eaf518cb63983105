"""Arithmetic on floats narrower than f32, which CPUs lack. Each result is rounded only once."""

from collections.abc import Sequence
from math import inf

from xdsl.dialects.builtin import f32, f64, i64
from xdsl.ir import Operation

from tilewright.builder import Builder, Value
from tilewright.dialects.arith import ExtFOp, TruncFOp
from tilewright.dialects.vector import FMAOp, PrintOp
from tilewright.ir import types
from tilewright.ir.registry import dialect
from tilewright.transforms.arith.float_layouts import LAYOUTS, is_narrow
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite

_ON_BITS = {"arith.bitcast", "arith.constant", "arith.select"}
_ON_SIGNS = {"arith.negf", "math.absf", "math.copysign"}


class ComputeWider(Rewrite[Operation, None]):
    """arith.addf %a, %b : bf16   ->   arith.truncf (arith.addf (extf %a), (extf %b) : f32)

    f32 has over twice the digits of each narrow type, so that for +, -, *, / and sqrt the second
    rounding gives what a single one would.
    """

    roots = (*dialect("arith").operations, *dialect("math").operations, FMAOp, PrintOp)

    def match(self, op: Operation) -> Declined | None:
        if op.name in _ON_BITS or not any(map(is_narrow, (*op.operand_types, *op.result_types))):
            return UNRELATED
        source, target = (*op.operand_types, f32)[0], (*op.result_types, f32)[0]
        if isinstance(op, ExtFOp) and types.element_of(target) == f32:
            return UNRELATED
        return UNRELATED if isinstance(op, TruncFOp) and not is_narrow(source) else None

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        operands = list(map(b.wrap, op.operands))
        target = types.element_of(op.results[0].type) if op.results else f32
        if op.name in _ON_SIGNS and LAYOUTS[target].has_sign:
            return [_with_sign(op.name, *operands)]
        if op.name in ("arith.sitofp", "arith.uitofp"):
            return [_from_integer(b, op.name, operands[0]).to_float(target)]
        if op.name in ("math.fma", FMAOp.name):
            return [_multiply_add(b, *(each.to_float(f64) for each in operands)).to_float(target)]
        wide = [each.to_float(f32) if is_narrow(each.type) else each for each in operands]
        if op.name == "math.isnormal":
            size = b.value("math.absf", wide, wide[0].type)
            smallest = 2.0 ** (1 - LAYOUTS[operands[0].element].bias)
            return [b.compare("oge", size, smallest) & b.compare("olt", size, inf)]
        if isinstance(op, ExtFOp):
            return [wide[0].to_float(target)]
        if isinstance(op, TruncFOp):
            return [b.value(op.name, wide, op.result.type, **op.properties)]
        results = [types.with_element(t, f32) if is_narrow(t) else t for t in op.result_types]
        computed = map(b.wrap, b.op(op.name, wide, results, op.properties).results)
        return [each.to_float(target) if is_narrow(target) else each for each in computed]


def _bits(value: Value) -> Value:
    return value.cast("bitcast", types.integer(types.bits_of(value.type)))


def _with_sign(name: str, value: Value, other: Value | None = None) -> Value:
    magnitude = LAYOUTS[value.element].magnitude_mask
    code = _bits(value) ^ ~magnitude if name == "arith.negf" else _bits(value) & magnitude
    return (code if other is None else code | _bits(other) & ~magnitude).cast(
        "bitcast", value.element
    )


def _from_integer(b: Builder, name: str, value: Value) -> Value:
    """The integer as an f64, rounded to odd so that a second rounding is harmless."""
    if types.bits_of(value.type) > 53:
        value = value.cast("extsi" if name == "arith.sitofp" else "extui", i64)
        size = b.value("math.absi", [value], value.type) if name == "arith.sitofp" else value
        is_small = b.compare("ult", size, 2**53)
        value = b.select(is_small, value, (value | (value & 0x7FF) + 0x7FF) & ~0x7FF)
    return value.cast(name.removeprefix("arith."), f64)


def _multiply_add(b: Builder, first: Value, second: Value, addend: Value) -> Value:
    """In f64 the product is exact. The sum is rounded to odd, so a second rounding is harmless."""
    product = first * second
    total = product + addend
    shared = total - product
    lost = (product - (total - shared)) + (addend - shared)
    bits = _bits(total)
    toward_zero = bits - ((bits ^ _bits(lost)) >> 63)
    return b.select(b.compare("one", lost, 0.0), toward_zero | 1, bits).cast("bitcast", f64)
