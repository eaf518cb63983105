"""LLVM has no floats of 8 bits or fewer and no signed types, so intrinsics take their bits."""

from xdsl.dialects.builtin import IntegerAttr, i32
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.ir import types


class IntegerViews:
    """Casts small numbers to integers of their width: once each, next to their definition."""

    def __init__(self) -> None:
        self._views: dict[SSAValue, Value] = {}

    def of(self, numbers: SSAValue, b: Builder) -> Value:
        """What LLVM has a type for stays as it is."""
        bits = types.bits_of(numbers.type)
        type = types.with_element(numbers.type, types.integer(bits))
        if bits > 8 or type == numbers.type:
            return b.wrap(numbers)
        if numbers not in self._views:
            with b.at(_after_definition(numbers)):
                cast = b.value("builtin.unrealized_conversion_cast", [b.wrap(numbers)], type)
            self._views[numbers] = cast
        return self._views[numbers]


def _after_definition(value: SSAValue) -> InsertPoint:
    owner = value.owner
    return InsertPoint.at_start(owner) if isinstance(owner, Block) else InsertPoint.after(owner)


def in_registers(value: Value, b: Builder, *, widest_scalar: int = 32) -> Value:
    """Numbers of 8 bits or fewer as one integer, or as a vector of 32-bit words."""
    if types.bits_of(value.type) > 8:
        return value
    bits = types.element_count(value.type) * types.bits_of(value.type)
    type: Attribute = (
        types.integer(bits) if bits <= widest_scalar else types.vector(i32, bits // 32)
    )
    if type != value.type:
        value = b.value("llvm.bitcast", [value], type)
    return b.value("llvm.zext", [value], i32) if bits < 32 else value


def bfloats_as_integers(value: Value, b: Builder) -> Value:
    """For the intrinsics that are older than LLVM's bfloat."""
    if value.element.name != "bf16":
        return value
    return b.value("llvm.bitcast", [value], types.with_element(value.type, types.integer(16)))


def field(number: int, b: Builder) -> Value:
    """An operand that ends up in the instruction's encoding."""
    return b.value("llvm.mlir.constant", [], i32, value=IntegerAttr(number, i32))
