"""Reading and writing elements."""

from typing import Any, Self

from xdsl.dialects.builtin import (
    I32,
    I64,
    AnyFloat,
    BoolAttr,
    IntegerAttr,
    IntegerType,
    MemRefType,
    i32,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    ParsePropInAttrDict,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, is_side_effect_free
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.shaped import verify_indices
from tilewright.dialects.common.syntax import (
    assemble,
    parse_indices,
    parse_types,
    print_attributes,
    write,
)
from tilewright.dialects.memref.allocation import Aligned
from tilewright.dialects.scf.regions import TERMINATOR, terminator_of, verify_parent
from tilewright.ir.layouts import ANY_MEMREF, verify_compatible_shapes
from tilewright.ir.traversal import nested_ops
from tilewright.ir.types import INDEX, element_of, verify_types

# In the order of their numbers in the generic form.
ATOMIC_KINDS = (
    *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxs", "maxu", "minimumf"),
    *("minnumf", "mins", "minu", "mulf", "muli", "ori", "xori"),
)
_ELEMENT = VarConstraint("element", AnyAttr())
_UPDATES = traits_def(MemoryReadEffect(), MemoryWriteEffect())


class _Element(Aligned):
    nontemporal = opt_prop_def(BoolAttr)
    irdl_options = (ParsePropInAttrDict(),)

    def verify_(self: Any) -> None:  # a subclass places the operands
        self.verify_alignment()
        verify_indices(self.memref.type, self.indices)


@irdl_op_definition
class LoadOp(_Element):
    name = "memref.load"
    memref = operand_def(MemRefType.constr(_ELEMENT))
    indices = var_operand_def(INDEX)
    result = result_def(_ELEMENT)
    traits = traits_def(MemoryReadEffect())
    assembly_format = "$memref `[` $indices `]` attr-dict `:` type($memref)"


@irdl_op_definition
class StoreOp(_Element):
    name = "memref.store"
    value = operand_def(_ELEMENT)
    memref = operand_def(MemRefType.constr(_ELEMENT))
    indices = var_operand_def(INDEX)
    traits = traits_def(MemoryWriteEffect())
    assembly_format = "$value `,` $memref `[` $indices `]` attr-dict `:` type($memref)"


@irdl_op_definition
class CopyOp(IRDLOperation):
    name = "memref.copy"
    source = operand_def(ANY_MEMREF)
    target = operand_def(ANY_MEMREF)
    traits = _UPDATES
    assembly_format = "$source `,` $target attr-dict `:` type($source) `to` type($target)"

    def verify_(self) -> None:
        verify_compatible_shapes(self.source.type, self.target.type)
        if element_of(self.source.type) != element_of(self.target.type):
            raise VerifyException("the source and the target differ in element type")


def parse_atomic_kind(parser: Parser) -> IntegerAttr[I64]:
    start, kind = parser.pos, parser.parse_identifier_or_str_literal()
    if kind not in ATOMIC_KINDS:
        parser.raise_error(f"expected one of {', '.join(ATOMIC_KINDS)}", start)
    return IntegerAttr(ATOMIC_KINDS.index(kind), i64)


def verify_atomic_kind(number: int, type: Attribute) -> None:
    if number not in range(len(ATOMIC_KINDS)):
        raise VerifyException(f"{number} is not a kind of atomic operation")
    kind, is_float = ATOMIC_KINDS[number], not isinstance(type, IntegerType)
    if not isinstance(type, IntegerType | AnyFloat) or (
        kind != "assign" and kind.endswith("f") != is_float
    ):
        raise VerifyException(f"{kind} does not apply to {type}")


@irdl_op_definition
class AtomicRMWOp(IRDLOperation):
    """Combines `value` into an element, and gives what the element was before."""

    name = "memref.atomic_rmw"
    kind = prop_def(IntegerAttr[I64])
    value = operand_def(_ELEMENT)
    memref = operand_def(MemRefType.constr(_ELEMENT))
    indices = var_operand_def(INDEX)
    result = result_def(_ELEMENT)
    traits = _UPDATES

    def verify_(self) -> None:
        verify_indices(self.memref.type, self.indices)
        verify_atomic_kind(self.kind.value.data, self.value.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        kind, value = parse_atomic_kind(parser), parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        memref, indices = parser.parse_unresolved_operand(), parse_indices(parser)
        attributes = parser.parse_optional_attr_dict() | {"kind": kind}
        parser.parse_punctuation(":")
        types = parse_types(parser, "(", ",")
        parser.parse_punctuation(")")
        operands = parser.resolve_operands([value, memref], types, parser.pos)
        return assemble(cls, [*operands, indices], parse_types(parser, "->"), attributes)

    def print(self, printer: Printer) -> None:
        write(printer, f" {ATOMIC_KINDS[self.kind.value.data]} ", self.value, ", ", self.memref)
        write(printer, "[", self.indices, "]")
        print_attributes(printer, self, ["kind"])
        write(printer, " : (", self.operand_types[:2], ") -> ", self.result.type)


@irdl_op_definition
class AtomicYieldOp(IRDLOperation):
    name = "memref.atomic_yield"
    value = operand_def()
    traits = TERMINATOR
    assembly_format = "$value attr-dict `:` type($value)"

    def verify_(self) -> None:
        verify_parent(self, GenericAtomicRMWOp.name)


@irdl_op_definition
class GenericAtomicRMWOp(IRDLOperation):
    name = "memref.generic_atomic_rmw"
    memref = operand_def(MemRefType.constr(_ELEMENT))
    indices = var_operand_def(INDEX)
    result = result_def(_ELEMENT)
    body = region_def()
    traits = _UPDATES

    def verify_(self) -> None:
        verify_indices(self.memref.type, self.indices)
        yielded = terminator_of(self.body, AtomicYieldOp).operand_types
        verify_types("the yielded values", yielded, self.result_types)
        verify_types("the region's arguments", self.body.block.arg_types, self.result_types)
        if not all(map(is_side_effect_free, nested_ops(self))):
            raise VerifyException("the ops in the body must have no side effects")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        memref, indices = parser.parse_unresolved_operand(), parse_indices(parser)
        type = parse_memref_type(parser)
        operands: list[Any] = [parser.resolve_operand(memref, type), indices]
        body, attributes = parser.parse_region(), parser.parse_optional_attr_dict()
        return assemble(cls, operands, [type.element_type], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.memref, "[", self.indices, "] : ", self.memref.type, " ")
        printer.print_region(self.body)
        print_attributes(printer, self)


def parse_memref_type(parser: Parser) -> MemRefType[Any]:
    """`: memref<...>`"""
    start, (type,) = parser.pos, parse_types(parser, ":")
    if not isinstance(type, MemRefType):
        parser.raise_error(f"expected a ranked memref, not {type}", start)
    return type


class PrefetchHint(IRDLOperation):
    """A hint with no effect on results, so its indices may be out of bounds."""

    memref = operand_def(MemRefType)
    indices = var_operand_def(INDEX)
    is_write = prop_def(BoolAttr, prop_name="isWrite")
    locality = prop_def(IntegerAttr[I32], prop_name="localityHint")
    is_data_cache = prop_def(BoolAttr, prop_name="isDataCache")

    def verify_locality(self) -> None:
        if self.locality.value.data not in range(4):
            raise VerifyException("the locality must be from 0 to 3")

    @classmethod
    def parse_hints(
        cls, parser: Parser, memref: UnresolvedOperand, indices: list[SSAValue], **known: Attribute
    ) -> Self:
        """All that follows the indices: `, read, locality<3>, data : memref<?xf32>`."""
        parser.parse_punctuation(",")
        is_write = parser.parse_keyword_in(("read", "write")) == "write"
        parser.parse_punctuation(",")
        parser.parse_keyword("locality")
        with parser.in_angle_brackets():
            locality = parser.parse_integer()
        parser.parse_punctuation(",")
        is_data = parser.parse_keyword_in(("data", "instr")) == "data"
        known |= parser.parse_optional_attr_dict() | {
            "isWrite": BoolAttr.from_bool(is_write),
            "localityHint": IntegerAttr(locality, i32),
            "isDataCache": BoolAttr.from_bool(is_data),
        }
        source = parser.resolve_operand(memref, parse_memref_type(parser))
        return assemble(cls, [source, indices], [], known)

    def print_hints(self, printer: Printer) -> None:
        access = "write" if self.is_write else "read"
        cache = "data" if self.is_data_cache else "instr"
        write(printer, f", {access}, locality<{self.locality.value.data}>, {cache}")
        print_attributes(printer, self, self.properties)
        write(printer, " : ", self.memref.type)


@irdl_op_definition
class PrefetchOp(PrefetchHint):
    name = "memref.prefetch"

    def verify_(self) -> None:
        verify_indices(self.memref.type, self.indices)
        self.verify_locality()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.parse_hints(parser, parser.parse_unresolved_operand(), parse_indices(parser))

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.memref, "[", self.indices, "]")
        self.print_hints(printer)


OPS: list[type[Operation]] = [
    AtomicRMWOp,
    AtomicYieldOp,
    CopyOp,
    GenericAtomicRMWOp,
    LoadOp,
    PrefetchOp,
    StoreOp,
]
