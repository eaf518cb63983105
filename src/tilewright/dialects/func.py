"""The `func` dialect."""

from collections.abc import Sequence
from typing import Self, cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FlatSymbolRefAttrConstr,
    FunctionType,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
)
from xdsl.ir import Attribute, Dialect, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    ConstantLike,
    HasParent,
    IsolatedFromAbove,
    IsTerminator,
    Pure,
    SymbolOpInterface,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import (
    assemble,
    parse_annotated_results,
    print_attributes,
    write,
)
from tilewright.ir.symbols import symbol_named
from tilewright.ir.types import verify_types

_Annotations = dict[str, Attribute]


class _Annotated(IRDLOperation):
    """An op with a dictionary of attributes for each argument and result."""

    arg_attrs = opt_prop_def(ArrayAttr[DictionaryAttr])
    res_attrs = opt_prop_def(ArrayAttr[DictionaryAttr])


@irdl_op_definition
class FuncOp(_Annotated):
    name = "func.func"
    sym_name = prop_def(StringAttr)
    function_type = prop_def(FunctionType)
    sym_visibility = opt_prop_def(StringAttr)
    no_inline = opt_prop_def(UnitAttr)
    body = region_def()
    traits = traits_def(IsolatedFromAbove(), SymbolOpInterface())

    @property
    def is_declaration(self) -> bool:
        return not self.body.blocks

    def verify_(self) -> None:
        inputs, outputs = self.function_type.inputs.data, self.function_type.outputs.data
        visibility = "public" if self.sym_visibility is None else self.sym_visibility.data
        if visibility not in ("public", "private", "nested"):
            raise VerifyException("the visibility must be public, private or nested")
        if not self.is_declaration:
            verify_types("the entry block's arguments", self.body.blocks[0].arg_types, inputs)
        elif visibility == "public":
            raise VerifyException("a function with no body cannot be public")
        for dictionaries, types in ((self.arg_attrs, inputs), (self.res_attrs, outputs)):
            if dictionaries is None:
                continue
            if len(dictionaries) != len(types):
                raise VerifyException("there must be one dictionary for each argument or result")
            if any("." not in name for each in dictionaries for name in each.data):
                raise VerifyException("an argument's or result's attribute needs a dialect prefix")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        arguments: list[Parser.Argument] = []

        def parse_input() -> tuple[Attribute, _Annotations]:
            argument = parser.parse_optional_argument()
            type = parser.parse_type() if argument is None else argument.type
            annotations, location = (
                parser.parse_optional_attr_dict(),
                parser.parse_optional_location(),
            )
            if argument is not None:
                argument.location = location or argument.location
                arguments.append(argument)
            return type, annotations

        properties: dict[str, Attribute] = {}
        if (visibility := parser.parse_optional_visibility_keyword()) is not None:
            properties["sym_visibility"] = visibility
        properties["sym_name"] = parser.parse_symbol_name()
        inputs = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_input)
        if len(arguments) not in (0, len(inputs)):
            parser.raise_error("either all arguments have names, or none")
        outputs = parse_annotated_results(parser)
        properties["function_type"] = FunctionType.from_lists(
            [type for type, _ in inputs], [type for type, _ in outputs]
        )
        for name, pairs in (("arg_attrs", inputs), ("res_attrs", outputs)):
            if any(annotations for _, annotations in pairs):
                properties[name] = ArrayAttr(DictionaryAttr(each) for _, each in pairs)
        if extra := parser.parse_optional_attr_dict_with_keyword(list(properties)):
            properties |= extra.data
        body = parser.parse_optional_region(arguments or None)
        if body is not None and not body.blocks:
            parser.raise_error("a function's body cannot be empty")
        return assemble(cls, [], [], properties, regions=[body or Region()])

    def print(self, printer: Printer) -> None:
        def print_list(types: Sequence[Attribute], *, are_inputs: bool) -> None:
            dictionaries = self.arg_attrs if are_inputs else self.res_attrs
            for position, type in enumerate(types):
                write(printer, ", " if position else "")
                if are_inputs and not self.is_declaration:
                    write(printer, self.body.blocks[0].args[position], ": ")
                write(printer, type)
                if dictionaries is not None:
                    printer.print_op_attributes(dictionaries.data[position].data)
                if are_inputs and printer.print_debuginfo and not self.is_declaration:
                    write(printer, " ")
                    printer.print_attribute(self.body.blocks[0].args[position].location)

        write(printer, " " if self.sym_visibility is None else f" {self.sym_visibility.data} ")
        printer.print_symbol_name(self.sym_name.data)
        with printer.in_parens():
            print_list(self.function_type.inputs.data, are_inputs=True)
        if outputs := self.function_type.outputs.data:
            is_bare = not (outputs[1:] or self.res_attrs or isinstance(outputs[0], FunctionType))
            write(printer, " -> " if is_bare else " -> (")
            print_list(outputs, are_inputs=False)
            write(printer, "" if is_bare else ")")
        in_signature = ("sym_name", "function_type", "sym_visibility", "arg_attrs", "res_attrs")
        print_attributes(printer, self, in_signature, keyword=True)
        if not self.is_declaration:
            write(printer, " ")
            printer.print_region(self.body, print_entry_block_args=False, print_empty_block=False)


def function_named(symbol: SymbolRefAttr, user: Operation) -> FuncOp:
    """The function of this name in the nearest module around `user`."""
    if not isinstance(function := symbol_named(symbol, user), FuncOp):
        raise VerifyException(f"there is no function {symbol}")
    if not isinstance(function.properties.get("function_type"), FunctionType):
        raise VerifyException(f"{symbol} has no function type")  # it may not be verified yet
    return function


def _parse_call(parser: Parser) -> tuple[Sequence[SSAValue], _Annotations, FunctionType]:
    names, attributes = parser.parse_op_args_list(), parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    type = parser.parse_function_type()
    return parser.resolve_operands(names, type.inputs.data, parser.pos), attributes, type


def _print_call(printer: Printer, op: "CallOp | CallIndirectOp") -> None:
    write(printer, "(", op.arguments, ")")
    print_attributes(printer, op, ["callee"])
    write(printer, " : ")
    printer.print_function_type(op.arguments.types, op.result_types)


def _verify_call(type: FunctionType, arguments: Sequence[Attribute], op: Operation) -> None:
    verify_types("the arguments", arguments, type.inputs.data)
    verify_types("the results", op.result_types, type.outputs.data)


@irdl_op_definition
class CallOp(_Annotated):
    name = "func.call"
    callee = prop_def(FlatSymbolRefAttrConstr)
    no_inline = opt_prop_def(UnitAttr)
    arguments = var_operand_def()
    res = var_result_def()

    def verify_(self) -> None:
        _verify_call(function_named(self.callee, self).function_type, self.operand_types, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = SymbolRefAttr(parser.parse_symbol_name())
        arguments, attributes, type = _parse_call(parser)
        return assemble(cls, [arguments], [type.outputs.data], attributes | {"callee": callee})

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.callee)
        _print_call(printer, self)


@irdl_op_definition
class CallIndirectOp(_Annotated):
    name = "func.call_indirect"
    callee = operand_def(FunctionType)
    arguments = var_operand_def()
    res = var_result_def()

    def verify_(self) -> None:
        _verify_call(cast(FunctionType, self.callee.type), self.arguments.types, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = parser.parse_unresolved_operand()
        arguments, attributes, type = _parse_call(parser)
        function = parser.resolve_operand(callee, type)
        return assemble(cls, [function, arguments], [type.outputs.data], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.callee)
        _print_call(printer, self)


@irdl_op_definition
class ConstantOp(IRDLOperation):
    name = "func.constant"
    value = prop_def(FlatSymbolRefAttrConstr)
    result = result_def()
    traits = traits_def(Pure(), ConstantLike())
    assembly_format = "attr-dict $value `:` type($result)"

    def verify_(self) -> None:
        if self.result.type != (type := function_named(self.value, self).function_type):
            raise VerifyException(f"{self.value} has type {type}")


@irdl_op_definition
class ReturnOp(IRDLOperation):
    name = "func.return"
    arguments = var_operand_def()
    traits = traits_def(HasParent(FuncOp), IsTerminator(), Pure())
    assembly_format = "attr-dict ($arguments^ `:` type($arguments))?"

    def verify_(self) -> None:
        function = self.parent_op()
        type = function and function.properties.get("function_type")
        if isinstance(type, FunctionType):
            verify_types("the returned values", self.operand_types, type.outputs.data)


DIALECT = Dialect("func", [CallIndirectOp, CallOp, ConstantOp, FuncOp, ReturnOp])
