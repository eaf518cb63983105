"""Making masks, and applying one to another op."""

from typing import Self

from xdsl.dialects.builtin import DenseArrayBase, IndexType, VectorType, i1, i64
from xdsl.ir import Attribute, Block, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, Pure, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import (
    assemble,
    parse_operands,
    parse_types,
    print_attributes,
    write,
)
from tilewright.dialects.vector.shapes import (
    MASK,
    Dim,
    Where,
    dims_of,
    rank_of,
    require_type,
)
from tilewright.dialects.vector.traits import MaskableOp, PureOp

_ANY_MASK = Where("a vector of i1", lambda t: isinstance(t, VectorType) and t.element_type == i1)


@irdl_op_definition
class ConstantMaskOp(PureOp):
    """True in the box of these sizes at the origin. A scalable dimension is all or nothing."""

    name = "vector.constant_mask"

    mask_dim_sizes = prop_def(DenseArrayBase.constr(i64))
    result = result_def(_ANY_MASK)

    assembly_format = "$mask_dim_sizes attr-dict `:` type($result)"

    def verify_(self) -> None:
        sizes, dims = self.mask_dim_sizes.get_values(), dims_of(self.result.type) or (Dim(1),)
        if len(sizes) != len(dims):
            raise VerifyException(f"expected {len(dims)} sizes for {self.result.type}")
        for size, dim in zip(sizes, dims, strict=True):
            if not 0 <= size <= dim.size:
                raise VerifyException(f"size {size} is outside a dimension of {dim}")
            if dim.scalable and size not in (0, dim.size):
                raise VerifyException(f"a dimension of {dim} must be all set or all clear")
        if any(sizes) and not all(sizes):
            raise VerifyException("if one size is 0, all must be")


@irdl_op_definition
class CreateMaskOp(PureOp):
    """True in the box of these sizes at the origin. Sizes are clamped to the vector's."""

    name = "vector.create_mask"

    mask_dim_sizes = var_operand_def(IndexType)
    result = result_def(_ANY_MASK)

    assembly_format = "$mask_dim_sizes attr-dict `:` type($result)"

    def verify_(self) -> None:
        if len(self.operands) != (count := rank_of(self.result.type) or 1):
            raise VerifyException(f"expected {count} sizes for {self.result.type}")


@irdl_op_definition
class YieldOp(IRDLOperation):
    name = "vector.yield"

    arguments = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())

    assembly_format = "attr-dict ($arguments^ `:` type($arguments))?"


@irdl_op_definition
class MaskOp(IRDLOperation):
    """Runs the one op in its body, if any, on the lanes that the mask sets."""

    name = "vector.mask"

    mask = operand_def(MASK)
    passthru = opt_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    @property
    def masked_op(self) -> Operation | None:
        first = self.body.block.first_op
        return None if isinstance(first, YieldOp) else first

    def verify_(self) -> None:
        block = self.body.block
        if block.args:
            raise VerifyException("the body takes no arguments")
        if not isinstance(terminator := block.last_op, YieldOp) or len(block.ops) > 2:
            raise VerifyException("expected at most one op to mask, and then vector.yield")
        if len(terminator.operands) != len(self.results):
            raise VerifyException(f"expected {len(self.results)} values to be yielded")
        if self.passthru is not None and self.passthru.type not in self.result_types[:1]:
            raise VerifyException("the passthru value must have the type of the result")
        if (op := self.masked_op) is None:
            return
        if not isinstance(op, MaskableOp):
            raise VerifyException(f"{op.name} cannot be masked")
        try:
            op.verify_()  # The type of its mask means nothing otherwise.
        except VerifyException as error:
            raise VerifyException(f"masks an invalid {op.name}: {error}") from None
        if tuple(terminator.operands) != op.results:
            raise VerifyException(f"expected the results of {op.name} to be yielded")
        for outer, inner in zip(self.results, op.results, strict=True):
            require_type("the result", outer.type, inner.type)
        require_type("the mask", self.mask.type, op.expected_mask_type())
        if self.passthru is not None and not op.TAKES_PASSTHRU:
            raise VerifyException(f"{op.name} takes no passthru value")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parse_operands(parser)
        body = parser.parse_region()
        if not body.blocks:
            body.add_block(Block())
        last = body.blocks[-1].last_op
        if not isinstance(last, YieldOp):
            body.blocks[-1].add_op(YieldOp.create(operands=last.results if last else ()))
        attributes = parser.parse_optional_attr_dict()
        types = parse_types(parser, ":")
        results = _parse_result_types(parser) if parser.parse_optional_punctuation("->") else []
        if len(operands) > 1:
            types += results[:1]
        mask, *passthru = parser.resolve_operands(operands, types, parser.pos)
        return assemble(cls, [mask, passthru], [results], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        # The masked op's results go unnamed. The yield shows only where nothing is masked.
        inner = next(iter(self.body.ops))
        write(printer, " ", self.operands, " { ", inner.name)
        inner.print(printer)
        write(printer, " }")
        print_attributes(printer, self)
        write(printer, " : ", self.mask.type)
        if len(self.results) == 1:
            write(printer, " -> ", self.result_types)
        elif self.results:
            write(printer, " -> (", self.result_types, ")")


def _parse_result_types(parser: Parser) -> list[Attribute]:
    """MLIR prints several types without parentheses, but reads them only with."""
    types = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    if types is None:
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
    return [*types]
