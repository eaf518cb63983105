"""What the ops of AMD's matrix instructions share."""

from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

from xdsl.dialects import builtin
from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, result_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import assemble, parse_operands, print_attributes, write
from tilewright.dialects.llvm import LlvmOp
from tilewright.isa.amd.chipset import Chipset

# What AMD's mnemonics call the floats of 8 bits. The chip decides which of the two kinds is meant.
OCP_FP8: dict[str, Attribute] = {
    "fp8": builtin.Float8E4M3FNType(),
    "bf8": builtin.Float8E5M2Type(),
}
FNUZ_FP8: dict[str, Attribute] = {
    "fp8": builtin.Float8E4M3FNUZType(),
    "bf8": builtin.Float8E5M2FNUZType(),
}


class Form(NamedTuple):
    """A product of `size` × `k` by `k` × `size`, with types as the mnemonics spell them."""

    a: str
    b: str
    c: str
    size: int
    k: int


class ProductOp(LlvmOp):
    """The operands start with A, B and C. As in MLIR, it stays even when its result is unused."""

    FORM: ClassVar[Form]
    CHIPS: ClassVar[tuple[Chipset, Chipset]]  # the first that has it, and the first that is too new
    OPERANDS: ClassVar[int] = 3

    args = var_operand_def()
    res = result_def()

    @classmethod
    def is_on(cls, chip: Chipset) -> bool:
        return cls.CHIPS[0] <= chip < cls.CHIPS[1]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        args, attributes = parse_operands(parser), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        start, signature = parser.pos, parser.parse_function_type()
        if len(signature.outputs) != 1:
            parser.raise_error("expected one result", start)
        operands = parser.resolve_operands(args, signature.inputs.data, start)
        return assemble(cls, [operands], signature.outputs.data, attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.args)
        print_attributes(printer, self)
        write(printer, " : ")
        printer.print_operation_type(self)

    def verify_(self) -> None:
        super().verify_()
        if len(self.args) != self.OPERANDS:
            raise VerifyException(f"expected {self.OPERANDS} operands, not {len(self.args)}")
        if self.args[2].type != self.res.type:
            raise VerifyException(f"C is {self.args[2].type}, but the result is {self.res.type}")


OpT = TypeVar("OpT", bound=ProductOp)


def define(base: type[OpT], name: str, **fields: Any) -> type[OpT]:
    """A field in capitals is a constant of the class."""
    constants = dict.fromkeys(filter(str.isupper, fields), ClassVar)
    body = {"name": f"rocdl.{name}", "__annotations__": constants, **fields}
    op = type(base.__name__, (base,), body)
    return cast(type[OpT], irdl_op_definition(op))
