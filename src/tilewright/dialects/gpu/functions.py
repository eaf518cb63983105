"""Modules of device code, and the functions in them."""

from typing import Self

from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    FunctionType,
    IntegerAttr,
    StringAttr,
    UnitAttr,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block
from xdsl.irdl import (
    IRDLOperation,
    attr_def,
    irdl_op_definition,
    opt_attr_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    HasParent,
    IsolatedFromAbove,
    IsTerminator,
    NoTerminator,
    Pure,
    SymbolOpInterface,
    SymbolTable,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import (
    assemble,
    parse_annotated_results,
    print_attributes,
    write,
)
from tilewright.dialects.gpu.attributes import AddressSpace
from tilewright.dialects.gpu.attributions import (
    AttrsOfEach,
    KernelOp,
    attrs_of_each,
    parse_arguments,
    parse_attributions,
    print_attributions,
    print_typed,
)


def _with_keyword_attributes(
    parser: Parser, from_syntax: dict[str, Attribute | None]
) -> dict[str, Attribute]:
    extra = parser.parse_optional_attr_dict_with_keyword()
    given = {name: value for name, value in from_syntax.items() if value is not None}
    return {**(extra.data if extra else {}), **given}


@irdl_op_definition
class ModuleOp(IRDLOperation):
    """`gpu.module @name <handler> [targets] attributes {...} {...}`"""

    name = "gpu.module"

    body = region_def("single_block")
    sym_name = prop_def(StringAttr)
    targets = opt_prop_def(ArrayAttr)
    offloading_handler = opt_prop_def(Attribute, prop_name="offloadingHandler")
    traits = traits_def(IsolatedFromAbove(), NoTerminator(), SymbolOpInterface(), SymbolTable())

    def verify_(self) -> None:
        if self.body.block.args:
            raise VerifyException("the body takes no arguments")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name, handler = parser.parse_symbol_name(), None
        if parser.parse_optional_punctuation("<"):
            handler = parser.parse_attribute()
            parser.parse_punctuation(">")
        targets = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, parser.parse_attribute
        )
        attributes = _with_keyword_attributes(
            parser,
            {
                "sym_name": name,
                "offloadingHandler": handler,
                "targets": ArrayAttr(targets) if targets else None,
            },
        )
        body = parser.parse_region()
        if not body.blocks:
            body.add_block(Block())
        return assemble(cls, [], [], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        write(printer, " ")
        printer.print_symbol_name(self.sym_name)
        if self.offloading_handler is not None:
            write(printer, " <", self.offloading_handler, ">")
        if self.targets is not None:
            write(printer, " ", self.targets)
        print_attributes(printer, self, self.properties, keyword=True)
        write(printer, " ")
        printer.print_region(self.body, print_empty_block=False)


@irdl_op_definition
class FuncOp(KernelOp):
    """`gpu.func @name(arguments) -> results workgroup(...) private(...) kernel {...}`"""

    name = "gpu.func"

    sym_name = attr_def(StringAttr)
    kernel = opt_attr_def(UnitAttr, attr_name="gpu.kernel")
    function_type = prop_def(FunctionType)
    arg_attrs = opt_prop_def(AttrsOfEach)
    res_attrs = opt_prop_def(AttrsOfEach)
    workgroup_attrib_attrs = opt_prop_def(AttrsOfEach)
    private_attrib_attrs = opt_prop_def(AttrsOfEach)
    known_block_size = opt_prop_def(DenseArrayBase)
    known_grid_size = opt_prop_def(DenseArrayBase)
    known_cluster_size = opt_prop_def(DenseArrayBase)
    traits = traits_def(HasParent(ModuleOp), IsolatedFromAbove(), SymbolOpInterface())

    @property
    def leading_argument_count(self) -> int:
        return len(self.function_type.inputs)

    def verify_(self) -> None:
        super().verify_()
        inputs = self.function_type.inputs.data
        if tuple(argument.type for argument in self.arguments[: len(inputs)]) != inputs:
            raise VerifyException("the body's arguments must match the function's type")
        if self.kernel is not None and self.function_type.outputs.data:
            raise VerifyException("a kernel cannot return values")
        for size in (self.known_block_size, self.known_grid_size, self.known_cluster_size):
            if size is not None and (size.elt_type != i32 or len(size) != 3):
                raise VerifyException("a known size must be an array of three i32")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_symbol_name()
        arguments, arg_attrs = parse_arguments(parser)
        outputs = parse_annotated_results(parser)
        results, res_attrs = [type for type, _ in outputs], attrs_of_each([a for _, a in outputs])
        workgroup, workgroup_attrs = parse_attributions(parser, AddressSpace.WORKGROUP)
        private, private_attrs = parse_attributions(parser, AddressSpace.PRIVATE)
        is_kernel = parser.parse_optional_keyword("kernel")
        attributes = _with_keyword_attributes(
            parser,
            {
                "sym_name": name,
                "function_type": FunctionType.from_lists([a.type for a in arguments], results),
                "arg_attrs": arg_attrs,
                "res_attrs": res_attrs,
                "workgroup_attributions": IntegerAttr(len(workgroup), i64),
                "workgroup_attrib_attrs": workgroup_attrs,
                "private_attrib_attrs": private_attrs,
                "gpu.kernel": UnitAttr() if is_kernel else None,
            },
        )
        body = parser.parse_region([*arguments, *workgroup, *private])
        return assemble(cls, [], [], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        write(printer, " ")
        printer.print_symbol_name(self.sym_name)
        print_typed(printer, self.arguments[: self.leading_argument_count], self.arg_attrs)
        if results := self.function_type.outputs.data:
            write(printer, " -> ")
            print_typed(printer, results, self.res_attrs)
        print_attributions(
            printer, AddressSpace.WORKGROUP, self.workgroup_buffers, self.workgroup_attrib_attrs
        )
        print_attributions(
            printer, AddressSpace.PRIVATE, self.private_buffers, self.private_attrib_attrs
        )
        if self.kernel is not None:
            write(printer, " kernel")
        in_syntax = [name for name in self.properties if not name.startswith("known_")]
        in_syntax += ["sym_name", "gpu.kernel", "workgroup_attributions"]
        print_attributes(printer, self, in_syntax, keyword=True)
        write(printer, " ")
        printer.print_region(self.body, print_entry_block_args=False)


@irdl_op_definition
class ReturnOp(IRDLOperation):
    name = "gpu.return"

    arguments = var_operand_def()
    traits = traits_def(HasParent(FuncOp), IsTerminator(), Pure())

    assembly_format = "attr-dict ($arguments^ `:` type($arguments))?"

    def verify_(self) -> None:
        function = self.parent_op()
        given = tuple(self.operand_types)
        if isinstance(function, FuncOp) and given != function.function_type.outputs.data:
            raise VerifyException("the operands must match the function's result types")


@irdl_op_definition
class YieldOp(IRDLOperation):
    name = "gpu.yield"

    arguments = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())

    assembly_format = "attr-dict ($arguments^ `:` type($arguments))?"
