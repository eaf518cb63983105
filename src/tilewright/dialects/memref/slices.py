"""Views given by offsets, sizes and strides."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC, DenseArrayBase, MemRefType, i64
from xdsl.dialects.utils import (
    split_dynamic_index_list,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    result_def,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import PURE
from tilewright.dialects.common.shaped import (
    BOX_LISTS,
    BOX_SYNTAX,
    Box,
    Mixed,
    static_part,
    verify_inside,
)
from tilewright.ir.layouts import (
    ANY_MEMREF,
    Layout,
    MemRef,
    memref_type,
    plus,
    times,
    verified_layout,
    verify_same_memory,
    view_type,
)

_TYPES = "attr-dict `:` type($source) `to` type($result)"


class _Strided(Box):
    result = result_def(MemRefType)
    traits = PURE

    @classmethod
    def get(
        cls, source: SSAValue, offsets: Mixed, sizes: Mixed, strides: Mixed, type: Attribute
    ) -> Self:
        lists = [split_dynamic_index_list(each, DYNAMIC) for each in (offsets, sizes, strides)]
        return cls.build(
            operands=[source, *(dynamic for _, dynamic in lists)],
            result_types=[type],
            properties={
                f"static_{name}": DenseArrayBase.from_list(i64, static)
                for name, (static, _) in zip(BOX_LISTS, lists, strict=True)
            },
        )


@irdl_op_definition
class ReinterpretCastOp(_Strided):
    """The offset counts from the start of the allocation, whatever the source's own is."""

    name = "memref.reinterpret_cast"
    source = operand_def(ANY_MEMREF)
    assembly_format = (
        f"$source `to` `offset` `` `:` {BOX_SYNTAX[0]} `` `,` `sizes` `` `:` {BOX_SYNTAX[1]}"
        f" `` `,` `strides` `` `:` {BOX_SYNTAX[2]} {_TYPES}"
    )

    def verify_(self) -> None:
        type = self.result.type
        verify_same_memory(self.source.type, type)
        shape, layout = type.get_shape(), verified_layout(type)
        lists = self.verify_lists(1, len(shape), len(shape))
        in_type = [layout.offset], shape, layout.strides
        for name, given, stated in zip(BOX_LISTS, lists, in_type, strict=True):
            if any(b not in (a, DYNAMIC) for a, b in zip(given, stated, strict=True)):
                raise VerifyException(f"the {name} do not agree with {type}")


@irdl_op_definition
class SubviewOp(_Strided):
    """A strided box of the source. The result may leave out dimensions of size 1."""

    name = "memref.subview"
    source = operand_def(MemRefType)
    assembly_format = f"$source `` {' '.join(BOX_SYNTAX)} {_TYPES}"

    def verify_(self) -> None:
        source = memref_type(self.source)
        verify_same_memory(source, self.result.type)
        verify_subview(
            source, *self.verify_lists(*[len(source.shape)] * 3), result=self.result.type
        )

    def kept_dimensions(self) -> list[int]:
        """For each dimension of the result, the one of the source that it runs along."""
        source, type = memref_type(self.source), self.result.type
        if len(source.shape) == len(type.shape):
            return list(range(len(type.shape)))
        offsets, sizes, steps = map(static_part, self.lists())
        strides = _full_layout(source, offsets, steps).strides
        wanted = list(zip(type.get_shape(), verified_layout(type).strides, strict=True))
        # Where dynamic strides leave a choice among dimensions of size 1, make MLIR's.
        usual = kept_by_counting(sizes, verified_layout(source).strides, type)
        if [(sizes[axis], strides[axis]) for axis in usual] == wanted:
            return usual
        kept = _kept_by_matching(sizes, strides, type)
        assert kept is not None  # the op is verified
        return kept


def verify_subview(source: MemRef, *lists: Sequence[int], result: MemRef) -> None:
    """`lists` are the static offsets, sizes and strides."""
    offsets, sizes, steps = lists
    full, layout = _full_layout(source, offsets, steps), verified_layout(result)
    counted = kept_by_counting(sizes, full.strides, result)
    if (
        Layout(tuple(full.strides[axis] for axis in counted), full.offset) != layout
        or _kept_by_matching(sizes, full.strides, result) is None
    ):
        expected = view_type(source, sizes, full)
        raise VerifyException(f"the result must be {expected}, less any dimensions of size 1")
    verify_inside(source, *lists)


def _full_layout(source: MemRef, offsets: Sequence[int], steps: Sequence[int]) -> Layout:
    """Of a subview that keeps every dimension."""
    strides, total = verified_layout(source)
    for offset, stride in zip(offsets, strides, strict=True):
        total = plus(total, times(offset, stride))
    return Layout(tuple(map(times, strides, steps)), total)


def kept_by_counting(sizes: Sequence[int], strides: Sequence[int], result: MemRef) -> list[int]:
    """MLIR's reading: drop the first dimensions of size 1 whose strides the result has less of.

    It can contradict the result's shape when strides repeat, as dynamic ones do.
    """
    if len(sizes) == len(result.shape):
        return list(range(len(sizes)))
    if len(larger := [axis for axis, size in enumerate(sizes) if size != 1]) == len(result.shape):
        return larger
    surplus, kept = Counter(strides) - Counter(verified_layout(result).strides), []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        if size == 1 and surplus[stride] > 0:
            surplus[stride] -= 1
        else:
            kept.append(axis)
    return kept


def _kept_by_matching(
    sizes: Sequence[int], strides: Sequence[int], result: MemRef
) -> list[int] | None:
    """Dimensions that have the result's sizes and strides, when all the others have size 1."""
    wanted = list(zip(result.get_shape(), verified_layout(result).strides, strict=True))
    kept = []
    for axis in reversed(range(len(sizes))):
        if wanted[-1:] == [(sizes[axis], strides[axis])]:
            wanted.pop()
            kept.append(axis)
        elif sizes[axis] != 1:
            return None
    return None if wanted else kept[::-1]


OPS: list[type[Operation]] = [ReinterpretCastOp, SubviewOp]
