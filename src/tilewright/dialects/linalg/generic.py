"""`linalg.generic`, which spells out its maps, its loops and its body."""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DictionaryAttr, StringAttr, TensorType
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import assemble, write
from tilewright.dialects.linalg.attributes import IteratorType, IteratorTypeAttr
from tilewright.dialects.linalg.structured import StructuredOp
from tilewright.dialects.linalg.syntax import parse_ins_and_outs, print_ins_and_outs, print_results
from tilewright.dialects.scf.regions import parse_result_types


class SegmentedOp(StructuredOp):
    """One that records how many of its operands are inputs."""

    inputs = var_operand_def()
    outputs = var_operand_def()
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @property
    def outs(self) -> Sequence[SSAValue]:
        return self.outputs


@irdl_op_definition
class GenericOp(SegmentedOp):
    name = "linalg.generic"

    indexing_maps = prop_def(ArrayAttr[AffineMapAttr])
    iterator_types = prop_def(ArrayAttr[IteratorTypeAttr])
    doc = opt_prop_def(StringAttr)
    library_call = opt_prop_def(StringAttr)

    @classmethod
    def of(
        cls,
        ins: Sequence[SSAValue],
        outs: Sequence[SSAValue],
        maps: Sequence[AffineMap],
        iterators: Sequence[IteratorType],
        body: Region,
    ) -> Self:
        properties = {
            "indexing_maps": ArrayAttr(map(AffineMapAttr, maps)),
            "iterator_types": ArrayAttr(map(IteratorTypeAttr, iterators)),
        }
        results = [each.type for each in outs if isinstance(each.type, TensorType)]
        return assemble(cls, [ins, outs], [results], properties, regions=[body])

    @property
    def maps(self) -> Sequence[AffineMap]:
        return [each.data for each in self.indexing_maps]

    @property
    def iterators(self) -> Sequence[IteratorType]:
        return [each.data for each in self.iterator_types]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        traits = parser.parse_attribute()
        if not isinstance(traits, DictionaryAttr):
            raise VerifyException("expected {indexing_maps = [...], iterator_types = [...]}")
        attributes = dict(traits.data)
        if isinstance(names := attributes.get("iterator_types"), ArrayAttr):
            attributes["iterator_types"] = ArrayAttr(map(_iterator, names))
        ins, outs = parse_ins_and_outs(parser)
        if parser.parse_optional_keyword("attrs"):
            parser.parse_punctuation("=")
            attributes |= parser.parse_optional_attr_dict()
        body = parser.parse_region()
        results = parse_result_types(parser)
        return assemble(cls, [ins, outs], [results], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        traits = {k: v for k, v in self.properties.items() if k != "operandSegmentSizes"}
        traits["iterator_types"] = ArrayAttr(StringAttr(each.value) for each in self.iterators)
        printer.print_op_attributes(traits)
        print_ins_and_outs(printer, self)
        if self.attributes:
            write(printer, " attrs =")
            printer.print_op_attributes(self.attributes)
        write(printer, " ")
        printer.print_region(self.body)
        print_results(printer, self)


def _iterator(name: Attribute) -> Attribute:
    if not isinstance(name, StringAttr):
        return name
    if name.data not in list(IteratorType):
        raise VerifyException(f'an iterator type is "parallel" or "reduction", not {name}')
    return IteratorTypeAttr(IteratorType(name.data))


OPS: list[type[Operation]] = [GenericOp]
