"""Loads and stores that do not check bounds. Those with a mask touch only the lanes it sets."""

from collections.abc import Sequence

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    BoolAttr,
    IndexType,
    IntegerAttr,
    MemRefType,
    TensorType,
    VectorType,
    i1,
    i64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    ParsePropInAttrDict,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    opt_result_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.shaped import verify_indices
from tilewright.dialects.vector.shapes import (
    INDEX_VECTOR,
    MASK,
    MEMREF_OR_TENSOR,
    RANKED,
    Dim,
    Where,
    dims_of,
    rank_of,
    require_type,
)
from tilewright.dialects.vector.traits import (
    MaskableOp,
    PureOp,
    ReadsUnlessTensor,
    WritesUnlessTensor,
)
from tilewright.ir.layouts import (
    Layout,
    has_unit_last_stride,
    is_row_major,
    layout_of,
    packed_strides,
)
from tilewright.ir.types import (
    element_of,
    is_scalable,
    require_same_element,
    shape_of,
    with_element,
)


def _is_alignment(attribute: Attribute) -> bool:
    if not isinstance(attribute, IntegerAttr) or attribute.type != i64:
        return False
    return attribute.value.data > 0 and attribute.value.data.bit_count() == 1


class _Access(IRDLOperation):
    alignment = opt_prop_def(Where("an alignment that is an i64 power of two", _is_alignment))

    irdl_options = (ParsePropInAttrDict(),)


def _verify_unmasked(base: Attribute, indices: Sequence[SSAValue], vector: Attribute) -> None:
    assert isinstance(base, MemRefType)
    if base.element_type != vector:
        require_same_element(base, vector)
    verify_indices(base, indices)
    if rank_of(vector) > len(base.shape):
        raise VerifyException(f"{vector} has a higher rank than {base}")
    if any(dim != Dim(1) for dim in dims_of(vector)) and not has_unit_last_stride(base):
        raise VerifyException(f"the last dimension of {base} must have stride 1")


@irdl_op_definition
class LoadOp(_Access):
    name = "vector.load"

    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    result = result_def(VectorType)
    nontemporal = opt_prop_def(BoolAttr)
    traits = traits_def(MemoryReadEffect())

    assembly_format = "$base `[` $indices `]` attr-dict `:` type($base) `,` type($result)"

    def verify_(self) -> None:
        _verify_unmasked(self.base.type, self.indices, self.result.type)


@irdl_op_definition
class StoreOp(_Access):
    name = "vector.store"

    vector = operand_def(VectorType)
    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    nontemporal = opt_prop_def(BoolAttr)
    traits = traits_def(MemoryWriteEffect())

    assembly_format = (
        "$vector `,` $base `[` $indices `]` attr-dict `:` type($base) `,` type($vector)"
    )

    def verify_(self) -> None:
        _verify_unmasked(self.base.type, self.indices, self.vector.type)


def _verify_same_shape(first: Attribute, second: Attribute) -> None:
    if shape_of(first) != shape_of(second):
        raise VerifyException(f"{first} and {second} differ in shape")


def _verify_packing_mask(mask: Attribute, vector: Attribute) -> None:
    if is_scalable(mask):
        raise VerifyException(f"expected a fixed-length mask, but got {mask}")
    if shape_of(mask)[0] != shape_of(vector)[0]:
        raise VerifyException(f"{mask} and {vector} differ in their first dimension")


class _MaskedLoad(_Access):
    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    mask = operand_def(MASK)
    pass_thru = operand_def(RANKED)
    result = result_def(RANKED)
    traits = traits_def(MemoryReadEffect())

    assembly_format = (
        "$base `[` $indices `]` `,` $mask `,` $pass_thru attr-dict"
        " `:` type($base) `,` type($mask) `,` type($pass_thru) `into` type($result)"
    )

    def verify_(self) -> None:
        require_same_element(self.base.type, self.result.type)
        verify_indices(self.base.type, self.indices)
        require_type("pass_thru", self.pass_thru.type, self.result.type)


@irdl_op_definition
class MaskedLoadOp(_MaskedLoad):
    name = "vector.maskedload"

    def verify_(self) -> None:
        super().verify_()
        _verify_same_shape(self.mask.type, self.result.type)


@irdl_op_definition
class ExpandLoadOp(_MaskedLoad):
    """Consecutive elements of memory go to the lanes that the mask sets."""

    name = "vector.expandload"

    def verify_(self) -> None:
        super().verify_()
        _verify_packing_mask(self.mask.type, self.result.type)


class _MaskedStore(_Access):
    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    mask = operand_def(MASK)
    vector = operand_def(RANKED)
    traits = traits_def(MemoryWriteEffect())

    assembly_format = (
        "$base `[` $indices `]` `,` $mask `,` $vector attr-dict"
        " `:` type($base) `,` type($mask) `,` type($vector)"
    )

    def verify_(self) -> None:
        require_same_element(self.base.type, self.vector.type)
        verify_indices(self.base.type, self.indices)


@irdl_op_definition
class MaskedStoreOp(_MaskedStore):
    name = "vector.maskedstore"

    def verify_(self) -> None:
        super().verify_()
        _verify_same_shape(self.mask.type, self.vector.type)


@irdl_op_definition
class CompressStoreOp(_MaskedStore):
    """The lanes that the mask sets go to consecutive elements of memory."""

    name = "vector.compressstore"

    def verify_(self) -> None:
        super().verify_()
        _verify_packing_mask(self.mask.type, self.vector.type)


def _verify_scattered(op: "GatherOp | ScatterOp", vector: Attribute) -> None:
    require_same_element(op.base.type, vector)
    verify_indices(op.base.type, op.offsets)
    _verify_same_shape(op.indices.type, vector)
    _verify_same_shape(op.mask.type, vector)


@irdl_op_definition
class GatherOp(_Access, MaskableOp):
    """Each lane reads the element that lies its index past base[offsets]."""

    name = "vector.gather"

    base = operand_def(MEMREF_OR_TENSOR)
    offsets = var_operand_def(IndexType)
    indices = operand_def(INDEX_VECTOR)
    mask = operand_def(MASK)
    pass_thru = operand_def(RANKED)
    result = result_def(RANKED)
    traits = traits_def(ReadsUnlessTensor())

    assembly_format = (
        "$base `[` $offsets `]` ` ` `[` $indices `]` `,` $mask `,` $pass_thru attr-dict `:`"
        " type($base) `,` type($indices) `,` type($mask) `,` type($pass_thru) `into` type($result)"
    )

    def expected_mask_type(self) -> Attribute:
        return with_element(self.indices.type, i1)

    def verify_(self) -> None:
        _verify_scattered(self, self.result.type)
        require_type("pass_thru", self.pass_thru.type, self.result.type)


@irdl_op_definition
class ScatterOp(_Access):
    """Each lane writes the element that lies its index past base[offsets]."""

    name = "vector.scatter"

    base = operand_def(MEMREF_OR_TENSOR)
    offsets = var_operand_def(IndexType)
    indices = operand_def(INDEX_VECTOR)
    mask = operand_def(MASK)
    vector = operand_def(RANKED)
    result = opt_result_def(TensorType)
    traits = traits_def(WritesUnlessTensor())

    assembly_format = (
        "$base `[` $offsets `]` ` ` `[` $indices `]` `,` $mask `,` $vector attr-dict `:`"
        " type($base) `,` type($indices) `,` type($mask) `,` type($vector) (`->` type($result)^)?"
    )

    def verify_(self) -> None:
        _verify_scattered(self, self.vector.type)


@irdl_op_definition
class TypeCastOp(PureOp):
    """The same buffer, with trailing dimensions moved between the memref and its vectors."""

    name = "vector.type_cast"

    memref = operand_def(MemRefType)
    result = result_def(MemRefType)

    assembly_format = "$memref attr-dict `:` type($memref) `to` type($result)"

    def verify_(self) -> None:
        source, result = self.memref.type, self.result.type
        assert isinstance(source, MemRefType) and isinstance(result, MemRefType)
        if DYNAMIC_INDEX in source.get_shape():
            raise VerifyException(f"{source} must have a static shape")
        for type in source, result:
            if not _is_packed(type):
                raise VerifyException(f"{type} must have the identity layout")
        if source.memory_space != result.memory_space:
            raise VerifyException(f"{source} and {result} differ in memory space")
        require_same_element(source.element_type, result.element_type)
        if _flat_shape(source) != _flat_shape(result):
            raise VerifyException(f"{source} and {result} differ in their dimensions")


def _is_packed(type: MemRefType) -> bool:
    if not type.shape:  # MLIR sees no identity in `strided<[]>`.
        return is_row_major(type)
    return layout_of(type) == Layout(packed_strides(type.get_shape()))


def _flat_shape(type: MemRefType) -> tuple[int, ...]:
    return type.get_shape() + shape_of(element_of(type))
