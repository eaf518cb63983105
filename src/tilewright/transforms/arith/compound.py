"""Arithmetic that takes LLVM several instructions, in terms of the ops that take one."""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import Float8E8M0FNUType, IntegerAttr, f32, f64, i64
from xdsl.ir import Operation

from tilewright.builder import Builder, Value
from tilewright.dialects.arith import ROUNDING_MODES
from tilewright.ir import types
from tilewright.ir.registry import op_class
from tilewright.transforms.rewrite import Rewrite

_POWER_OF_TWO = Float8E8M0FNUType()
_TOWARD_ZERO = IntegerAttr(ROUNDING_MODES.index("toward_zero"), 32)
_INDEX_OPS = {
    **{name: f"{name}i" for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{n + s: f"{n}{s}i" for n in ("div", "ceildiv", "rem", "shr", "min", "max") for s in "su"},
    "floordivs": "floordivsi",
}


class IndexToArith(Rewrite[Operation, None]):
    """index.maxs %a, %b   ->   arith.maxsi %a, %b : index"""

    roots = tuple(op_class(f"index.{name}") for name in _INDEX_OPS)

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        name = _INDEX_OPS[op.name.removeprefix("index.")]
        return [b.binary(f"arith.{name}", *map(b.wrap, op.operands))]


def _rounded_quotient(b: Builder, op: Operation, x: Value, y: Value) -> list[Value]:
    sign = op.name[-2]
    quotient, remainder = (b.binary(f"arith.{name}{sign}i", x, y) for name in ("div", "rem"))
    moves, is_floor = b.compare("ne", remainder, 0), "floor" in op.name
    if sign == "s":
        moves &= b.compare("slt" if is_floor else "sge", x ^ y, 0)
    return [b.select(moves, quotient - 1 if is_floor else quotient + 1, quotient)]


def _add_with_carry(b: Builder, op: Operation, x: Value, y: Value) -> list[Value]:
    total = x + y
    return [total, b.compare("ult", total, x)]


def _whole_product(b: Builder, op: Operation, x: Value, y: Value) -> list[Value]:
    bits, extend = types.bits_of(x.type), "extsi" if "mulsi" in op.name else "extui"
    narrow, wide = types.integer(bits), types.integer(2 * bits)
    first, second = (each.cast("index_cast", narrow).cast(extend, wide) for each in (x, y))
    high = first * second >> b.operand(bits, first.type)
    return [x * y, high.cast("trunci", narrow).cast("index_cast", x.element)]


def _integer_power(b: Builder, op: Operation, base: Value, exponent: Value) -> list[Value]:
    one, bits = b.operand(1, base.type), types.bits_of(base.type)

    def step(_: Value, result: Value, square: Value, rest: Value) -> list[Value]:
        return [b.select((rest & 1).equals(0), result, result * square), square * square, rest >> 1]

    if bits == 1:
        return [base | exponent ^ one]
    power = b.fold("bit", (0, bits, 1), [one, base, exponent], step)[0]
    # The reciprocal of a whole number truncates to 0, unless it is 1 or -1.
    return [b.select((exponent >= 0) | base.equals(1) | base.equals(-1), power, 0)]


def _float_power(b: Builder, op: Operation, base: Value, exponent: Value) -> list[Value]:
    exponent = exponent.cast("index_cast" if exponent.element == types.INDEX else "extsi", i64)
    wide = base.to_float(f64)
    power = b.binary(
        "math.powf", b.value("math.absf", [wide], wide.type), exponent.cast("sitofp", f64)
    )
    # f64 would lose the parity of a large exponent.
    signed = b.select((exponent & 1).equals(0), power, b.binary("math.copysign", power, wide))
    return [signed.to_float(base.element)]


def _scale(b: Builder, op: Operation, value: Value, scale: Value) -> list[Value]:
    """The steps, and so the roundings, are those that the op's documentation gives."""
    result = op.results[0].type
    working = types.element_of(result) if op.name == "arith.scaling_extf" else value.element
    scale = b.broadcast_to(scale, types.with_element(value.type, scale.element))
    if scale.element != _POWER_OF_TWO:  # only its exponent counts
        wide = scale.to_float(f64)
        size = b.value("math.absf", [wide], wide.type)
        type = types.with_element(wide.type, _POWER_OF_TWO)
        scale = b.value("arith.truncf", [size], type, roundingmode=_TOWARD_ZERO)
    scale = scale.to_float(f32).to_float(working)
    if op.name == "arith.scaling_extf":
        return [value.to_float(working) * scale]
    return [
        b.value("arith.truncf", [b.binary("arith.divf", value, scale)], result, **op.properties)
    ]


def _reciprocal_root(b: Builder, op: Operation, x: Value) -> list[Value]:
    wide = x.to_float(f64)
    root = b.value("math.sqrt", [wide], wide.type)
    return [b.binary("arith.divf", b.operand(1.0, wide.type), root).to_float(x.element)]


_EXPANSIONS: dict[str, Callable[..., list[Value]]] = {
    **dict.fromkeys(("arith.ceildivsi", "arith.ceildivui", "arith.floordivsi"), _rounded_quotient),
    **dict.fromkeys(("arith.mulsi_extended", "arith.mului_extended"), _whole_product),
    **dict.fromkeys(("arith.scaling_extf", "arith.scaling_truncf"), _scale),
    "arith.addui_extended": _add_with_carry,
    "math.clampf": lambda b, op, x, low, high: [
        b.combine("maximumf", b.combine("minimumf", x, high), low)
    ],
    "math.fpowi": _float_power,
    "math.ipowi": _integer_power,
    "math.rsqrt": _reciprocal_root,
    "math.sincos": lambda b, op, x: [b.value(f"math.{f}", [x], x.type) for f in ("sin", "cos")],
}


class ExpandArithmetic(Rewrite[Operation, None]):
    """arith.addui_extended %a, %b   ->   %sum = arith.addi %a, %b;  arith.cmpi ult, %sum, %a"""

    roots = tuple(map(op_class, _EXPANSIONS))

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        return _EXPANSIONS[op.name](b, op, *map(b.wrap, op.operands))
