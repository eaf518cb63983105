"""Buffers that a kernel declares: `workgroup(%a : memref<...>) private(%b : memref<...>)`.

They are the last arguments of its body, the workgroup ones first.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

from xdsl.dialects.builtin import I64, ArrayAttr, DictionaryAttr, IntegerAttr, MemRefType
from xdsl.ir import Attribute, BlockArgument
from xdsl.irdl import IRDLOperation, opt_attr_def, region_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import write
from tilewright.dialects.gpu.attributes import AddressSpace, AddressSpaceAttr

AttrsOfEach: TypeAlias = ArrayAttr[DictionaryAttr]


def attrs_of_each(dictionaries: Sequence[dict[str, Attribute]]) -> AttrsOfEach | None:
    return ArrayAttr(map(DictionaryAttr, dictionaries)) if any(dictionaries) else None


def parse_arguments(parser: Parser) -> tuple[list[Parser.Argument], AttrsOfEach | None]:
    """`(%a: type {attributes}, ...)`"""
    dictionaries: list[dict[str, Attribute]] = []

    def parse_one() -> Parser.Argument:
        argument = parser.parse_argument()
        dictionaries.append(parser.parse_optional_dictionary_attr_dict())
        argument.location = parser.parse_optional_location() or argument.location
        return argument

    arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_one)
    return arguments, attrs_of_each(dictionaries)


def parse_attributions(
    parser: Parser, space: AddressSpace
) -> tuple[list[Parser.Argument], AttrsOfEach | None]:
    return parse_arguments(parser) if parser.parse_optional_keyword(space.value) else ([], None)


def print_typed(
    printer: Printer, items: Sequence[BlockArgument | Attribute], attrs: AttrsOfEach | None
) -> None:
    """`(%a: type {attributes}, ...)`, or the same for bare types."""

    def print_one(position: int) -> None:
        item = items[position]
        write(printer, *((item, ": ", item.type) if isinstance(item, BlockArgument) else (item,)))
        if attrs is not None and position < len(attrs):
            printer.print_op_attributes(attrs.data[position].data)

    with printer.in_parens():
        printer.print_list(range(len(items)), print_one)


def print_attributions(
    printer: Printer,
    space: AddressSpace,
    buffers: Sequence[BlockArgument],
    attrs: AttrsOfEach | None = None,
) -> None:
    if buffers:
        write(printer, f" {space.value}")
        print_typed(printer, buffers, attrs)


class KernelOp(IRDLOperation, ABC):
    """An op whose body runs on the device and may declare buffers."""

    body = region_def()
    workgroup_attributions = opt_attr_def(IntegerAttr[I64])

    @property
    @abstractmethod
    def leading_argument_count(self) -> int:
        """How many of the body's arguments come before the buffers."""

    @property
    def arguments(self) -> Sequence[BlockArgument]:
        return self.body.blocks[0].args

    @property
    def _first_private(self) -> int:
        count = self.workgroup_attributions
        return self.leading_argument_count + (0 if count is None else count.value.data)

    @property
    def workgroup_buffers(self) -> Sequence[BlockArgument]:
        return self.arguments[self.leading_argument_count : self._first_private]

    @property
    def private_buffers(self) -> Sequence[BlockArgument]:
        return self.arguments[self._first_private :]

    def verify_(self) -> None:
        if not self.body.blocks:
            raise VerifyException("expected a body")
        if not self.leading_argument_count <= self._first_private <= len(self.arguments):
            raise VerifyException("the body has too few arguments")
        for space, buffers in (
            (AddressSpace.WORKGROUP, self.workgroup_buffers),
            (AddressSpace.PRIVATE, self.private_buffers),
        ):
            for buffer in buffers:
                if not isinstance(buffer.type, MemRefType):
                    raise VerifyException(f"a {space} attribution must be a memref")
                # A numbered space belongs to one target, and cannot be checked here.
                declared = buffer.type.memory_space
                if isinstance(declared, AddressSpaceAttr) and declared.data != space:
                    raise VerifyException(f"a {space} attribution must be in {space} memory")
