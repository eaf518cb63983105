"""`pack` and `unpack`, which move between a tensor and its tiles."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC, DenseArrayBase, TensorType, i64
from xdsl.dialects.utils import parse_dynamic_index_list_without_types
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.shaped import mixed, verify_mixed
from tilewright.dialects.common.syntax import assemble, parse_types, print_attributes, write
from tilewright.dialects.linalg.structured import DestinationOp, Shape
from tilewright.dialects.linalg.syntax import numbers_in, parse_numbers
from tilewright.ir.layouts import may_be_equal
from tilewright.ir.types import INDEX, element_of, require_same_element, shape_of, verify_types


class TilingOp(DestinationOp):
    """The packed tensor's outer axes count tiles, in `order()`. Its inner axes lie within one."""

    PACKS: ClassVar[bool]

    source = operand_def(TensorType)  # each op repeats these, to put them before its own
    dest = operand_def(TensorType)
    outer_dims_perm = opt_prop_def(DenseArrayBase.constr(i64))
    inner_dims_pos = prop_def(DenseArrayBase.constr(i64))
    static_inner_tiles = prop_def(DenseArrayBase.constr(i64))

    @property
    def ins(self) -> Sequence[SSAValue]:
        return [self.source]

    @property
    def outs(self) -> Sequence[SSAValue]:
        return [self.dest]

    @property
    def padding(self) -> SSAValue | None:
        return None

    def _dynamic_tiles(self) -> Sequence[SSAValue]:
        return self.operands[2 if self.padding is None else 3 :]

    def tiles(self) -> dict[int, SSAValue | int]:
        """The size of a tile along each axis that is tiled, in the order of the inner axes."""
        sizes = mixed(self.static_inner_tiles, self._dynamic_tiles())
        return dict(zip(numbers_in(self.inner_dims_pos), sizes, strict=True))

    def order(self) -> list[int]:
        """For each outer axis, the axis of the unpacked tensor whose tiles it counts."""
        rank = len(shape_of((self.source if self.PACKS else self.dest).type))
        return numbers_in(self.outer_dims_perm) or list(range(rank))

    def verify_shapes(self, source: Shape, dest: Shape, tiles: Sequence[int]) -> None:
        """Any of the numbers may be dynamic."""
        unpacked, packed = (source, dest) if self.PACKS else (dest, source)
        counts = list(unpacked)
        for axis, tile in zip(self.tiles(), tiles, strict=True):
            if DYNAMIC != tile <= 0:
                raise VerifyException(f"a tile cannot have size {tile}")
            if DYNAMIC in (tile, size := unpacked[axis]):
                counts[axis] = DYNAMIC
            elif size % tile and self.PACKS and self.padding is None:
                raise VerifyException(f"needs a padding_value, since {tile} does not divide {size}")
            else:
                counts[axis] = -(-size // tile)
        if not may_be_equal(packed, expected := (*(counts[i] for i in self.order()), *tiles)):
            found, wanted = (
                "x".join("?" if size == DYNAMIC else str(size) for size in shape)
                for shape in (packed, expected)
            )
            raise VerifyException(f"the packed tensor must have the sizes {wanted}, not {found}")

    def verify_(self) -> None:
        self.verify_destinations()
        source, dest = self.source.type, self.dest.type
        require_same_element(source, dest)
        if self.padding is not None:
            verify_types("the padding_value", [self.padding.type], [element_of(source)])
        every = range(len(shape_of(source if self.PACKS else dest)))
        tiles = verify_mixed(self.static_inner_tiles, self._dynamic_tiles())
        axes = numbers_in(self.inner_dims_pos)
        if not len({*axes} & {*every}) == len(axes) == len(tiles):
            raise VerifyException(
                f"inner_dims_pos needs another axis below {len(every)} for each tile"
            )
        if sorted(self.order()) != list(every):
            raise VerifyException(f"outer_dims_perm is no permutation of {len(every)} axes")
        self.verify_shapes(shape_of(source), shape_of(dest), tiles)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        names, padding = [parser.parse_unresolved_operand()], None
        if cls.PACKS and parser.parse_optional_keyword("padding_value"):
            with parser.in_parens():
                name = parser.parse_unresolved_operand()
                padding = parser.resolve_operand(name, *parse_types(parser, ":"))
        attributes: dict[str, Attribute] = {}
        if parser.parse_optional_keyword("outer_dims_perm"):
            attributes["outer_dims_perm"] = parse_numbers(parser)
        parser.parse_keyword("inner_dims_pos")
        attributes["inner_dims_pos"] = parse_numbers(parser)
        parser.parse_keyword("inner_tiles")
        parser.parse_punctuation("=")
        dynamic, static = parse_dynamic_index_list_without_types(parser, dynamic_index=DYNAMIC)
        attributes["static_inner_tiles"] = DenseArrayBase.from_list(i64, static)
        parser.parse_keyword("into")
        names.append(parser.parse_unresolved_operand())
        attributes |= parser.parse_optional_attr_dict()
        source, dest = parser.resolve_operands(names, parse_types(parser, ":", "->"), parser.pos)
        tiles = [parser.resolve_operand(each, INDEX) for each in dynamic]
        operands = [source, dest, *[padding] * cls.PACKS, tiles]
        return assemble(cls, operands, [[dest.type]], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.source)
        if self.padding is not None:
            write(printer, " padding_value(", self.padding, " : ", self.padding.type, ")")
        if order := numbers_in(self.outer_dims_perm):
            write(printer, f" outer_dims_perm = {order}")
        tiles = self.tiles()
        write(printer, f" inner_dims_pos = {[*tiles]} inner_tiles = [", tiles.values(), "]")
        write(printer, " into ", self.dest)
        print_attributes(printer, self, self.properties)
        write(printer, " : ", self.source.type, " -> ", self.dest.type)


@irdl_op_definition
class PackOp(TilingOp):
    name = "linalg.pack"
    PACKS: ClassVar = True

    source = operand_def(TensorType)
    dest = operand_def(TensorType)
    padding_value = opt_operand_def()
    inner_tiles = var_operand_def(INDEX)
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @property
    def padding(self) -> SSAValue | None:
        return self.padding_value


@irdl_op_definition
class UnpackOp(TilingOp):
    name = "linalg.unpack"
    PACKS: ClassVar = False

    source = operand_def(TensorType)
    dest = operand_def(TensorType)
    inner_tiles = var_operand_def(INDEX)


OPS: list[type[Operation]] = [PackOp, UnpackOp]
