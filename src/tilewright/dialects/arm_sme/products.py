"""The plain outer product, and those that widen their inputs and sum two or four products."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar, Self, TypeAlias

from xdsl.dialects.builtin import bf16, f16, f32, i8, i16, i32, i64
from xdsl.ir import Attribute
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import Pure

from tilewright.dialects.arm_sme.attributes import ADD, CombiningKind, CombiningKindAttr
from tilewright.dialects.arm_sme.tile_op import TileOp, require, require_match
from tilewright.dialects.arm_sme.tile_types import mask_of, register, square_of
from tilewright.dialects.common.syntax import assemble, parse_types, write
from tilewright.ir.types import bits_of, element_of

_Optional: TypeAlias = UnresolvedOperand | None


class _Product(TileOp):
    """Without `acc`, the tile starts at zero."""

    CLAUSES: ClassVar[tuple[str, ...]] = ("acc", "masks")  # optional, and read in any order

    lhs = operand_def()
    rhs = operand_def()
    lhs_mask = opt_operand_def()
    rhs_mask = opt_operand_def()
    acc = opt_operand_def()
    result = result_def()
    traits = traits_def(Pure())
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def verify_(self) -> None:
        super().verify_()
        require_match(self.rhs, self.lhs.type, "all of {lhs, rhs} have same type")
        require(
            (self.lhs_mask is None) == (self.rhs_mask is None),
            "both `lhsMask` and `rhsMask` should be provided or neither",
        )
        if self.lhs_mask is not None:
            mask = mask_of(self.lhs.type)
            require_match(self.lhs_mask, mask, "lhsMask has i1 element type and same shape as lhs")
            require_match(self.rhs_mask, mask, "rhsMask has i1 element type and same shape as rhs")
        require_match(self.acc, self.result.type, "`result` and `acc` have the same type")

    @classmethod
    def parse_result_type(cls, parser: Parser, lhs: Attribute) -> Attribute:
        raise NotImplementedError

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        lhs = parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        rhs = parser.parse_unresolved_operand()
        kind, lhs_mask, rhs_mask, acc = _parse_clauses(parser, set(cls.CLAUSES))
        attributes = parser.parse_optional_attr_dict()
        if kind is not None:
            attributes["kind"] = kind
        lhs_type, rhs_type = parse_types(parser, ":", ",")
        tile, mask = cls.parse_result_type(parser, lhs_type), mask_of(lhs_type)
        typed = (lhs, lhs_type), (rhs, rhs_type), (lhs_mask, mask), (rhs_mask, mask), (acc, tile)
        operands = [parser.resolve_operand(name, type) if name else None for name, type in typed]
        return assemble(cls, operands, [tile], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", (self.lhs, self.rhs))
        if isinstance(self, OuterProductOp) and self.kind != ADD:
            write(printer, f" kind<{self.kind.data}>")
        if self.acc is not None:
            write(printer, " acc(", self.acc, ")")
        if self.lhs_mask is not None and self.rhs_mask is not None:
            write(printer, " masks(", (self.lhs_mask, self.rhs_mask), ")")
        printer.print_op_attributes(self.attributes)
        write(printer, " : ", (self.lhs.type, self.rhs.type))


def _parse_clauses(
    parser: Parser, unread: set[str]
) -> tuple[Attribute | None, _Optional, _Optional, _Optional]:
    """The kind, the two masks and the accumulator."""
    kind = lhs_mask = rhs_mask = acc = None
    while keyword := parser.parse_optional_keyword_in(unread):
        unread.remove(keyword)
        if keyword == "kind":
            kind = CombiningKindAttr(CombiningKindAttr.parse_parameter(parser))
            continue
        with parser.in_parens():
            if keyword == "acc":
                acc = parser.parse_optional_unresolved_operand()
            else:
                lhs_mask = parser.parse_optional_unresolved_operand()
                parser.parse_punctuation(",")
                rhs_mask = parser.parse_optional_unresolved_operand()
    return kind, lhs_mask, rhs_mask, acc


@irdl_op_definition
class OuterProductOp(_Product):
    """acc[i, j] ± lhs[i] × rhs[j] where both masks are set, and acc[i, j] elsewhere."""

    name = "arm_sme.outerproduct"
    CLAUSES: ClassVar = ("kind", "acc", "masks")

    kind = prop_def(CombiningKindAttr, default_value=ADD)

    def verify_(self) -> None:
        super().verify_()
        row = register(element_of(self.tile_type))
        require_match(self.lhs, row, "`lhs` has the type of a slice of `result`")

    @classmethod
    def parse_result_type(cls, parser: Parser, lhs: Attribute) -> Attribute:
        return square_of(lhs)


class Extension(StrEnum):
    """How a narrow element is read. The values are the `arith` ops that do the same."""

    FLOAT = "arith.extf"
    SIGNED = "arith.extsi"
    UNSIGNED = "arith.extui"


@dataclass(frozen=True)
class Widening:
    """A family of two ops: one adds to the accumulator and one subtracts from it."""

    prefix: str
    ways: int
    lhs: Extension
    rhs: Extension
    elements: tuple[tuple[Attribute, Attribute], ...]  # each input's element, and its tile's


_F, _S, _U = Extension
_QUADRUPLED = (i8, i32), (i16, i64)

WIDENINGS = (
    Widening("f", 2, _F, _F, ((f16, f32), (bf16, f32))),
    Widening("s", 2, _S, _S, ((i16, i32),)),
    Widening("u", 2, _U, _U, ((i16, i32),)),
    Widening("s", 4, _S, _S, _QUADRUPLED),
    Widening("u", 4, _U, _U, _QUADRUPLED),
    Widening("su", 4, _S, _U, _QUADRUPLED),
    Widening("us", 4, _U, _S, _QUADRUPLED),
)


def widenings(*, sme2: bool) -> list[Widening]:
    """Those that a machine has. The 2-way integer products came with SME2."""
    return [each for each in WIDENINGS if sme2 or each.ways == 4 or each.lhs is _F]


class WideningProductOp(_Product):
    """acc[i, j] ± the sum over k < ways of lhs[ways·i + k] × rhs[ways·j + k].

    An input that is masked off counts as zero. An element for which no k has both masks set keeps
    its value.
    """

    WIDENING: ClassVar[Widening]
    KIND: ClassVar[CombiningKind]

    def verify_(self) -> None:
        super().verify_()
        inputs, tiles = zip(*self.WIDENING.elements, strict=True)
        for value, allowed in (
            (self.lhs, [register(element) for element in inputs]),
            (self.result, [square_of(register(element)) for element in tiles]),
        ):
            if value.type not in allowed:
                self.require_type(value, False, " or ".join(dict.fromkeys(map(str, allowed))))
        ways = self.WIDENING.ways
        require(
            bits_of(self.tile_type) == bits_of(self.lhs.type) * ways,
            f"tile element size equals input element size * {ways}",
        )

    @classmethod
    def parse_result_type(cls, parser: Parser, lhs: Attribute) -> Attribute:
        return parse_types(parser, "into")[0]

    def print(self, printer: Printer) -> None:
        super().print(printer)
        write(printer, " into ", self.result.type)


def _define(widening: Widening, kind: CombiningKind) -> type[WideningProductOp]:
    class Op(WideningProductOp):
        name = f"arm_sme.{widening.prefix}mop{kind[0]}_{widening.ways}way"
        WIDENING: ClassVar = widening
        KIND: ClassVar = kind

    return irdl_op_definition(Op)


WIDENING_OPS = {
    (widening, kind): _define(widening, kind) for widening in WIDENINGS for kind in CombiningKind
}
