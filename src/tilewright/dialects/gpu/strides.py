"""A memref's strides, which decide whether a matrix can be loaded from it."""

from collections.abc import Sequence
from math import prod

from xdsl.dialects.builtin import DYNAMIC_INDEX, AffineMapAttr, MemRefType, StridedLayoutAttr
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineMap


def strides_of(type: MemRefType) -> Sequence[int | None] | None:
    """None for a layout that is not strided. A stride of None is dynamic."""
    if isinstance(type.layout, StridedLayoutAttr):
        return type.layout.get_strides()
    shape = type.get_shape()
    identity = AffineMap.identity(len(shape))
    if isinstance(type.layout, AffineMapAttr) and type.layout.data != identity:
        return _coefficients(type.layout.data)
    inner = (shape[axis + 1 :] for axis in range(len(shape)))
    return [None if DYNAMIC_INDEX in sizes else prod(sizes) for sizes in inner]


def has_unit_last_stride(type: MemRefType) -> bool:
    strides = strides_of(type)
    return strides is not None and all(stride == 1 for stride in strides[-1:])


def _coefficients(layout: AffineMap) -> list[int | None] | None:
    if len(layout.results) != 1:
        return None
    kinds = {e.kind for e in layout.results[0].dfs() if isinstance(e, AffineBinaryOpExpr)}
    if kinds - {AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul}:
        return None

    def stride(axis: int) -> int | None:
        origin = [0] * layout.num_dims
        step = [int(dim == axis) for dim in range(layout.num_dims)]
        # A stride that changes with the symbols is dynamic.
        trials = ([base**power for power in range(1, layout.num_symbols + 1)] for base in (0, 1009))
        first, second = (layout.eval(step, s)[0] - layout.eval(origin, s)[0] for s in trials)
        return first if first == second else None

    return [stride(axis) for axis in range(layout.num_dims)]
