"""MLIR's rules for builtin types, which xDSL does not check."""

from typing import Any

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    AnyFloat,
    ComplexType,
    DictionaryAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    NoneAttr,
    StridedLayoutAttr,
    StringAttr,
    TensorType,
    UnrankedMemRefType,
    UnrankedTensorType,
    UnregisteredAttr,
    VectorType,
)
from xdsl.ir import Attribute, BuiltinAttribute, TypeAttribute
from xdsl.ir.affine import AffineMap
from xdsl.utils.exceptions import VerifyException

from tilewright.ir.verbatim import Verbatim

_MAX_WIDTH = 2**24 - 1
_SCALARS = IntegerType | IndexType | AnyFloat
_MEMREFS = MemRefType | UnrankedMemRefType
_ELEMENTS: dict[type, Any] = {
    VectorType: _SCALARS,
    **dict.fromkeys([TensorType, UnrankedTensorType], _SCALARS | ComplexType | VectorType),
    **dict.fromkeys(_MEMREFS.__args__, _SCALARS | ComplexType | VectorType | _MEMREFS),
}


def checked(type: Any) -> TypeAttribute:
    """The type, less a default layout or memory space, which MLIR doesn't tell from none."""
    if isinstance(type, IntegerType) and type.bitwidth > _MAX_WIDTH:
        raise VerifyException(f"integer bitwidth is limited to {_MAX_WIDTH} bits")
    elements = _ELEMENTS.get(type.__class__)
    if elements and not _is_one_of(type.element_type, elements):
        raise VerifyException(f"{type.element_type} cannot be the element type of {type}")
    if isinstance(type, VectorType | TensorType | MemRefType):
        smallest = 1 if isinstance(type, VectorType) else DYNAMIC_INDEX
        if not all(smallest <= size < 2**63 for size in type.get_shape()):
            raise VerifyException(f"a size of {type} is out of range")
    if isinstance(type, MemRefType):
        return MemRefType(type.element_type, type.shape, _layout(type), _memory_space(type))
    if isinstance(type, UnrankedMemRefType):
        return UnrankedMemRefType(type.element_type, _memory_space(type))
    unchanged: TypeAttribute = type
    return unchanged


def _is_one_of(attribute: Attribute, builtin: Any) -> bool:
    """Whatever a dialect defines gets the benefit of the doubt."""
    is_builtin = isinstance(attribute, BuiltinAttribute)
    return not is_builtin or isinstance(attribute, builtin | Verbatim | UnregisteredAttr)


def _layout(type: MemRefType[Any]) -> Any:
    layout, rank = type.layout, type.get_num_dims()
    if isinstance(layout, StridedLayoutAttr):
        if len(layout.strides) != rank:
            raise VerifyException("expected the number of strides to match the rank")
        if any(abs(each or 0) >= 2**63 for each in (*layout.get_strides(), layout.get_offset())):
            raise VerifyException("a stride or the offset doesn't fit in 64 bits")
    if isinstance(layout, AffineMapAttr):
        if layout.data.num_dims != rank:
            raise VerifyException("expected the layout's number of dimensions to match the rank")
        if layout.data == AffineMap.identity(rank):
            return NoneAttr()
    return layout


def _memory_space(type: MemRefType[Any] | UnrankedMemRefType[Any]) -> Attribute:
    space = type.memory_space
    if not _is_one_of(space, NoneAttr | IntegerAttr | StringAttr | DictionaryAttr):
        raise VerifyException(f"{space} cannot be a memory space")
    return NoneAttr() if isinstance(space, IntegerAttr) and not space.value.data else space
