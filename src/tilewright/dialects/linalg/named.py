"""The ops of the table, and `contract` and `elementwise`, whose attributes complete their rows."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseIntOrFPElementsAttr,
    i64,
)
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap
from xdsl.irdl import irdl_op_definition, opt_prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import assemble, print_attributes, write
from tilewright.dialects.linalg.attributes import Cast, CastAttr, FunctionAttr, IteratorType
from tilewright.dialects.linalg.generic import SegmentedOp
from tilewright.dialects.linalg.scalars import Scalars
from tilewright.dialects.linalg.structured import (
    YieldOp,
    iterators_for,
    operand_element,
    operand_shape,
)
from tilewright.dialects.linalg.syntax import parse_ins_and_outs, print_ins_and_outs, print_results
from tilewright.dialects.linalg.table import TABLE, Row, elementwise
from tilewright.dialects.scf.regions import parse_result_types
from tilewright.ir.types import element_of

_MEMO = "linalg.memoized_indexing_maps"  # mlir-opt's cache, which shows in its generic form


@irdl_op_definition
class NamedOp(SegmentedOp):
    """Its custom form leaves out the body, since the types imply it."""

    name = "named"
    ROW: ClassVar[Row]

    cast = opt_prop_def(CastAttr)
    dilations = opt_prop_def(DenseIntOrFPElementsAttr)
    indexing_maps = opt_prop_def(ArrayAttr[AffineMapAttr])
    kind = opt_prop_def(FunctionAttr)
    strides = opt_prop_def(DenseIntOrFPElementsAttr)

    @classmethod
    def row(cls, properties: Mapping[str, Attribute]) -> Row:
        return cls.ROW

    @classmethod
    def of(
        cls,
        ins: Sequence[SSAValue],
        outs: Sequence[SSAValue],
        results: Sequence[Attribute],
        attributes: Mapping[str, Attribute],
    ) -> Self:
        row = cls.row(attributes)
        _verify_counts(row, ins, outs)
        is_unsigned = row.unsigned or (
            "cast" in row.options and attributes.get("cast") == CastAttr(Cast.CAST_UNSIGNED)
        )
        s = Scalars([operand_element(each.type) for each in (*ins, *outs)], unsigned=is_unsigned)
        s.block.add_op(YieldOp.create(operands=[row.body(s, *s.block.args)]))
        op = assemble(cls, [ins, outs], [results], attributes, regions=[Region(s.block)])
        if "indexing_maps" in row.options and op.indexing_maps is None:
            op.indexing_maps = ArrayAttr(map(AffineMapAttr, op.maps))
        return op

    @property
    def maps(self) -> Sequence[AffineMap]:
        if self.indexing_maps and "indexing_maps" in self.row(self.properties).options:
            return [each.data for each in self.indexing_maps]
        return self._default_maps()

    @property
    def iterators(self) -> Sequence[IteratorType]:
        return iterators_for(self._default_maps()[-1])

    def _default_maps(self) -> Sequence[AffineMap]:
        row, rank = self.row(self.properties), len(operand_shape(self.outs[0].type))
        steps = [
            tuple(each.get_values()) if each is not None and "strides" in row.options else None
            for each in (self.strides, self.dilations)
        ]
        return _maps(row.indices, rank, *steps)

    def verify_form(self) -> None:
        row = self.row(self.properties)
        _verify_counts(row, self.ins, self.outs)
        windows = row.indices.count("+")
        for name in {"strides", "dilations"} & {*row.options}:
            if (steps := getattr(self, name)) is None:
                continue
            if (element_of(steps.type), steps.get_shape()) != (i64, (windows,)):
                raise VerifyException(f"{name} must be a tensor<{windows}xi64>")
            if 0 in steps.get_values():
                raise VerifyException(f"{name} cannot be 0")
        if self.indexing_maps:
            self.verify_maps()

    def verify_maps(self) -> None:
        """A matmul's own maps may transpose or broadcast the operands."""
        for i, (map, default) in enumerate(zip(self.maps, self._default_maps(), strict=False)):
            indices = set(map.results)
            if len(indices) < len(map.results) or not indices <= set(default.results):
                raise VerifyException(f"indexing map {i} may only permute or drop from {default}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = {}
        for keyword in "kind", "indexing_maps":
            if parser.parse_optional_keyword(keyword):
                parser.parse_punctuation("=")
                attributes[keyword] = parser.parse_attribute()
        attributes |= parser.parse_optional_properties_dict() | parser.parse_optional_attr_dict()
        ins, outs = parse_ins_and_outs(parser)
        attributes |= parser.parse_optional_attr_dict()
        return cls.of(ins, outs, parse_result_types(parser), attributes)

    def print(self, printer: Printer) -> None:
        elided = [_MEMO]
        if "kind" in (options := self.row(self.properties).options):
            write(printer, " kind=", self.properties["kind"])
            elided.append("kind")
        if "indexing_maps" in options:
            if list(self.maps) != list(self._default_maps()):
                write(printer, " indexing_maps = ", self.properties["indexing_maps"])
            elided.append("indexing_maps")
        print_attributes(printer, self, elided)
        print_ins_and_outs(printer, self)
        print_results(printer, self)


class ContractOp(NamedOp):
    """A sum of products over each loop that the output lacks."""

    name = "linalg.contract"
    ROW = TABLE["matmul"]

    @property
    def iterators(self) -> Sequence[IteratorType]:
        return iterators_for(self.maps[-1])

    def _default_maps(self) -> Sequence[AffineMap]:
        return []

    def verify_form(self) -> None:
        _verify_counts(self.ROW, self.ins, self.outs)
        if len(self.indexing_maps or ()) != 3:
            raise VerifyException("needs three indexing_maps")
        if not all(map.is_projected_permutation() for map in self.maps):
            raise VerifyException("each indexing map must only permute or drop loops")
        a, b, out = (map.used_dims() for map in self.maps)
        if lone := (a ^ b) - out or out - a - b:
            raise VerifyException(f"only one operand uses loop d{min(lone)}")
        if not a - out:
            raise VerifyException("has no loop to sum over")


class ElementwiseOp(NamedOp):
    name = "linalg.elementwise"

    @classmethod
    def row(cls, properties: Mapping[str, Attribute]) -> Row:
        if not isinstance(kind := properties.get("kind"), FunctionAttr):
            raise VerifyException("needs kind=#linalg.elementwise_kind<...>")
        row = elementwise(kind.data)
        return Row(row.indices, row.body, options=("kind", "indexing_maps"))

    def verify_maps(self) -> None:
        """Any will do."""


def _verify_counts(row: Row, ins: Sequence[SSAValue], outs: Sequence[SSAValue]) -> None:
    if (len(ins), len(outs)) != (count := row.indices.count(",") + 1, 1):
        raise VerifyException(f"takes {count} ins and 1 outs, not {len(ins)} and {len(outs)}")


@lru_cache(maxsize=512)
def _maps(
    indices: str, rank: int, strides: Sequence[int] | None, dilations: Sequence[int] | None
) -> Sequence[AffineMap]:
    loops, *operands = (part.strip() for part in re.split(":|,|->", indices))
    if loops == "...":
        every = AffineMap.identity(rank)
        return [every if each else AffineMap(rank, 0, ()) for each in operands]
    steps = zip(strides or repeat(1), dilations or repeat(1), strict=False)

    def index(loop: str, offset: str) -> AffineExpr:
        if not offset:
            return AffineDimExpr(loops.index(loop))
        terms = zip((loop, offset), next(steps), strict=True)
        start, within = (index(x, "") if by == 1 else index(x, "") * by for x, by in terms)
        return start + within

    return [
        AffineMap(len(loops), 0, tuple(index(*x) for x in re.findall(r"(\w)(?:\+(\w))?", each)))
        for each in operands
    ]


OPS: list[type[Operation]] = [
    ContractOp,
    ElementwiseOp,
    *(
        type(f"{name.title()}Op", (NamedOp,), {"name": f"linalg.{name}", "ROW": row})
        for name, row in TABLE.items()
    ),
]
