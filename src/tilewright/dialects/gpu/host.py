"""Device memory and streams, as the host sees them."""

from collections.abc import Sequence

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    IndexType,
    MemRefType,
    UnitAttr,
    UnrankedMemRefType,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    opt_result_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.irdl.declarative_assembly_format import (
    CustomDirective,
    ParsingState,
    PrintingState,
    TypeDirective,
    VariadicOperandVariable,
    irdl_custom_directive,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import MemoryFreeEffect, MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.shaped import verify_dynamic_sizes
from tilewright.dialects.common.syntax import write
from tilewright.dialects.gpu.attributes import AsyncTokenType
from tilewright.ir.types import element_of, shape_of


def parse_async(parser: Parser) -> tuple[list[Attribute], list[UnresolvedOperand]]:
    """`async [%a, %b]`, either part optional: the op's token type, if any, and its dependencies."""
    is_async = parser.parse_optional_keyword("async") is not None
    dependencies = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE, parser.parse_unresolved_operand
    )
    return [AsyncTokenType()] if is_async else [], dependencies or []


def print_async(printer: Printer, is_async: bool, dependencies: Sequence[SSAValue]) -> None:
    if is_async:
        write(printer, " async")
    if dependencies:
        write(printer, " [", dependencies, "]")


@irdl_custom_directive
class Async(CustomDirective):
    """An op starts after its dependencies. If it gives a token, the host does not wait for it."""

    token: TypeDirective
    dependencies: VariadicOperandVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        token, dependencies = parse_async(parser)
        self.token.set(state, token)
        self.dependencies.set(state, dependencies)

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        print_async(printer, bool(self.token.get(op)), self.dependencies.get(op))


_ASYNC = "custom<Async>(type($token), $dependencies)"


@irdl_op_definition
class WaitOp(IRDLOperation):
    name = "gpu.wait"

    dependencies = var_operand_def(AsyncTokenType)
    token = opt_result_def(AsyncTokenType)

    custom_directives = (Async,)
    assembly_format = f"{_ASYNC} attr-dict"


@irdl_op_definition
class AllocOp(IRDLOperation):
    name = "gpu.alloc"

    dependencies = var_operand_def(AsyncTokenType)
    dynamic_sizes = var_operand_def(IndexType)
    symbols = var_operand_def(IndexType)
    host_shared = opt_prop_def(UnitAttr, prop_name="hostShared")
    memref = result_def(MemRefType)
    token = opt_result_def(AsyncTokenType)
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    custom_directives = (Async,)
    assembly_format = (
        f"{_ASYNC} (`host_shared` $hostShared^)? ` ` `(` $dynamic_sizes `)`"
        " (`[` $symbols^ `]`)? attr-dict `:` type($memref)"
    )

    def verify_(self) -> None:
        verify_dynamic_sizes(self.memref.type, self.dynamic_sizes)


@irdl_op_definition
class DeallocOp(IRDLOperation):
    name = "gpu.dealloc"

    dependencies = var_operand_def(AsyncTokenType)
    memref = operand_def(MemRefType)
    token = opt_result_def(AsyncTokenType)
    traits = traits_def(MemoryFreeEffect())

    custom_directives = (Async,)
    assembly_format = f"{_ASYNC} $memref attr-dict `:` type($memref)"


@irdl_op_definition
class MemcpyOp(IRDLOperation):
    name = "gpu.memcpy"

    dependencies = var_operand_def(AsyncTokenType)
    dst = operand_def(MemRefType)
    src = operand_def(MemRefType)
    token = opt_result_def(AsyncTokenType)
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    custom_directives = (Async,)
    assembly_format = f"{_ASYNC} $dst `,` $src `:` type($dst) `,` type($src) attr-dict"

    def verify_(self) -> None:
        if element_of(self.dst.type) != element_of(self.src.type):
            raise VerifyException("the source and the destination must have one element type")
        dst, src = shape_of(self.dst.type), shape_of(self.src.type)
        if len(dst) != len(src) or any(
            a != b and DYNAMIC_INDEX not in (a, b) for a, b in zip(dst, src, strict=True)
        ):
            raise VerifyException("the source and the destination must have one shape")


@irdl_op_definition
class MemsetOp(IRDLOperation):
    name = "gpu.memset"

    dependencies = var_operand_def(AsyncTokenType)
    dst = operand_def(MemRefType)
    value = operand_def()
    token = opt_result_def(AsyncTokenType)
    traits = traits_def(MemoryWriteEffect())

    custom_directives = (Async,)
    assembly_format = f"{_ASYNC} $dst `,` $value `:` type($dst) `,` type($value) attr-dict"

    def verify_(self) -> None:
        if element_of(self.dst.type) != self.value.type:
            raise VerifyException("the value must have the memref's element type")


class RegistrationOp(IRDLOperation):
    """Map host memory into the device's address space, or undo that."""

    memref = operand_def(UnrankedMemRefType)

    assembly_format = "$memref attr-dict `:` type($memref)"


@irdl_op_definition
class HostRegisterOp(RegistrationOp):
    name = "gpu.host_register"


@irdl_op_definition
class HostUnregisterOp(RegistrationOp):
    name = "gpu.host_unregister"
