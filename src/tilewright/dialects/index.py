"""The `index` dialect."""

from typing import Self

from xdsl.dialects.builtin import BoolAttr, IndexType, IntegerAttr, IntegerType, i1
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Dialect, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import ConstantLike, Pure
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.common.elementwise import COMMUTATIVE, PURE, Elements, named
from tilewright.ir.types import INDEX

_SCALAR = Elements(
    "an integer or an index", lambda type: isinstance(type, IntegerType | IndexType), ()
)


class Predicate(StrEnum):
    EQ = "eq"
    NE = "ne"
    SLT = "slt"
    SLE = "sle"
    SGT = "sgt"
    SGE = "sge"
    ULT = "ult"
    ULE = "ule"
    UGT = "ugt"
    UGE = "uge"


@irdl_attr_definition
class PredicateAttr(EnumAttribute[Predicate], SpacedOpaqueSyntaxAttribute):
    name = "index.cmp_predicate"


@irdl_op_definition
class _BinaryOp(IRDLOperation):
    name = "index_binary"
    lhs = operand_def(INDEX)
    rhs = operand_def(INDEX)
    result = result_def(INDEX)
    traits = PURE
    assembly_format = "$lhs `,` $rhs attr-dict"


@irdl_op_definition
class _CastOp(IRDLOperation):
    name = "index_cast"
    input = operand_def(_SCALAR)
    result = result_def(_SCALAR)
    traits = PURE
    assembly_format = "$input attr-dict `:` type($input) `to` type($result)"

    def verify_(self) -> None:
        source, target = self.input.type, self.result.type
        if (source == INDEX) == (target == INDEX):
            raise VerifyException(f"exactly one of {source} and {target} must be index")


@irdl_op_definition
class CmpOp(IRDLOperation):
    name = "index.cmp"
    pred = prop_def(PredicateAttr)
    lhs = operand_def(INDEX)
    rhs = operand_def(INDEX)
    result = result_def(i1)
    traits = PURE
    assembly_format = "$pred `(` $lhs `,` $rhs `)` attr-dict"

    @property
    def predicate_name(self) -> str:
        return self.pred.data.value


@irdl_op_definition
class SizeOfOp(IRDLOperation):
    name = "index.sizeof"
    result = result_def(INDEX)
    traits = PURE
    assembly_format = "attr-dict"


@irdl_op_definition
class ConstantOp(IRDLOperation):
    name = "index.constant"
    value = prop_def(IntegerAttr[IndexType])
    result = result_def(INDEX)
    traits = traits_def(Pure(), ConstantLike())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        value = IntegerAttr(parser.parse_integer(allow_boolean=False), INDEX)
        return cls.create(result_types=[INDEX], properties={"value": value}, attributes=attributes)

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes)
        printer.print_string(f" {self.value.value.data}")


@irdl_op_definition
class BoolConstantOp(IRDLOperation):
    name = "index.bool.constant"
    value = prop_def(BoolAttr)
    result = result_def(i1)
    traits = traits_def(Pure(), ConstantLike())
    assembly_format = "attr-dict $value"


DIALECT = Dialect(
    "index",
    [
        *(BoolConstantOp, CmpOp, ConstantOp, SizeOfOp),
        *named(_BinaryOp, "index", "add mul and or xor maxs maxu mins minu", traits=COMMUTATIVE),
        *named(_BinaryOp, "index", "sub shl shrs shru"),
        *named(_BinaryOp, "index", "divs divu ceildivs ceildivu floordivs rems remu"),
        *named(_CastOp, "index", "casts castu"),
    ],
    [PredicateAttr],
)
