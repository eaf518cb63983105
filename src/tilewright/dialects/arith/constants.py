"""`arith.constant`, and finding out whether a value is a constant."""

from typing import Any, Self

from xdsl.dialects.builtin import (
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    FloatAttr,
    IntegerAttr,
    IntegerType,
)
from xdsl.ir import Attribute, OpResult, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, prop_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import ConstantLike, Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import is_signless
from tilewright.ir.constants import bits_in
from tilewright.ir.types import is_scalable, shape_of

_Value = IntegerAttr | FloatAttr | DenseIntOrFPElementsAttr | DenseResourceAttr
_NOT_A_VALUE = "the value must be an integer, a float or dense elements"


@irdl_op_definition
class ConstantOp(IRDLOperation):
    name = "arith.constant"
    value = prop_def(Attribute)
    result = result_def()
    traits = traits_def(Pure(), ConstantLike())

    def verify_(self) -> None:
        value, type = self.value, self.result.type
        if not isinstance(value, _Value):
            raise VerifyException(_NOT_A_VALUE)
        if value.type != type:
            raise VerifyException(f"the value has type {value.type}, but the result {type}")
        if isinstance(type, IntegerType) and not is_signless(type):
            raise VerifyException("an integer constant must be signless")
        if is_scalable(type) and not is_splat(value):
            raise VerifyException("the elements of a scalable constant must all be the same")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        start = parser.pos
        value = parser.parse_attribute()
        if not isinstance(value, _Value):
            parser.raise_error(_NOT_A_VALUE, start)
        return cls.create(
            result_types=[value.type], properties={"value": value}, attributes=attributes
        )

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes)
        printer.print_string(" ")
        printer.print_attribute(self.value)


def constant_value(value: SSAValue[Any]) -> Attribute | None:
    """The attribute of the `arith.constant`, `index.constant` or `ub.poison` that gives a value."""
    if isinstance(value, OpResult) and value.op.has_trait(
        ConstantLike, value_if_unregistered=False
    ):
        return value.op.properties.get("value")
    return None


def constant_int(value: SSAValue[Any]) -> int | None:
    """A scalar integer or index constant, read as signed: `true` is -1."""
    attribute = constant_value(value)
    return attribute.value.data if isinstance(attribute, IntegerAttr) else None


def splat_value(value: SSAValue[Any]) -> Any:
    """The one number that fills a constant vector, or None."""
    attribute = constant_value(value)
    if not (isinstance(attribute, DenseIntOrFPElementsAttr) and is_splat(attribute)):
        return None
    return next(iter(attribute.iter_values()))


def splat_bits(value: SSAValue) -> int | None:
    """Of a constant whose elements are all the same."""
    if not isinstance(op := value.owner, ConstantOp):
        return None
    constant: Any = op.properties["value"]
    is_dense = isinstance(constant, DenseIntOrFPElementsAttr)
    bits = set(bits_in(constant)) if is_dense or not shape_of(value.type) else set()
    return bits.pop() if len(bits) == 1 else None


def is_splat(attribute: Attribute | None) -> bool:
    """Whether these are dense elements with the same bits. xDSL's test takes -0.0 for 0.0."""
    if not isinstance(attribute, DenseIntOrFPElementsAttr) or not (count := len(attribute)):
        return False
    data = attribute.data.data
    return data == data[: len(data) // count] * count
