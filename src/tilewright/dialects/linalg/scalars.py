"""Writing the body of a named op, whose scalar ops depend on the types of its elements."""

from collections.abc import Sequence

from xdsl.dialects.builtin import AnyFloat, FloatAttr, IntegerAttr, IntegerType, i1, i64
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.linalg.attributes import Function
from tilewright.ir.registry import op_class
from tilewright.ir.types import INDEX, bits_of

# For floats, integers and i1.
_BINARY = {
    "add": ("arith.addf", "arith.addi", "arith.ori"),
    "sub": ("arith.subf", "arith.subi", None),
    "mul": ("arith.mulf", "arith.muli", "arith.andi"),
    "div": ("arith.divf", "arith.divsi", None),
    "div_unsigned": (None, "arith.divui", None),
    "max_signed": ("arith.maximumf", "arith.maxsi", "arith.maxsi"),
    "min_signed": ("arith.minimumf", "arith.minsi", "arith.minsi"),
    "max_unsigned": (None, "arith.maxui", "arith.maxui"),
    "min_unsigned": (None, "arith.minui", "arith.minui"),
    "powf": ("math.powf", None, None),
}
_UNARY_NAMES = {"abs": "math.absf", "negf": "arith.negf"}  # the others have math's


def arity(function: Function) -> int:
    return 3 if function == "select" else 2 if function in _BINARY else 1


class Scalars:
    def __init__(self, types: Sequence[Attribute], *, unsigned: bool = False) -> None:
        self.block = Block(arg_types=types)
        self._unsigned = unsigned

    def emit(
        self, name: str, type: Attribute, *operands: SSAValue, **properties: Attribute
    ) -> SSAValue:
        op = op_class(name).create(operands=operands, result_types=[type], properties=properties)
        self.block.add_op(op)
        return op.results[0]

    def constant(self, value: Attribute) -> SSAValue:
        assert isinstance(value, IntegerAttr | FloatAttr)
        return self.emit("arith.constant", value.type, value=value)

    def index(self, loop: int) -> SSAValue:
        return self.emit("linalg.index", INDEX, dim=IntegerAttr(loop, i64))

    def cast(self, value: SSAValue, type: Attribute) -> SSAValue:
        if value.type == type:
            return value
        sign, growth = "u" if self._unsigned else "s", bits_of(type) - bits_of(value.type)
        names = {
            ("float", "float"): growth and ("extf" if growth > 0 else "truncf"),
            ("integer", "integer"): growth and (f"ext{sign}i" if growth > 0 else "trunci"),
            ("float", "integer"): f"fpto{sign}i",
            ("integer", "float"): f"{sign}itofp",
            ("index", "integer"): "index_cast",
        }
        if not (name := names.get((_family(value.type), _family(type)))):
            raise VerifyException(f"cannot cast {value.type} to {type}")
        return self.emit(f"arith.{name}", type, value)

    def apply(self, function: str, *operands: SSAValue) -> SSAValue:
        """`function` is a `Function`."""
        x, type = operands[0], operands[-1].type
        if function == "select":
            return self.emit("arith.select", type, *operands)
        if x.type != type:
            raise VerifyException(f"needs elements of one type, not {x.type} and {type}")
        if function in _BINARY:
            on_floats, on_integers, on_bits = _BINARY[function]
            names = {"float": on_floats, "integer": on_bits if type == i1 else on_integers}
            if name := names.get(_family(type)):
                return self.emit(name, type, *operands)
        elif isinstance(type, AnyFloat):
            if function == "reciprocal":
                return self.apply("div", self.constant(FloatAttr(1.0, type)), x)
            if function == "square":
                return self.apply("mul", x, x)
            return self.emit(_UNARY_NAMES.get(function, f"math.{function}"), type, x)
        raise VerifyException(f"has no {function} for elements of type {type}")


def _family(type: Attribute) -> str:
    if isinstance(type, AnyFloat):
        return "float"
    return "integer" if isinstance(type, IntegerType) else str(type)
