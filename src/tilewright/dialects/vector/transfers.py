"""Moving a tile between a vector and a memref or tensor, whose edges it may cross."""

from collections.abc import Sequence
from itertools import compress
from typing import ClassVar, Self, cast

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    BoolAttr,
    IndexType,
    MemRefType,
    TensorType,
    VectorType,
    i1,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineMap
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_result_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.shaped import verify_indices
from tilewright.dialects.common.syntax import (
    assemble,
    parse_indices,
    parse_types,
    print_attributes,
    write,
)
from tilewright.dialects.vector.shapes import (
    MASK,
    MEMREF_OR_TENSOR,
    Dim,
    dims_of,
    is_number,
    parse_vector_type,
    rank_of,
    require_type,
    vector_of,
)
from tilewright.dialects.vector.traits import MaskableOp, ReadsUnlessTensor, WritesUnlessTensor
from tilewright.ir.types import bits_of, element_of, shape_of

_PROPERTIES = "in_bounds", "permutation_map"
_BROADCAST = AffineConstantExpr(0)


def _transfer_rank(source: Attribute, vector: Attribute) -> int:
    """Where the source's elements are vectors, they fill the trailing dimensions."""
    return rank_of(vector) - rank_of(element_of(source))


def _default_map(source: Attribute, vector: Attribute) -> AffineMapAttr:
    """The vector follows the source's last dimensions."""
    source_rank, rank = len(shape_of(source)), _transfer_rank(source, vector)
    if not 0 <= rank <= source_rank:
        raise VerifyException(f"a transfer between {source} and {vector} needs a permutation_map")
    return AffineMapAttr(AffineMap.minor_identity(source_rank, rank))


def _properties(
    source: Attribute,
    vector: Attribute,
    in_bounds: Attribute | None,
    permutation_map: Attribute | None,
) -> dict[str, Attribute]:
    if permutation_map is None:
        permutation_map = _default_map(source, vector)
    if not isinstance(permutation_map, AffineMapAttr):
        raise VerifyException(f"expected an affine map, but got {permutation_map}")
    if in_bounds is None:
        in_bounds = ArrayAttr([BoolAttr.from_bool(False)] * len(permutation_map.data.results))
    return {"in_bounds": in_bounds, "permutation_map": permutation_map}


def _axes(map: AffineMap) -> list[int | None]:
    for result in map.results:
        if not isinstance(result, AffineDimExpr) and result != _BROADCAST:
            raise VerifyException(f"each result of permutation_map must be a dimension or 0: {map}")
    return [r.position if isinstance(r, AffineDimExpr) else None for r in map.results]


def _mask_type(map: AffineMap, vector: Attribute) -> Attribute:
    """A mask is in the source's order of dimensions, and has none for a broadcast."""
    dims = {a: dim for a, dim in zip(_axes(map), dims_of(vector), strict=False) if a is not None}
    return vector_of(i1, [dims[axis] for axis in sorted(dims)] or [Dim(1)])


class _Transfer(MaskableOp):
    in_bounds = prop_def(ArrayAttr[BoolAttr])
    permutation_map = prop_def(AffineMapAttr)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @property
    def vector_type(self) -> Attribute:
        raise NotImplementedError

    def source_axes(self) -> list[int | None]:
        """For each dimension of the transfer: the source's that it follows, or None to repeat."""
        return _axes(self.permutation_map.data)

    def expected_mask_type(self) -> Attribute:
        return _mask_type(self.permutation_map.data, self.vector_type)

    def _verify(
        self, source: Attribute, indices: Sequence[SSAValue], mask: SSAValue | None
    ) -> None:
        vector, map = self.vector_type, self.permutation_map.data
        if "masked" in self.attributes:
            raise VerifyException("the attribute 'masked' has been replaced by in_bounds")
        verify_indices(source, indices)
        _verify_whole_elements(element_of(source), vector)
        if (map.num_dims, map.num_symbols) != (len(indices), 0):
            raise VerifyException(
                f"permutation_map must take {len(indices)} dimensions, no symbols"
            )
        rank = _transfer_rank(source, vector)
        if len(map.results) != rank:
            raise VerifyException(f"permutation_map must have {rank} results for {vector}")
        if len(self.in_bounds) != rank:
            raise VerifyException(f"in_bounds must have {rank} entries for {vector}")
        axes = [axis for axis in self.source_axes() if axis is not None]
        if len(set(axes)) != len(axes):
            raise VerifyException(f"permutation_map uses a dimension twice: {map}")
        if mask is not None:
            if isinstance(element_of(source), VectorType):
                raise VerifyException("a transfer of elements that are vectors takes no mask")
            require_type("the mask", mask.type, self.expected_mask_type())

    def _print_mask_and_attributes(self, printer: Printer, mask: SSAValue | None) -> None:
        if mask is not None:
            write(printer, ", ", mask)
        is_default = not any(self.in_bounds), self.permutation_map.data.is_minor_identity()
        print_attributes(printer, self, elide=list(compress(_PROPERTIES, is_default)))


def _verify_whole_elements(element: Attribute, vector: Attribute) -> None:
    def row_bits(type: Attribute) -> int:
        return bits_of(type) * (shape_of(type) or (1,))[-1]

    if rank_of(element) > rank_of(vector):
        raise VerifyException(f"the source's elements, {element}, have a higher rank than {vector}")
    if not row_bits(element) or row_bits(vector) % row_bits(element):
        raise VerifyException(f"a row of {vector} is not a whole number of {element}")


def _parse_mask(parser: Parser) -> UnresolvedOperand | None:
    return parser.parse_unresolved_operand() if parser.parse_optional_punctuation(",") else None


def _parse_source_type(parser: Parser, separator: str) -> Attribute:
    (type,) = parse_types(parser, separator)
    if not isinstance(type, MemRefType | TensorType):
        parser.raise_error(f"expected a ranked memref or tensor, but got {type}")
    return type


def _resolve_mask(
    parser: Parser,
    mask: UnresolvedOperand | None,
    properties: dict[str, Attribute],
    vector: Attribute,
) -> SSAValue | None:
    """The syntax leaves out the mask's type."""
    if mask is None:
        return None
    map = cast(AffineMapAttr, properties["permutation_map"]).data
    return parser.resolve_operand(mask, _mask_type(map, vector))


@irdl_op_definition
class TransferReadOp(_Transfer):
    """Lanes that are masked off, or lie past the end of a dimension, take the padding."""

    name = "vector.transfer_read"
    TAKES_PASSTHRU: ClassVar[bool] = True

    source = operand_def(MEMREF_OR_TENSOR)
    indices = var_operand_def(IndexType)
    padding = operand_def()
    mask = opt_operand_def(MASK)
    result = result_def(VectorType)
    traits = traits_def(ReadsUnlessTensor())

    def __init__(
        self,
        source: SSAValue,
        indices: Sequence[SSAValue],
        padding: SSAValue,
        result_type: Attribute,
        in_bounds: Attribute | None = None,
        permutation_map: Attribute | None = None,
        mask: SSAValue | None = None,
    ) -> None:
        super().__init__(
            operands=[source, indices, padding, mask],
            result_types=[result_type],
            properties=_properties(source.type, result_type, in_bounds, permutation_map),
        )

    @property
    def vector_type(self) -> Attribute:
        return self.result.type

    def verify_(self) -> None:
        element = element_of(self.source.type)
        if not is_number(element_of(element)):
            raise VerifyException(f"cannot read elements of type {element}")
        self._verify(self.source.type, self.indices, self.mask)
        require_type("the padding", self.padding.type, element)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source, indices = parser.parse_unresolved_operand(), parse_indices(parser)
        parser.parse_punctuation(",")
        padding, mask = parser.parse_unresolved_operand(), _parse_mask(parser)
        attributes = parser.parse_optional_attr_dict()
        source_type, type = _parse_source_type(parser, ":"), parse_vector_type(parser, ",")
        properties = _properties(source_type, type, *map(attributes.get, _PROPERTIES))
        operands: list[SSAValue | list[SSAValue] | None] = [
            parser.resolve_operand(source, source_type),
            indices,
            parser.resolve_operand(padding, element_of(source_type)),
            _resolve_mask(parser, mask, properties, type),
        ]
        return assemble(cls, operands, [type], attributes | properties)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.source, "[", self.indices, "], ", self.padding)
        self._print_mask_and_attributes(printer, self.mask)
        write(printer, " : ", self.source.type, ", ", self.result.type)


@irdl_op_definition
class TransferWriteOp(_Transfer):
    """Lanes that are masked off, or lie past the end of a dimension, are dropped."""

    name = "vector.transfer_write"

    vector = operand_def(VectorType)
    source = operand_def(MEMREF_OR_TENSOR)
    indices = var_operand_def(IndexType)
    mask = opt_operand_def(MASK)
    result = opt_result_def(TensorType)
    traits = traits_def(WritesUnlessTensor())

    def __init__(
        self,
        vector: SSAValue,
        source: SSAValue,
        indices: Sequence[SSAValue],
        in_bounds: Attribute | None = None,
        permutation_map: Attribute | None = None,
        mask: SSAValue | None = None,
    ) -> None:
        super().__init__(
            operands=[vector, source, indices, mask],
            result_types=[source.type if isinstance(source.type, TensorType) else None],
            properties=_properties(source.type, vector.type, in_bounds, permutation_map),
        )

    @property
    def vector_type(self) -> Attribute:
        return self.vector.type

    def verify_(self) -> None:
        self._verify(self.source.type, self.indices, self.mask)
        if None in self.source_axes():
            raise VerifyException("a write cannot broadcast a dimension")
        if isinstance(self.source.type, TensorType) != (self.result is not None):
            raise VerifyException("expected a result if and only if the destination is a tensor")
        if self.result is not None:
            require_type("the result", self.result.type, self.source.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        vector = parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        source, indices = parser.parse_unresolved_operand(), parse_indices(parser)
        mask, attributes = _parse_mask(parser), parser.parse_optional_attr_dict()
        type, source_type = parse_vector_type(parser, ":"), _parse_source_type(parser, ",")
        properties = _properties(source_type, type, *map(attributes.get, _PROPERTIES))
        operands: list[SSAValue | list[SSAValue] | None] = [
            parser.resolve_operand(vector, type),
            parser.resolve_operand(source, source_type),
            indices,
            _resolve_mask(parser, mask, properties, type),
        ]
        result = source_type if isinstance(source_type, TensorType) else None
        return assemble(cls, operands, [result], attributes | properties)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.vector, ", ", self.source, "[", self.indices, "]")
        self._print_mask_and_attributes(printer, self.mask)
        write(printer, " : ", self.vector.type, ", ", self.source.type)


Transfer = TransferReadOp | TransferWriteOp
