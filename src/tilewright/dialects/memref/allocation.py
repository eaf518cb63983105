"""Where memory comes from: the heap, the stack and globals."""

from collections.abc import Set
from typing import Self

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    I64,
    AffineMapAttr,
    DenseIntOrFPElementsAttr,
    FlatSymbolRefAttrConstr,
    IntegerAttr,
    MemRefType,
    StridedLayoutAttr,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    UnitAttr,
)
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    ParsePropInAttrDict,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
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
    EffectInstance,
    MemoryEffect,
    MemoryEffectKind,
    MemoryFreeEffect,
    SymbolOpInterface,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import PURE
from tilewright.dialects.common.shaped import verify_dynamic_sizes
from tilewright.dialects.common.syntax import assemble, parse_types, print_attributes, write
from tilewright.dialects.scf.regions import (
    RECURSIVE_EFFECTS,
    TERMINATOR,
    parse_body,
    parse_result_types,
    print_result_types,
    terminator_of,
    verify_parent,
)
from tilewright.ir.layouts import (
    ANY_MEMREF,
    is_row_major,
    memref_type,
    verify_same_memory,
)
from tilewright.ir.parsing.attributes import AttributeParser
from tilewright.ir.printing import elements_text
from tilewright.ir.symbols import symbol_named
from tilewright.ir.types import INDEX, verify_types


class Aligned(IRDLOperation):
    alignment = opt_prop_def(IntegerAttr[I64])

    def verify_alignment(self) -> None:
        if self.alignment is not None:
            verify_power_of_two(self.alignment.value.data)


def verify_power_of_two(alignment: int) -> None:
    if alignment <= 0 or alignment.bit_count() != 1:
        raise VerifyException("the alignment must be a power of two")


class _AllocatesResult(MemoryEffect):
    """Naming the result lets an allocation that nothing uses be removed."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.ALLOC, op.results[0])}


class _Allocation(Aligned):
    sizes = var_operand_def(INDEX)
    symbols = var_operand_def(INDEX)
    memref = result_def(MemRefType)
    traits = traits_def(_AllocatesResult())
    irdl_options = (AttrSizedOperandSegments(as_property=True), ParsePropInAttrDict())
    assembly_format = "`(` $sizes `)` (`` `[` $symbols^ `]`)? attr-dict `:` type($memref)"

    def verify_(self) -> None:
        self.verify_alignment()
        type, symbols = self.memref.type, 0
        verify_dynamic_sizes(type, self.sizes)
        if isinstance(type.layout, StridedLayoutAttr):
            symbols = [*type.layout.get_strides(), type.layout.get_offset()].count(None)
        elif isinstance(type.layout, AffineMapAttr):
            symbols = type.layout.data.num_symbols
        if len(self.symbols) != symbols:
            raise VerifyException(f"expected an operand for each symbol in the layout of {type}")


@irdl_op_definition
class AllocOp(_Allocation):
    name = "memref.alloc"


@irdl_op_definition
class AllocaOp(_Allocation):
    name = "memref.alloca"


@irdl_op_definition
class ReallocOp(Aligned):
    name = "memref.realloc"
    source = operand_def(MemRefType)
    size = opt_operand_def(INDEX)
    result = result_def(MemRefType)
    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = "$source (`(` $size^ `)`)? attr-dict `:` type($source) `to` type($result)"

    def verify_(self) -> None:
        self.verify_alignment()
        verify_same_memory(self.source.type, self.result.type)
        for type in (memref_type(self.source), self.result.type):
            if len(type.shape) != 1 or not is_row_major(type):
                raise VerifyException(f"{type} must have rank 1 and no layout")
        if (self.size is not None) != (DYNAMIC_INDEX in self.result.type.get_shape()):
            raise VerifyException("expected a size if and only if the result's is dynamic")


@irdl_op_definition
class DeallocOp(IRDLOperation):
    name = "memref.dealloc"
    memref = operand_def(ANY_MEMREF)
    traits = traits_def(MemoryFreeEffect())
    assembly_format = "$memref attr-dict `:` type($memref)"


@irdl_op_definition
class AllocaScopeReturnOp(IRDLOperation):
    name = "memref.alloca_scope.return"
    arguments = var_operand_def()
    traits = TERMINATOR
    assembly_format = "attr-dict ($arguments^ `:` type($arguments))?"

    def verify_(self) -> None:
        verify_parent(self, AllocaScopeOp.name)


@irdl_op_definition
class AllocaScopeOp(IRDLOperation):
    name = "memref.alloca_scope"
    res = var_result_def()
    body = region_def()
    traits = RECURSIVE_EFFECTS

    def verify_(self) -> None:
        returned = terminator_of(self.body, AllocaScopeReturnOp).operand_types
        verify_types("the returned values", returned, self.result_types)
        verify_types("the region's arguments", self.body.block.arg_types, ())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        types, body = parse_result_types(parser), parse_body(parser, (), AllocaScopeReturnOp.create)
        return assemble(cls, [], [types], parser.parse_optional_attr_dict(), regions=[body])

    def print(self, printer: Printer) -> None:
        print_result_types(printer, self)
        write(printer, " ")
        printer.print_region(self.body)
        print_attributes(printer, self)


@irdl_op_definition
class GlobalOp(Aligned):
    """Without an initial value it is defined elsewhere. A unit attribute is `uninitialized`."""

    name = "memref.global"
    sym_name = prop_def(StringAttr)
    sym_visibility = opt_prop_def(StringAttr)
    type = prop_def(MemRefType)
    initial_value = opt_prop_def(Attribute)
    constant = opt_prop_def(UnitAttr)
    traits = traits_def(SymbolOpInterface())

    def verify_(self) -> None:
        self.verify_alignment()
        if DYNAMIC_INDEX in self.type.get_shape():
            raise VerifyException(f"{self.type} must have a static shape")
        if self.sym_visibility and self.sym_visibility.data not in ("public", "private", "nested"):
            raise VerifyException("the visibility must be public, private or nested")
        if self.initial_value is not None and not isinstance(self.initial_value, UnitAttr):
            type = getattr(self.initial_value, "type", None)
            if not isinstance(type, TensorType) or (type.element_type, type.shape) != (
                self.type.element_type,
                self.type.shape,
            ):
                raise VerifyException(f"the initial value must be the elements of a {self.type}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        known: dict[str, Attribute] = {}
        if (visibility := parser.parse_optional_str_literal()) is not None:
            known["sym_visibility"] = StringAttr(visibility)
        if parser.parse_optional_keyword("constant"):
            known["constant"] = UnitAttr()
        known["sym_name"] = parser.parse_symbol_name()
        (known["type"],) = (type,) = parse_types(parser, ":")
        if not isinstance(type, MemRefType) or DYNAMIC_INDEX in type.get_shape():
            parser.raise_error(f"{type} must be a memref with a static shape")
        if parser.parse_optional_punctuation("="):
            if parser.parse_optional_keyword("uninitialized"):
                known["initial_value"] = UnitAttr()
            else:
                assert isinstance(parser, AttributeParser)
                tensor = TensorType(type.element_type, type.shape)
                known["initial_value"] = parser.parse_elements_of(tensor)
        return assemble(cls, [], [], parser.parse_optional_attr_dict() | known)

    def print(self, printer: Printer) -> None:
        if self.sym_visibility is not None:
            write(printer, " ", self.sym_visibility)
        write(printer, " constant " if self.constant else " ", SymbolRefAttr(self.sym_name))
        write(printer, " : ", self.type)
        shown = ["sym_name", "sym_visibility", "type", "constant"]
        if isinstance(self.initial_value, UnitAttr | DenseIntOrFPElementsAttr):
            shown.append("initial_value")
            write(printer, " = ")
            if isinstance(self.initial_value, UnitAttr):
                write(printer, "uninitialized")
            else:
                write(printer, f"dense<{elements_text(self.initial_value)}>")
        print_attributes(printer, self, shown)


@irdl_op_definition
class GetGlobalOp(IRDLOperation):
    name = "memref.get_global"
    symbol = prop_def(FlatSymbolRefAttrConstr, prop_name="name")
    result = result_def(MemRefType)
    traits = PURE
    assembly_format = "$name `:` type($result) attr-dict"

    def definition(self) -> GlobalOp:
        if not isinstance(found := symbol_named(self.symbol, self), GlobalOp):
            raise VerifyException(f"there is no memref.global {self.symbol}")
        return found

    def verify_(self) -> None:
        if self.result.type != (type := self.definition().properties.get("type")):
            raise VerifyException(f"{self.symbol} has type {type}")


OPS: list[type[Operation]] = [
    AllocOp,
    AllocaOp,
    AllocaScopeOp,
    AllocaScopeReturnOp,
    DeallocOp,
    GetGlobalOp,
    GlobalOp,
    ReallocOp,
]
