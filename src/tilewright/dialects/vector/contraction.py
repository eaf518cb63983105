"""Multiplying and accumulating."""

from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    AffineMapAttr,
    AnyFloat,
    ArrayAttr,
    DictionaryAttr,
    IntegerType,
    Signedness,
    StringAttr,
    VectorType,
    i1,
)
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineDimExpr
from xdsl.irdl import (
    AnyAttr,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import (
    assemble,
    parse_operands,
    parse_types,
    print_attributes,
    write,
)
from tilewright.dialects.vector.attributes import (
    ADD,
    CombiningKindAttr,
    IteratorType,
    IteratorTypeAttr,
)
from tilewright.dialects.vector.shapes import (
    RANKED,
    Dim,
    Where,
    dims_of,
    rank_of,
    require_type,
    vector_of,
)
from tilewright.dialects.vector.traits import MaskableOp, PureOp
from tilewright.ir.types import element_of, is_scalable, require_same_element, with_element


@irdl_op_definition
class ContractionOp(PureOp, MaskableOp):
    """acc + the sum of lhs × rhs over the reduction loops. The maps give each operand's indices."""

    name = "vector.contract"
    T: ClassVar = VarConstraint("T", AnyAttr())

    lhs = operand_def(RANKED)
    rhs = operand_def(RANKED)
    acc = operand_def(T)
    result = result_def(T)
    indexing_maps = prop_def(ArrayAttr[AffineMapAttr])
    iterator_types = prop_def(ArrayAttr[IteratorTypeAttr])
    kind = prop_def(CombiningKindAttr, default_value=ADD)

    def loops(self) -> list[tuple[int, ...]]:
        """For lhs, rhs and acc: the loop that indexes each dimension."""
        return [
            tuple(r.position for r in map.data.results if isinstance(r, AffineDimExpr))
            for map in self.indexing_maps
        ]

    def expected_mask_type(self) -> Attribute:
        lhs, rhs, _ = self.loops()
        dims: dict[int, Dim] = dict(
            zip(lhs + rhs, dims_of(self.lhs.type) + dims_of(self.rhs.type), strict=True)
        )
        return vector_of(i1, (dims[loop] for loop in sorted(dims)))

    def verify_(self) -> None:
        require_same_element(self.lhs.type, self.rhs.type)
        element = element_of(self.lhs.type)
        if isinstance(element, IntegerType) and element.signedness.data != Signedness.SIGNLESS:
            raise VerifyException(f"integers must be signless, but these are {element}")
        self._verify_maps()
        self._verify_loops()
        self.kind.require_element(self.acc.type)

    def _verify_maps(self) -> None:
        if len(self.indexing_maps) != 3:
            raise VerifyException("expected an indexing map for each of lhs, rhs and acc")
        extents: dict[int, int] = {}
        for map, loops, operand in zip(
            self.indexing_maps, self.loops(), self.operands, strict=True
        ):
            dims = dims_of(operand.type)
            if (map.data.num_dims, map.data.num_symbols) != (len(self.iterator_types), 0):
                raise VerifyException(f"{map} must have one dimension per iterator, and no symbols")
            if not len(set(loops)) == len(map.data.results) == len(dims):
                raise VerifyException(f"{map} must give one loop per dimension of {operand.type}")
            for loop, (size, _) in zip(loops, dims, strict=True):
                if extents.setdefault(loop, size) != size:
                    raise VerifyException(f"loop d{loop} has sizes {extents[loop]} and {size}")

    def _verify_loops(self) -> None:
        lhs, rhs, _ = map(set, self.loops())
        iterators = [iterator.data for iterator in self.iterator_types]
        for loop in range(len(iterators)):
            if loop not in lhs | rhs:
                raise VerifyException(f"loop d{loop} indexes neither lhs nor rhs")
        contracted = {loop for loop in lhs & rhs if iterators[loop] is IteratorType.REDUCTION}
        if not contracted:
            raise VerifyException("expected a reduction loop that indexes both lhs and rhs")
        all_contracted = len(contracted) == len(iterators)
        if all_contracted == isinstance(self.acc.type, VectorType):
            raise VerifyException("acc must be a scalar if and only if every loop is contracted")
        if all_contracted and element_of(self.acc.type) != self.acc.type:
            raise VerifyException(f"expected a scalar acc, but got {self.acc.type}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        traits = parser.parse_attribute()
        if not isinstance(traits, DictionaryAttr):
            parser.raise_error("expected a dictionary with indexing_maps and iterator_types")
        operands = parse_operands(parser)
        attributes = {**traits.data, **parser.parse_optional_attr_dict()}
        if isinstance(iterators := attributes.get("iterator_types"), ArrayAttr):
            attributes["iterator_types"] = ArrayAttr(map(_iterator_type, iterators))
        types = parse_types(parser, ":", ",", "into")
        values = parser.resolve_operands(operands, types, parser.pos)
        return assemble(cls, values, types[-1:], attributes)

    def print(self, printer: Printer) -> None:
        names = ArrayAttr(StringAttr(iterator.data.value) for iterator in self.iterator_types)
        traits = {"indexing_maps": self.indexing_maps, "iterator_types": names, "kind": self.kind}
        write(printer, " ", DictionaryAttr(traits), " ", self.operands)
        print_attributes(printer, self, elide=traits)
        write(printer, " : ", self.lhs.type, ", ", self.rhs.type, " into ", self.result.type)


def _iterator_type(attribute: Attribute) -> Attribute:
    """The custom syntax spells iterator types as strings. The verifier rejects other ones."""
    if isinstance(attribute, StringAttr) and attribute.data in list(IteratorType):
        return IteratorTypeAttr(IteratorType(attribute.data))
    return attribute


@irdl_op_definition
class OuterProductOp(PureOp, MaskableOp):
    """acc[i, j] combined with lhs[i] × rhs[j]. With a scalar rhs, acc[i] with lhs[i] × rhs."""

    name = "vector.outerproduct"

    lhs = operand_def(RANKED)
    rhs = operand_def()
    acc = opt_operand_def(RANKED)
    result = result_def(RANKED)
    kind = prop_def(CombiningKindAttr, default_value=ADD)

    def expected_mask_type(self) -> Attribute:
        return with_element(self.result.type, i1)

    def verify_(self) -> None:
        lhs, rhs, result = self.lhs.type, self.rhs.type, self.result.type
        require_same_element(lhs, result)
        require_same_element(rhs, result)
        is_outer = isinstance(rhs, VectorType)
        if rank_of(lhs) != 1 or (is_outer and rank_of(rhs) != 1):
            raise VerifyException("expected 1-D vectors, or a 1-D vector and a scalar")
        if dims_of(result) != dims_of(lhs) + dims_of(rhs):
            raise VerifyException(f"{result} is not the product of {lhs} and {rhs}")
        if is_outer and is_scalable(lhs) and not is_scalable(rhs):
            raise VerifyException("if lhs is scalable, rhs must be too")
        if self.acc is not None:
            require_type("acc", self.acc.type, result)
        self.kind.require_element(result)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parse_operands(parser)
        attributes = parser.parse_optional_attr_dict()
        lhs, rhs = parse_types(parser, ":", ",")
        if not rank_of(lhs):
            parser.raise_error(f"expected lhs to be a 1-D vector, but it is {lhs}")
        result = vector_of(element_of(lhs), dims_of(lhs) + dims_of(rhs))
        types = [lhs, rhs, result] if len(operands) > 2 else [lhs, rhs]
        first, second, *acc = parser.resolve_operands(operands, types, parser.pos)
        return assemble(cls, [first, second, acc], [result], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.operands)
        if self.acc is None:
            print_attributes(printer, self)
        else:  # Like MLIR, spell out even the default kind.
            printer.print_op_attributes({"kind": self.kind, **self.attributes})
        write(printer, " : ", self.lhs.type, ", ", self.rhs.type)


_FLOATS = Where(
    "a vector of floats",
    lambda t: isinstance(t, VectorType) and isinstance(t.element_type, AnyFloat),
)


@irdl_op_definition
class FMAOp(PureOp):
    """lhs × rhs + acc, rounded once."""

    name = "vector.fma"
    T: ClassVar = VarConstraint("T", _FLOATS)

    lhs = operand_def(T)
    rhs = operand_def(T)
    acc = operand_def(T)
    result = result_def(T)

    assembly_format = "$lhs `,` $rhs `,` $acc attr-dict `:` type($lhs)"
