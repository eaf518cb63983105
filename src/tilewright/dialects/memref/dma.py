"""Copies between memory spaces that run while the program goes on. `affine` has the same two."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import AffineMapAttr, IntegerAttr, MemRefType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import assemble, parse_indices, parse_types, write
from tilewright.ir.types import INDEX, shape_of, verify_types

# A memref, the operands of its indices, and the map that they go through, if any.
Place = tuple[SSAValue[Any], Sequence[SSAValue[Any]], AffineMapAttr | None]


class DmaOp(IRDLOperation):
    """`%source[%i], %target[%j], %count, %tag[%k] : memref<...>, memref<...>, memref<...>`"""

    # Its operands in order: the name of each place's map, and None for a number.
    PARTS: ClassVar[tuple[str | None, ...]]

    values = var_operand_def()

    def parts(self) -> tuple[list[Place], list[SSAValue[Any]]]:
        """The places, and the numbers: a count, and perhaps a stride and the elements in one."""
        places, numbers, rest = list[Place](), [], list(self.values)
        for part in self.PARTS:
            if not rest or (part is not None) != isinstance(rest[0].type, MemRefType):
                raise VerifyException("expected a memref for each place, and a number of elements")
            if part is None:
                numbers.append(rest.pop(0))
                continue
            memref, map = rest.pop(0), self.attributes.get(part)
            map = map if isinstance(map, AffineMapAttr) else None
            rank = len(shape_of(memref.type))
            count = map.data.num_dims + map.data.num_symbols if map else rank
            if len(rest) < count or (map and len(map.data.results) != rank):
                raise VerifyException(f"expected an index for each dimension of {memref.type}")
            places.append((memref, rest[:count], map))
            del rest[:count]
        return places, numbers + rest

    def spaces(self) -> list[int]:
        found = (memref.type.memory_space for memref, _, _ in self.parts()[0])
        return [each.value.data if isinstance(each, IntegerAttr) else 0 for each in found]

    def verify_(self) -> None:
        places, numbers = self.parts()
        if len(numbers) not in (1, len(places)):
            raise VerifyException("expected a stride and the elements in one, or neither")
        indices = [each.type for each in (*numbers, *(i for _, at, _ in places for i in at))]
        verify_types("the indices and numbers", indices, [INDEX] * len(indices))
        if len({memref.type.element_type for memref, _, _ in places[:2]}) > 1:
            raise VerifyException("the source and the target differ in element type")

    @classmethod
    def parse_indices(cls, parser: Parser) -> tuple[Attribute | None, list[SSAValue]]:
        return None, parse_indices(parser)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands: list[Any] = []
        attributes, memrefs = dict[str, Attribute](), []
        for position, part in enumerate(cls.PARTS):
            if position:
                parser.parse_punctuation(",")
            if part is None:
                operands.append(parser.parse_operand(INDEX))
                continue
            memrefs.append(len(operands))
            operands.append(parser.parse_unresolved_operand())
            map, indices = cls.parse_indices(parser)
            operands += indices
            attributes |= {} if map is None else {part: map}
        while parser.parse_optional_punctuation(","):
            if name := parser.parse_optional_unresolved_operand():
                operands.append(parser.resolve_operand(name, INDEX))
        attributes |= parser.parse_optional_attr_dict()
        for at, type in zip(memrefs, parse_types(parser, *":,,"[: len(memrefs)]), strict=True):
            operands[at] = parser.resolve_operand(operands[at], type)
        return assemble(cls, [operands], [], attributes)

    def print_indices(self, printer: Printer, place: Place) -> None:
        write(printer, place[1])

    def print(self, printer: Printer) -> None:
        places, numbers = self.parts()
        remaining = iter(places)
        for position, part in enumerate(self.PARTS):
            write(printer, ", " if position else " ")
            if part is None:
                write(printer, numbers[0])
            else:
                write(printer, (place := next(remaining))[0], "[")
                self.print_indices(printer, place)
                write(printer, "]")
        write(printer, ", " * (len(numbers) > 1), numbers[1:])
        printer.print_op_attributes(
            {k: v for k, v in self.attributes.items() if k not in self.PARTS}
        )
        write(printer, " : ", [memref.type for memref, _, _ in places])


@irdl_op_definition
class DmaStartOp(DmaOp):
    name = "memref.dma_start"
    PARTS: ClassVar = "src_map", "dst_map", None, "tag_map"


@irdl_op_definition
class DmaWaitOp(DmaOp):
    name = "memref.dma_wait"
    PARTS: ClassVar = "tag_map", None


OPS: list[type[Operation]] = [DmaStartOp, DmaWaitOp]
