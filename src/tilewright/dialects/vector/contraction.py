"""`vector.contract`."""

from enum import auto
from typing import ClassVar, Self

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DictionaryAttr, StringAttr, VectorType
from xdsl.dialects.utils import EnumAttribute
from xdsl.dialects.vector import CombiningKindAttr, CombiningKindFlag
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineDimExpr
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.types import shape_of

ADD = CombiningKindAttr(CombiningKindFlag.ADD)


class IteratorType(StrEnum):
    PARALLEL = auto()
    REDUCTION = auto()


@irdl_attr_definition
class IteratorTypeAttr(EnumAttribute[IteratorType]):
    name = "vector.iterator_type"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> IteratorType:
        with parser.in_angle_brackets():
            return super().parse_parameter(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_op_definition
class ContractionOp(IRDLOperation):
    """acc + the sum of lhs × rhs over the reduction loops. The maps give each operand's indices."""

    name = "vector.contract"
    T: ClassVar = VarConstraint("T", AnyAttr())

    lhs = operand_def(VectorType)
    rhs = operand_def(VectorType)
    acc = operand_def(T)
    result = result_def(T)
    indexing_maps = prop_def(ArrayAttr[AffineMapAttr])
    iterator_types = prop_def(ArrayAttr[IteratorTypeAttr])
    kind = prop_def(CombiningKindAttr, default_value=ADD)
    traits = traits_def(Pure())

    def loops(self) -> list[tuple[int, ...]]:
        """For lhs, rhs and acc: the loop that indexes each dimension."""
        return [
            tuple(r.position for r in map.data.results if isinstance(r, AffineDimExpr))
            for map in self.indexing_maps
        ]

    def verify_(self) -> None:
        if len(self.indexing_maps) != 3:
            raise VerifyException("expected an indexing map for each of lhs, rhs and acc")
        extents: dict[int, int] = {}
        for map, loops, operand in zip(
            self.indexing_maps, self.loops(), self.operands, strict=True
        ):
            shape = shape_of(operand.type)
            if (map.data.num_dims, map.data.num_symbols) != (len(self.iterator_types), 0):
                raise VerifyException(f"{map} must have one dimension per iterator, and no symbols")
            if not len(set(loops)) == len(map.data.results) == len(shape):
                raise VerifyException(f"{map} must give one loop per dimension of {operand.type}")
            for loop, size in zip(loops, shape, strict=True):
                if extents.setdefault(loop, size) != size:
                    raise VerifyException(f"loop d{loop} has sizes {extents[loop]} and {size}")
        lhs, rhs, acc = self.loops()
        for loop, iterator in enumerate(self.iterator_types):
            if (loop in acc) != (iterator.data is IteratorType.PARALLEL):
                raise VerifyException("acc must be indexed by exactly the parallel loops")
            if loop not in lhs + rhs:
                raise VerifyException(f"loop d{loop} indexes neither lhs nor rhs")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        traits = parser.parse_attribute()
        if not isinstance(traits, DictionaryAttr):
            parser.raise_error("expected a dictionary with indexing_maps and iterator_types")
        operands = parser.parse_comma_separated_list(
            parser.Delimiter.NONE, parser.parse_unresolved_operand
        )
        attributes = {**traits.data, **parser.parse_optional_attr_dict()}
        properties: dict[str, Attribute] = {
            name: attributes.pop(name)
            for name in ("indexing_maps", "iterator_types", "kind")
            if name in attributes
        }
        if isinstance(iterators := properties.get("iterator_types"), ArrayAttr):
            properties["iterator_types"] = ArrayAttr(map(_iterator_type, iterators))
        parser.parse_punctuation(":")
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        parser.parse_keyword("into")
        types.append(parser.parse_type())
        return cls.create(
            operands=parser.resolve_operands(operands, types, parser.pos),
            result_types=types[-1:],
            properties=properties,
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        names = ArrayAttr(StringAttr(iterator.data.value) for iterator in self.iterator_types)
        printer.print_op_attributes({**self.properties, "iterator_types": names})
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_op_attributes(self.attributes)
        printer.print_string(f" : {self.lhs.type}, {self.rhs.type} into {self.result.type}")


def _iterator_type(attribute: Attribute) -> Attribute:
    """The custom syntax spells iterator types as strings. The verifier rejects other ones."""
    if isinstance(attribute, StringAttr) and attribute.data in list(IteratorType):
        return IteratorTypeAttr(IteratorType(attribute.data))
    return attribute
