"""The `bufferization` dialect, which stands between tensors and the memrefs that hold them."""

from typing import Self

from xdsl.dialects.builtin import TensorType, UnitAttr, i1
from xdsl.ir import Attribute, Dialect, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    opt_result_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryAllocEffect, MemoryReadEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import PURE
from tilewright.dialects.common.shaped import verify_dynamic_sizes
from tilewright.dialects.common.syntax import (
    assemble,
    parse_indices,
    parse_typed_operands,
    parse_types,
    print_attributes,
    write,
)
from tilewright.dialects.tensor.elements import ANY_TENSOR
from tilewright.dialects.tensor.reshaping import may_match
from tilewright.ir.layouts import ANY_MEMREF
from tilewright.ir.types import INDEX, require_same_element, verify_types

_PROMISES = "(`restrict` $restrict^)? (`writable` $writable^)?"


def _verify_alike(first: Attribute, second: Attribute) -> None:
    require_same_element(first, second)
    if not may_match(first, second):
        raise VerifyException(f"{first} and {second} must have the same shape")


@irdl_op_definition
class AllocTensorOp(IRDLOperation):
    """A tensor that gets a buffer of its own. It is uninitialized, unless it is a `copy`."""

    name = "bufferization.alloc_tensor"

    sizes = var_operand_def(INDEX)
    copy = opt_operand_def(TensorType)
    size_hint = opt_operand_def(INDEX)
    memory_space = opt_prop_def(Attribute)
    result = result_def(TensorType)
    traits = traits_def(MemoryAllocEffect())
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def verify_(self) -> None:
        if self.copy is None:
            verify_dynamic_sizes(self.result.type, self.sizes)
        elif self.sizes:
            raise VerifyException("takes no sizes when it is a copy")
        else:
            verify_types("the copy", [self.copy.type], [self.result.type])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        sizes, name, hint = parse_indices(parser, Parser.Delimiter.PAREN), None, None
        if parser.parse_optional_keyword("copy"):
            with parser.in_parens():
                name = parser.parse_unresolved_operand()
        if parser.parse_optional_keyword("size_hint"):
            parser.parse_punctuation("=")
            hint = parser.resolve_operand(parser.parse_unresolved_operand(), INDEX)
        attributes, (type,) = parser.parse_optional_attr_dict(), parse_types(parser, ":")
        copy = None if name is None else parser.resolve_operand(name, type)
        return assemble(cls, [sizes, copy, hint], [type], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, "(", self.sizes, ")")
        if self.copy is not None:
            write(printer, " copy(", self.copy, ")")
        if self.size_hint is not None:
            write(printer, " size_hint=", self.size_hint)
        print_attributes(printer, self)
        write(printer, " : ", self.result.type)


@irdl_op_definition
class DeallocTensorOp(IRDLOperation):
    name = "bufferization.dealloc_tensor"
    tensor = operand_def(ANY_TENSOR)
    assembly_format = "$tensor attr-dict `:` type($tensor)"


@irdl_op_definition
class ToTensorOp(IRDLOperation):
    name = "bufferization.to_tensor"

    buffer = operand_def(ANY_MEMREF)
    restrict = opt_prop_def(UnitAttr)
    writable = opt_prop_def(UnitAttr)
    result = result_def(ANY_TENSOR)
    traits = traits_def(MemoryReadEffect())
    assembly_format = f"$buffer {_PROMISES} attr-dict `:` type($buffer) `to` type($result)"

    def verify_(self) -> None:
        _verify_alike(self.buffer.type, self.result.type)


@irdl_op_definition
class ToBufferOp(IRDLOperation):
    name = "bufferization.to_buffer"

    tensor = operand_def(ANY_TENSOR)
    read_only = opt_prop_def(UnitAttr)
    buffer = result_def(ANY_MEMREF)
    traits = PURE
    assembly_format = (
        "$tensor (`read_only` $read_only^)? attr-dict `:` type($tensor) `to` type($buffer)"
    )

    def verify_(self) -> None:
        _verify_alike(self.tensor.type, self.buffer.type)


@irdl_op_definition
class MaterializeInDestinationOp(IRDLOperation):
    """Writes a tensor to a memref, or gives it back in the place of another tensor."""

    name = "bufferization.materialize_in_destination"

    source = operand_def(ANY_TENSOR)
    dest = operand_def(ANY_TENSOR | ANY_MEMREF)
    restrict = opt_prop_def(UnitAttr)
    writable = opt_prop_def(UnitAttr)
    result = opt_result_def(ANY_TENSOR)
    assembly_format = (
        f"$source `in` {_PROMISES} $dest attr-dict `:` functional-type(operands, results)"
    )

    def verify_(self) -> None:
        _verify_alike(self.source.type, self.dest.type)
        in_memory = ANY_MEMREF.verifies(self.dest.type)
        verify_types("the results", self.result_types, [] if in_memory else [self.dest.type])
        if in_memory and self.writable is None:
            raise VerifyException("must say that its memref is `writable`")
        if not in_memory and self.properties:
            raise VerifyException("takes `restrict` and `writable` only with a memref")


@irdl_op_definition
class CloneOp(IRDLOperation):
    name = "bufferization.clone"

    input = operand_def(ANY_MEMREF)
    output = result_def(ANY_MEMREF)
    traits = traits_def(MemoryReadEffect(), MemoryAllocEffect())
    assembly_format = "$input attr-dict `:` type($input) `to` type($output)"

    def verify_(self) -> None:
        _verify_alike(self.input.type, self.output.type)


@irdl_op_definition
class DeallocOp(IRDLOperation):
    """Frees each memref whose condition holds, unless a retained one shares its buffer.

    The results say which of the retained ones now have to free theirs.
    """

    name = "bufferization.dealloc"

    memrefs = var_operand_def(ANY_MEMREF)
    conditions = var_operand_def(i1)
    retained = var_operand_def(ANY_MEMREF)
    owned = var_result_def(i1)
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def verify_(self) -> None:
        if (len(self.conditions), len(self.owned)) != (len(self.memrefs), len(self.retained)):
            raise VerifyException(
                "needs a condition for each memref, and a result for each retained"
            )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        groups: list[list[SSAValue]] = [[], [], []]
        if parser.parse_optional_punctuation("("):
            groups[0] += parse_typed_operands(parser)
            parser.parse_punctuation(")")
            parser.parse_keyword("if")
            groups[1] += parser.parse_comma_separated_list(
                parser.Delimiter.PAREN, lambda: parser.parse_operand(i1)
            )
        if parser.parse_optional_keyword("retain"):
            with parser.in_parens():
                groups[2] += parse_typed_operands(parser)
        return assemble(cls, groups, [[i1] * len(groups[2])], parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        if self.memrefs:
            write(printer, " (", self.memrefs, " : ", self.memrefs.types, ")")
            write(printer, " if (", self.conditions, ")")
        if self.retained:
            write(printer, " retain (", self.retained, " : ", self.retained.types, ")")
        print_attributes(printer, self)


DIALECT = Dialect(
    "bufferization",
    [
        *(AllocTensorOp, CloneOp, DeallocOp, DeallocTensorOp),
        *(MaterializeInDestinationOp, ToBufferOp, ToTensorOp),
    ],
)
