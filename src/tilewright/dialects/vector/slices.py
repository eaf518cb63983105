"""Reading and replacing a box within a vector."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import I64, ArrayAttr, IntegerAttr, i64
from xdsl.ir import Attribute
from xdsl.irdl import (
    ParsePropInAttrDict,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.vector.shapes import (
    RANKED,
    Dim,
    Where,
    dims_of,
    rank_of,
    require_type,
    vector_of,
)
from tilewright.dialects.vector.traits import PureOp
from tilewright.ir.types import element_of, is_scalable, require_same_element, shape_of

I64Array = ArrayAttr[IntegerAttr[I64]]


def i64_array(values: Sequence[int]) -> I64Array:
    """The form that offsets, sizes and strides take."""
    return ArrayAttr(IntegerAttr(value, i64) for value in values)


def i64_values(array: I64Array) -> tuple[int, ...]:
    return tuple(each.value.data for each in array)


def _verify_span(offset: int, part: Dim, whole: Dim) -> None:
    if offset < 0 or part.size < 1 or offset + part.size > whole.size:
        raise VerifyException(f"{part} elements from {offset} do not fit a dimension of {whole}")
    if (part.scalable or whole.scalable) and part != whole:
        raise VerifyException(f"a slice must take a scalable dimension whole: {part} of {whole}")


def _verify_strides(strides: I64Array) -> None:
    if any(stride != 1 for stride in i64_values(strides)):
        raise VerifyException("strides must be 1")


@irdl_op_definition
class ExtractStridedSliceOp(PureOp):
    """Offsets and sizes cover the leading dimensions. The other ones are taken whole."""

    name = "vector.extract_strided_slice"

    source = operand_def(RANKED)
    result = result_def(RANKED)
    offsets = prop_def(I64Array)
    sizes = prop_def(I64Array)
    strides = prop_def(I64Array)

    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = "$source attr-dict `:` type($source) `to` type($result)"

    def verify_(self) -> None:
        source, dims = self.source.type, list(dims_of(self.source.type))
        if not len(self.offsets) == len(self.sizes) == len(self.strides) <= len(dims):
            raise VerifyException(
                f"offsets, sizes and strides must have one length, of at most {len(dims)}"
            )
        _verify_strides(self.strides)
        spans = zip(i64_values(self.offsets), i64_values(self.sizes), strict=True)
        for axis, (offset, size) in enumerate(spans):
            part = dims[axis]._replace(size=size)
            _verify_span(offset, part, dims[axis])
            dims[axis] = part
        require_type("the result", self.result.type, vector_of(element_of(source), dims))


@irdl_op_definition
class InsertStridedSliceOp(PureOp):
    """A source of lower rank spans the trailing dimensions."""

    name = "vector.insert_strided_slice"
    T: ClassVar = VarConstraint("T", RANKED)

    source = operand_def(RANKED)
    dest = operand_def(T)
    result = result_def(T)
    offsets = prop_def(I64Array)
    strides = prop_def(I64Array)

    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = "$source `,` $dest attr-dict `:` type($source) `into` type($dest)"

    def verify_(self) -> None:
        require_same_element(self.source.type, self.dest.type)
        part, whole = dims_of(self.source.type), dims_of(self.dest.type)
        if len(part) > len(whole):
            raise VerifyException(f"{self.source.type} has a higher rank than {self.dest.type}")
        if (len(self.offsets), len(self.strides)) != (len(whole), len(part)):
            raise VerifyException(f"expected {len(whole)} offsets and {len(part)} strides")
        _verify_strides(self.strides)
        leading = len(whole) - len(part)
        for axis, offset in enumerate(i64_values(self.offsets)):
            if axis < leading:
                _verify_span(offset, Dim(1), Dim(whole[axis].size))
            else:
                _verify_span(offset, part[axis - leading], whole[axis])


_ROW = Where("a 1-D vector", lambda t: rank_of(t) == 1)
_SCALABLE_ROW = Where("a scalable 1-D vector", lambda t: rank_of(t) == 1 and is_scalable(t))


class _ScalableSlice(PureOp):
    """If the part is scalable, its position is multiplied by vscale as well."""

    pos = prop_def(IntegerAttr[I64])

    def _verify_part(self, part: Attribute, whole: Attribute) -> None:
        require_same_element(part, whole)
        position, (length,) = self.pos.value.data, shape_of(part)
        if position % (1 << 64) % length:  # MLIR reads the position as unsigned
            raise VerifyException(f"position {position} is not a multiple of the length of {part}")


@irdl_op_definition
class ScalableExtractOp(_ScalableSlice):
    name = "vector.scalable.extract"

    source = operand_def(_SCALABLE_ROW)
    result = result_def(_ROW)

    assembly_format = "$source `[` $pos `]` attr-dict `:` type($result) `from` type($source)"

    def verify_(self) -> None:
        self._verify_part(self.result.type, self.source.type)


@irdl_op_definition
class ScalableInsertOp(_ScalableSlice):
    name = "vector.scalable.insert"
    T: ClassVar = VarConstraint("T", _SCALABLE_ROW)

    source = operand_def(_ROW)
    dest = operand_def(T)
    result = result_def(T)

    assembly_format = (
        "$source `,` $dest `[` $pos `]` attr-dict `:` type($source) `into` type($dest)"
    )

    def verify_(self) -> None:
        self._verify_part(self.source.type, self.dest.type)
