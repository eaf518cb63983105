"""Writing the ops of the `tensor` dialect."""

from collections.abc import Sequence
from math import prod

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    DenseArrayBase,
    IntegerAttr,
    TensorType,
    i64,
)
from xdsl.ir import Attribute

from tilewright.builder import Builder, Index, Value
from tilewright.builder.memory import static_shape
from tilewright.dialects.common.shaped import BOX_LISTS
from tilewright.dialects.tensor.slices import ExtractSliceOp, InsertSliceOp


def cast(b: Builder, source: Value, type: Attribute) -> Value:
    return source if source.type == type else b.value("tensor.cast", [source], type)


def extract(b: Builder, source: Value, at: Sequence[Index]) -> Value:
    return b.value("tensor.extract", [source, *map(b.operand, at)], source.element)


def insert(b: Builder, element: Value, whole: Value, at: Sequence[Index]) -> Value:
    return b.value("tensor.insert", [element, whole, *map(b.operand, at)], whole.type)


def _box(
    b: Builder,
    cls: type[ExtractSliceOp | InsertSliceOp],
    tensors: Sequence[Value],
    type: Attribute,
    at: Sequence[Index],
    sizes: Sequence[Index],
) -> Value:
    lists = at, sizes, [1] * len(sizes)
    op = cls.build(
        operands=[
            *(each.ssa for each in tensors),
            *([n.ssa for n in each if isinstance(n, Value)] for each in lists),
        ],
        result_types=[type],
        properties={
            f"static_{name}": DenseArrayBase.from_list(i64, static_shape(each))
            for name, each in zip(BOX_LISTS, lists, strict=True)
        },
    )
    return b.wrap(b.insert(op).result)


def extract_slice(b: Builder, whole: Value, at: Sequence[Index], sizes: Sequence[Index]) -> Value:
    type = TensorType(whole.element, static_shape(sizes))
    return _box(b, ExtractSliceOp, [whole], type, at, sizes)


def insert_slice(b: Builder, part: Value, whole: Value, at: Sequence[Index]) -> Value:
    if 0 in part.shape:  # MLIR takes an offset at the end for one out of bounds
        return whole
    return _box(b, InsertSliceOp, [part, whole], whole.type, at, b.sizes(part))


def _reassociation(groups: Sequence[Sequence[int]]) -> Attribute:
    return ArrayAttr(ArrayAttr(IntegerAttr(axis, i64) for axis in group) for group in groups)


def _collapsed(
    element: Attribute, shape: Sequence[int], groups: Sequence[Sequence[int]]
) -> Attribute:
    grouped = ([shape[axis] for axis in group] for group in groups)
    return TensorType(
        element, [DYNAMIC_INDEX if DYNAMIC_INDEX in each else prod(each) for each in grouped]
    )


def collapse(b: Builder, source: Value, groups: Sequence[Sequence[int]]) -> Value:
    type = _collapsed(source.element, source.shape, groups)
    return b.value("tensor.collapse_shape", [source], type, reassociation=_reassociation(groups))


def expand(
    b: Builder, source: Value, groups: Sequence[Sequence[int]], sizes: Sequence[Index]
) -> Value:
    shape = static_shape(sizes)
    source = cast(b, source, _collapsed(source.element, shape, groups))
    return b.value(
        "tensor.expand_shape",
        [source, *(size for size in sizes if isinstance(size, Value))],
        TensorType(source.element, shape),
        reassociation=_reassociation(groups),
        static_output_shape=DenseArrayBase.from_list(i64, shape),
    )


def reshape(b: Builder, source: Value, sizes: Sequence[Index]) -> Value:
    """By way of one dimension."""
    if not source.shape:
        source = expand(b, source, [], [1])
    elif len(source.shape) > 1:
        source = collapse(b, source, [range(len(source.shape))])
    if not sizes:
        return collapse(b, cast(b, source, TensorType(source.element, [1])), [])
    if len(sizes) == 1:
        return cast(b, source, TensorType(source.element, static_shape(sizes)))
    return expand(b, source, [range(len(sizes))], sizes)
