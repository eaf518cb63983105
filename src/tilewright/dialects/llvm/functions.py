"""Declarations of C functions, which programs often hold without calling them."""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import ArrayAttr, IntAttr, IntegerAttr, StringAttr
from xdsl.ir import Attribute, Data, ParametrizedAttribute, Region, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    region_def,
    traits_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, SymbolOpInterface
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import assemble, print_attributes, write
from tilewright.dialects.llvm.values import is_llvm_type

_ONLY_DECLARATIONS = "only a plain declaration of an llvm.func is supported"


@irdl_attr_definition
class PointerType(ParametrizedAttribute, TypeAttribute):
    name = "llvm.ptr"

    address_space: IntAttr

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        if not parser.parse_optional_punctuation("<"):
            return [IntAttr(0)]
        space = parser.parse_integer(allow_boolean=False, allow_negative=False)
        parser.parse_punctuation(">")
        return [IntAttr(space)]

    def print_parameters(self, printer: Printer) -> None:
        write(printer, f"<{self.address_space.data}>" if self.address_space.data else "")


def _parse_inner_type(parser: AttrParser) -> Attribute:
    """Inside one of LLVM's types, `!llvm.ptr` may be written `ptr`."""
    if parser.parse_optional_keyword("ptr"):
        return PointerType.new(PointerType.parse_parameters(parser))
    return parser.parse_type()


def _parse_inputs(parser: AttrParser) -> list[Attribute]:
    """`(a, b, ...)`, as the types and whether more may follow."""
    start = parser.pos
    found = parser.parse_comma_separated_list(
        parser.Delimiter.PAREN,
        lambda: None if parser.parse_optional_punctuation("...") else _parse_inner_type(parser),
    )
    if None in found[:-1]:
        parser.raise_error("'...' must come last", start)
    return [ArrayAttr(each for each in found if each is not None), IntAttr(int(None in found))]


@irdl_attr_definition
class FunctionType(ParametrizedAttribute, TypeAttribute):
    """`!llvm.func<i32 (ptr, ...)>`"""

    name = "llvm.func"

    outputs: ArrayAttr[Attribute]  # none, or one
    inputs: ArrayAttr[Attribute]
    is_variadic: IntAttr

    def verify(self) -> None:
        for type in (*self.inputs, *self.outputs):
            if not isinstance(type, PointerType) and not is_llvm_type(type):
                raise VerifyException(f"{type} is not supported in an LLVM function's type")

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            outputs = [] if parser.parse_optional_keyword("void") else [_parse_inner_type(parser)]
            return [ArrayAttr(outputs), *_parse_inputs(parser)]

    def print_parameters(self, printer: Printer) -> None:
        write(printer, "<", self.outputs.data or "void", " ")
        self.print_inputs(printer)
        write(printer, ">")

    def print_inputs(self, printer: Printer) -> None:
        write(printer, "(", [*self.inputs, *["..."] * self.is_variadic.data], ")")


class _Keyword(Data[str]):
    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return parser.parse_identifier()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_attr_definition
class CallingConventionAttr(_Keyword):
    name = "llvm.cconv"


@irdl_attr_definition
class LinkageAttr(_Keyword):
    name = "llvm.linkage"


@irdl_op_definition
class FuncOp(IRDLOperation):
    """`llvm.func @printf(!llvm.ptr, ...) -> i32`"""

    name = "llvm.func"

    sym_name = prop_def(StringAttr)
    function_type = prop_def(FunctionType)
    # Only these values are supported. MLIR's generic form spells them out.
    CConv = prop_def(CallingConventionAttr, default_value=CallingConventionAttr("ccc"))
    linkage = prop_def(LinkageAttr, default_value=LinkageAttr("external"))
    unnamed_addr = prop_def(IntegerAttr, default_value=IntegerAttr(0, 64))
    visibility_ = prop_def(IntegerAttr, default_value=IntegerAttr(0, 64))
    body = region_def()
    traits = traits_def(IsolatedFromAbove(), SymbolOpInterface())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name, inputs = parser.parse_symbol_name(), _parse_inputs(parser)
        outputs = [parser.parse_type()] if parser.parse_optional_punctuation("->") else []
        found = {"sym_name": name, "function_type": FunctionType.new([ArrayAttr(outputs), *inputs])}
        extra = parser.parse_optional_attr_dict_with_keyword(list(found))
        if parser.parse_optional_punctuation("{"):
            parser.raise_error(_ONLY_DECLARATIONS)
        return assemble(cls, [], [], {**found, **(extra.data if extra else {})}, regions=[Region()])

    def print(self, printer: Printer) -> None:
        write(printer, " ")
        printer.print_symbol_name(self.sym_name.data)
        self.function_type.print_inputs(printer)
        for output in self.function_type.outputs:
            write(printer, " -> ", output)
        print_attributes(printer, self, ["sym_name", "function_type"], keyword=True)

    def verify_(self) -> None:
        definitions = self.get_irdl_definition().properties
        has_defaults = all(
            definitions[name].default_value in (None, value)
            for name, value in self.properties.items()
        )
        if self.body.blocks or not has_defaults:
            raise VerifyException(_ONLY_DECLARATIONS)
