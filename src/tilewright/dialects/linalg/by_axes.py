"""`map`, `reduce`, `transpose` and `broadcast`, whose maps follow from a list of axes."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import DenseArrayBase, TensorType, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.irdl import irdl_op_definition, prop_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import assemble, print_attributes, write
from tilewright.dialects.linalg.structured import (
    StructuredOp,
    YieldOp,
    operand_element,
    operand_shape,
)
from tilewright.dialects.linalg.syntax import (
    numbers_in,
    parse_ins_and_outs,
    parse_numbers,
    print_ins_and_outs,
)
from tilewright.ir.registry import find_op


class _ByAxes(StructuredOp):
    AXES: ClassVar[str | None] = "dimensions"  # the property that lists them
    HAS_BODY: ClassVar[bool] = False  # in its custom form; if not, it only moves its input

    arrays = var_operand_def()

    @property
    def axes(self) -> list[int]:
        return numbers_in(self.properties.get(self.AXES or ""))

    def rank_of(self, operand: int) -> int:
        return len(operand_shape(self.operands[operand].type))

    def without_axes(self, rank: int) -> AffineMap:
        if len(set(self.axes) & set(range(rank))) < len(self.axes):
            raise VerifyException(f"{self.AXES} must be distinct axes below {rank}")
        return _selecting(rank, [axis for axis in range(rank) if axis not in self.axes])

    def verify_form(self) -> None:
        if not self.HAS_BODY and len(self.operands) != 2:
            raise VerifyException("takes one input and one output")

    @staticmethod
    def payload_operands(ins: Sequence[SSAValue], outs: Sequence[SSAValue]) -> list[SSAValue]:
        """What the op of the short form, `{ arith.addf }`, is applied to."""
        return [*ins]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        payload = _parse_payload(parser) if cls.HAS_BODY else None
        ins, outs = parse_ins_and_outs(parser)
        attributes: dict[str, Attribute] = {}
        if cls.AXES:
            parser.parse_keyword(cls.AXES)
            attributes[cls.AXES] = parse_numbers(parser)
        attributes |= parser.parse_optional_attr_dict()
        if cls.HAS_BODY and not payload:
            arguments = parser.parse_comma_separated_list(
                parser.Delimiter.PAREN, parser.parse_argument
            )
            body = parser.parse_region(arguments)
        else:
            body = cls._implied_body(ins, outs, payload)
        results = [each.type for each in outs if isinstance(each.type, TensorType)]
        op = assemble(cls, [[*ins, *outs]], [results], attributes, regions=[body])
        if len(op.outs) != len(outs):
            raise VerifyException(f"cannot have {len(ins)} ins and {len(outs)} outs")
        return op

    @classmethod
    def _implied_body(
        cls,
        ins: Sequence[SSAValue],
        outs: Sequence[SSAValue],
        payload: tuple[type[Operation], dict[str, Attribute]] | None,
    ) -> Region:
        if not outs:
            raise VerifyException("needs outs")
        block = Block(arg_types=[operand_element(each.type) for each in (*ins, *outs)])
        yielded: Sequence[SSAValue] = block.args[:1]
        if payload:
            op_type, attributes = payload
            inherent = op_type.get_irdl_definition().properties  # type: ignore[attr-defined]
            op = op_type.create(
                operands=cls.payload_operands(block.args[: len(ins)], block.args[len(ins) :]),
                result_types=[block.args[-1].type],
                properties={k: v for k, v in attributes.items() if k in inherent},
                attributes={k: v for k, v in attributes.items() if k not in inherent},
            )
            block.add_op(op)
            yielded = op.results
        block.add_op(YieldOp.create(operands=yielded))
        return Region(block)

    def print(self, printer: Printer) -> None:
        print_ins_and_outs(printer, self)
        if self.AXES:
            write(printer, f" {self.AXES} = {self.axes}")
        print_attributes(printer, self, [self.AXES or ""])
        if self.HAS_BODY:
            write(printer, " (")
            printer.print_list(self.body.block.args, printer.print_block_argument)
            write(printer, ") ")
            printer.print_region(self.body, print_entry_block_args=False)


def _parse_payload(parser: Parser) -> tuple[type[Operation], dict[str, Attribute]] | None:
    if not parser.parse_optional_punctuation("{"):
        return None
    name = parser.parse_identifier_or_str_literal()
    attributes = parser.parse_optional_attr_dict()
    parser.parse_punctuation("}")
    if not (op_type := find_op(name)):
        raise VerifyException(f"applies '{name}', which is unknown")
    return op_type, attributes


def _selecting(rank: int, axes: Sequence[int]) -> AffineMap:
    return AffineMap(rank, 0, tuple(map(AffineDimExpr, axes)))


@irdl_op_definition
class MapOp(_ByAxes):
    name = "linalg.map"
    AXES: ClassVar = None
    HAS_BODY: ClassVar = True

    @property
    def maps(self) -> Sequence[AffineMap]:
        return [AffineMap.identity(self.rank_of(-1))] * len(self.operands)


@irdl_op_definition
class ReduceOp(_ByAxes):
    name = "linalg.reduce"
    HAS_BODY: ClassVar = True

    dimensions = prop_def(DenseArrayBase.constr(i64))

    @property
    def outs(self) -> Sequence[SSAValue]:
        return self.operands[len(self.operands) // 2 :]

    @property
    def maps(self) -> Sequence[AffineMap]:
        rank, count = self.rank_of(0), len(self.outs)
        return [AffineMap.identity(rank)] * count + [self.without_axes(rank)] * count

    @staticmethod
    def payload_operands(ins: Sequence[SSAValue], outs: Sequence[SSAValue]) -> list[SSAValue]:
        return [*outs, *ins]

    def verify_form(self) -> None:
        if len(self.ins) != len(self.outs):
            raise VerifyException("needs as many ins as outs")
        if self.axes != sorted(self.axes):
            raise VerifyException("dimensions must be in increasing order")


@irdl_op_definition
class TransposeOp(_ByAxes):
    """Axis i of the output is axis `permutation[i]` of the input."""

    name = "linalg.transpose"
    AXES: ClassVar = "permutation"

    permutation = prop_def(DenseArrayBase.constr(i64))

    @property
    def maps(self) -> Sequence[AffineMap]:
        axes, rank = self.axes, self.rank_of(-1)
        if sorted(axes) != list(range(rank)):
            raise VerifyException(f"{axes} is no permutation of {rank} axes")
        inverse = [axes.index(axis) for axis in range(rank)]
        return [_selecting(rank, inverse), AffineMap.identity(rank)]


@irdl_op_definition
class BroadcastOp(_ByAxes):
    """`dimensions` are those that the output adds."""

    name = "linalg.broadcast"

    dimensions = prop_def(DenseArrayBase.constr(i64))

    @property
    def maps(self) -> Sequence[AffineMap]:
        rank = self.rank_of(-1)
        return [self.without_axes(rank), AffineMap.identity(rank)]


OPS: list[type[Operation]] = [BroadcastOp, MapOp, ReduceOp, TransposeOp]
