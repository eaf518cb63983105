"""The `linalg` dialect's matmul, on memrefs."""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import AffineMapAttr, AnyFloat, ArrayAttr, IntegerType, MemRefType
from xdsl.ir import Attribute, Block, Dialect, Region, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, MemoryReadEffect, MemoryWriteEffect, Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import assemble, parse_operands, print_attributes, write
from tilewright.ir.layouts import may_be_equal
from tilewright.ir.registry import op_class
from tilewright.ir.types import bits_of, element_of, integer, shape_of

_MATMUL_MAPS = ArrayAttr(
    AffineMapAttr(AffineMap.from_callable(access))
    for access in (lambda m, n, k: (m, k), lambda m, n, k: (k, n), lambda m, n, k: (m, n))
)


@irdl_op_definition
class YieldOp(IRDLOperation):
    name = "linalg.yield"

    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())

    assembly_format = "attr-dict ($values^ `:` type($values))?"


@irdl_op_definition
class MatmulOp(IRDLOperation):
    """`linalg.matmul ins(%a, %b : ...) outs(%c : ...)` adds A @ B to C, in the type of C.

    Its body is one step of one sum. The custom form leaves it out, since the types imply it.
    """

    name = "linalg.matmul"

    inputs = var_operand_def()
    outputs = var_operand_def()
    indexing_maps = prop_def(ArrayAttr, default_value=_MATMUL_MAPS)
    body = region_def("single_block")
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_group(keyword: str) -> Sequence[SSAValue]:
            parser.parse_keyword(keyword)
            with parser.in_parens():
                names = parse_operands(parser)
                parser.parse_punctuation(":")
                types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
                return parser.resolve_operands(names, types, parser.pos)

        attributes = parser.parse_optional_attr_dict()
        inputs, outputs = parse_group("ins"), parse_group("outs")
        body = _implied_body(inputs, outputs)
        return assemble(cls, [inputs, outputs], [], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        print_attributes(printer, self)
        for keyword, group in ("ins", self.inputs), ("outs", self.outputs):
            write(printer, f" {keyword}(", group, " : ", group.types, ")")

    def verify_(self) -> None:
        body = _implied_body(self.inputs, self.outputs)
        if self.indexing_maps != _MATMUL_MAPS or not self.body.is_structurally_equivalent(body):
            raise VerifyException("only the default indexing maps and casts are supported")
        a, b, c = map(shape_of, self.operand_types)
        if not may_be_equal((a[0], b[1], a[1]), (*c, b[0])):
            raise VerifyException("the shapes must be M x K, K x N and M x N")


def _implied_body(inputs: Sequence[SSAValue], outputs: Sequence[SSAValue]) -> Region:
    types = [each.type for each in (*inputs, *outputs)]
    are_matrices = all(isinstance(type, MemRefType) and len(type.shape) == 2 for type in types)
    if (len(inputs), len(outputs)) != (2, 1) or not are_matrices:
        raise VerifyException("supports only two inputs and one output, all memrefs of rank 2")
    block = Block(arg_types=map(element_of, types))
    *factors, total = block.args
    is_float = isinstance(total.type, AnyFloat)

    def add(name: str, *operands: SSAValue) -> SSAValue:
        block.add_op(op := op_class(name).create(operands=operands, result_types=[total.type]))
        return op.results[0]

    if not all(_widens(factor.type, total.type) for factor in factors):
        raise VerifyException("supports only floats or signless integers that C's type can widen")
    extend, suffix = ("arith.extf", "f") if is_float else ("arith.extsi", "i")
    widened = [each if each.type == total.type else add(extend, each) for each in factors]
    product = add(f"arith.mul{suffix}", *widened)
    block.add_op(YieldOp.create(operands=[add(f"arith.add{suffix}", total, product)]))
    return Region(block)


def _widens(narrow: Attribute, wide: Attribute) -> bool:
    pair = narrow, wide
    are_floats = all(isinstance(each, AnyFloat) for each in pair)
    are_integers = all(
        isinstance(each, IntegerType) and each == integer(each.bitwidth) for each in pair
    )
    fits = narrow == wide or bits_of(narrow) < bits_of(wide)
    return (are_floats or (are_integers and bits_of(wide) > 1)) and fits


DIALECT = Dialect("linalg", [MatmulOp, YieldOp])
