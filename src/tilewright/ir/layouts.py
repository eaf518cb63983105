"""The strides and offset of a memref type, and arithmetic on numbers that may be dynamic."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX as DYNAMIC,
    IntegerAttr,
    MemRefType,
    NoneAttr,
    StridedLayoutAttr,
    UnrankedMemRefType,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
)
from xdsl.irdl import base
from xdsl.utils.exceptions import VerifyException

MemRef: TypeAlias = MemRefType[Any]
ANY_MEMREF = base(MemRefType) | base(UnrankedMemRefType)


class Layout(NamedTuple):
    """In elements. What is known only at run time is `DYNAMIC`, as in a shape."""

    strides: tuple[int, ...]
    offset: int = 0

    def attribute(self) -> StridedLayoutAttr:
        *strides, offset = (None if n == DYNAMIC else n for n in (*self.strides, self.offset))
        return StridedLayoutAttr(strides, offset)


def times(a: int, b: int) -> int:
    return DYNAMIC if a and b and DYNAMIC in (a, b) else a * b


def plus(a: int, b: int) -> int:
    return DYNAMIC if DYNAMIC in (a, b) else a + b


def may_be_equal(first: Sequence[int], second: Sequence[int]) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a == b or DYNAMIC in (a, b) for a, b in pairs)


def packed_strides(shape: Sequence[int], innermost: int = 1) -> tuple[int, ...]:
    strides = []
    for size in reversed(shape):
        strides.append(innermost)
        innermost = times(innermost, size)
    return tuple(reversed(strides))


def is_row_major(type: MemRef) -> bool:
    """Whether the layout is left out, or is the identity map."""
    if isinstance(type.layout, StridedLayoutAttr):
        return layout_of(type) == Layout((1,))
    identity = tuple(map(AffineDimExpr, range(len(type.shape))))
    return isinstance(type.layout, NoneAttr) or type.layout.get_affine_map().results == identity


def layout_of(type: MemRef) -> Layout | None:
    """None for a layout that strides cannot describe, such as a tiled one."""
    if isinstance(type.layout, StridedLayoutAttr):
        numbers = *type.layout.get_strides(), type.layout.get_offset()
        *strides, offset = (DYNAMIC if number is None else number for number in numbers)
        return Layout(tuple(strides), offset)
    if isinstance(type.layout, NoneAttr) or is_row_major(type):
        return Layout(packed_strides(type.get_shape()))
    results, factors = type.layout.get_affine_map().results, [0] * (len(type.shape) + 1)
    if len(results) != 1 or not _collect_factors(results[0], 1, factors):
        return None
    return Layout(tuple(factors[:-1]), factors[-1])


def _collect_factors(expr: AffineExpr, scale: int, factors: list[int]) -> bool:
    """Add `expr * scale` to the factor of each dimension, and to the offset, which comes last."""
    if isinstance(expr, AffineDimExpr):
        factors[expr.position] = plus(factors[expr.position], scale)
    elif not isinstance(expr, AffineBinaryOpExpr):
        factors[-1] = plus(factors[-1], times(_number(expr), scale))
    elif expr.kind is AffineBinaryOpKind.Add:
        return all(_collect_factors(term, scale, factors) for term in (expr.lhs, expr.rhs))
    elif expr.kind is AffineBinaryOpKind.Mul and not expr.rhs.used_dims():
        return _collect_factors(expr.lhs, times(_number(expr.rhs), scale), factors)
    else:
        return False
    return True


def _number(expr: AffineExpr) -> int:
    return expr.value if isinstance(expr, AffineConstantExpr) else DYNAMIC


def has_unit_last_stride(type: MemRef) -> bool:
    layout = layout_of(type)
    return layout is not None and layout.strides[-1:] in ((), (1,))


def verified_layout(type: MemRef) -> Layout:
    if (layout := layout_of(type)) is None:
        raise VerifyException(f"{type} does not have a strided layout")
    return layout


def view_type(source: MemRef, shape: Iterable[int], layout: Layout | None) -> MemRef:
    """Another view of the same memory. Without a layout it is row-major."""
    attribute = NoneAttr() if layout is None else layout.attribute()
    return MemRefType(source.element_type, shape, attribute, source.memory_space)


def verify_same_memory(source: Any, result: Any) -> None:
    if source.element_type != result.element_type:
        raise VerifyException(f"{source} and {result} differ in element type")
    if source.memory_space != result.memory_space:
        raise VerifyException(f"{source} and {result} differ in memory space")


def verify_compatible_shapes(first: Attribute, second: Attribute) -> None:
    if not isinstance(first, MemRefType) or not isinstance(second, MemRefType):
        return
    if not may_be_equal(first.get_shape(), second.get_shape()):
        raise VerifyException(f"{first} and {second} differ in shape")


def memref_type(value: SSAValue) -> MemRef:
    """The type of a value that is known to be a ranked memref."""
    return cast(MemRef, value.type)


def is_workgroup_memory(type: MemRef) -> bool:
    """Whether a buffer is in shared memory, which NVIDIA and AMD both number 3."""
    space = type.memory_space
    if isinstance(space, IntegerAttr):
        return bool(space.value.data == 3)
    return str(space) == "#gpu.address_space<workgroup>"  # spares importing that dialect


def is_buffer_resource(type: Attribute) -> bool:
    """Whether it is a memref whose accesses AMD's hardware checks against the buffer's end."""
    return str(getattr(type, "memory_space", "")) == "#amdgpu.address_space<fat_raw_buffer>"
