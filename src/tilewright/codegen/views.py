"""The parts of a memref, and the ops that compute one view from another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, UnrankedMemRefType
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.codegen.symbols import Unsupported
from tilewright.codegen.writer import MAX_RANK, Handler, Part, Parts, Writer, i64, stored_bytes
from tilewright.dialects import memref
from tilewright.ir import types
from tilewright.ir.layouts import is_row_major

UNKNOWN = Part("i64", "undef")  # what a kernel's bare pointer does not tell


@dataclass(frozen=True)
class View:
    """The parts of a memref. Static ones are constants, which LLVM folds."""

    pointer: Part
    offset: Part
    sizes: Parts
    strides: Parts

    @property
    def parts(self) -> Parts:
        return [self.pointer, self.offset, *self.sizes, *self.strides]

    def along(self, axes: Sequence[int]) -> "View":
        sizes, strides = ([parts[axis] for axis in axes] for parts in (self.sizes, self.strides))
        return replace(self, sizes=sizes, strides=strides)


def as_view(parts: Parts) -> View:
    pointer, offset, *rest = parts
    return View(pointer, offset, rest[: len(rest) // 2], rest[len(rest) // 2 :])


def view_of(w: Writer, value: SSAValue) -> View:
    """The view of an unranked memref has `MAX_RANK` dimensions."""
    return as_view(w.parts[value][isinstance(value.type, UnrankedMemRefType) :])


def known(op: Operation, part: Part) -> Part:
    if part is UNKNOWN:
        raise Unsupported(op, "a size or stride of this argument is not passed to the function")
    return part


def times(w: Writer, product: Part, *factors: Part) -> Part:
    for factor in factors:
        if product == i64(1) or factor == i64(1):
            product = factor if product == i64(1) else product
        elif product.text.isdigit() and factor.text.isdigit():
            product = i64(int(product.text) * int(factor.text) % 2**64)
        else:
            product = w.compute("i64", f"mul {product}, {factor.text}")
    return product


def dot(w: Writer, indices: Parts, strides: Parts, total: Part | None = None) -> Part:
    total = total or i64(0)
    for index, stride in zip(indices, strides, strict=True):
        if index == i64(0):
            continue
        term = times(w, index, stride)
        if total.text.isdigit() and term.text.isdigit():
            total = i64((int(total.text) + int(term.text)) % 2**64)
        else:
            total = term if total == i64(0) else w.compute("i64", f"add {total}, {term.text}")
    return total


def offset_of(w: Writer, op: Operation, view: View, indices: Parts) -> Part:
    return dot(w, indices, [known(op, each) for each in view.strides], known(op, view.offset))


def element_bytes(type: MemRefType[Any]) -> int:
    return prod(types.shape_of(type.element_type)) * stored_bytes(type)


def advance(w: Writer, pointer: Part, element: Attribute, offset: Part) -> Part:
    """`offset` counts elements, which may be vectors."""
    if offset == i64(0):
        return pointer
    offset = times(w, offset, i64(prod(types.shape_of(element))))
    return w.compute("ptr", f"getelementptr {w.stored_type(element)}, {pointer}, {offset}")


def _packed(w: Writer, sizes: Parts, innermost: Part) -> Parts:
    strides = [innermost] if sizes else []
    for size in sizes[:0:-1]:
        strides.insert(0, times(w, strides[0], size))
    return strides


def row_major(w: Writer, pointer: Part, sizes: Parts) -> View:
    return View(pointer, i64(0), sizes, _packed(w, sizes, i64(1)))


def filled(static: Iterable[int], dynamic: Iterable[Part]) -> list[Part]:
    """The numbers, with the next of `dynamic` for each one that is known only at run time."""
    remaining = iter(dynamic)
    return [next(remaining) if number == DYNAMIC_INDEX else i64(number) for number in static]


def sizes_of(w: Writer, op: Operation, type: MemRefType[Any], sizes: Iterable[SSAValue]) -> Parts:
    """The sizes of an allocation, which must be row-major."""
    if not is_row_major(type):
        raise Unsupported(op, "it allocates a memref that is not row-major")
    return filled(type.get_shape(), w.flattened(sizes))


def _cast(w: Writer, op: Operation) -> Sequence[Parts]:
    source, type = op.operands[0], op.results[0].type
    if isinstance(source.type, MemRefType) == isinstance(type, MemRefType):
        return [w.parts[source]]
    view, rank = view_of(w, source), len(types.shape_of(type) or types.shape_of(source.type))
    if rank > MAX_RANK:
        raise Unsupported(op, f"an unranked memref has at most {MAX_RANK} dimensions")
    if isinstance(type, MemRefType):
        return [view.along(range(rank)).parts]
    spare = [i64(1)] * (MAX_RANK - rank)
    return [[i64(rank), view.pointer, view.offset, *view.sizes, *spare, *view.strides, *spare]]


def _dim(w: Writer, op: memref.DimOp) -> Sequence[Parts]:
    axis, sizes = w.one(op.index), view_of(w, op.source).sizes
    if axis.text.isdigit() and int(axis.text) < len(sizes):
        return [[known(op, sizes[int(axis.text)])]]
    found = i64(0)
    for each, size in enumerate(sizes):
        found = w.select(w.compare("eq", axis, i64(each)), known(op, size), found)
    return [[found]]


def _rank(w: Writer, op: memref.RankOp) -> Sequence[Parts]:
    type = op.source.type
    return [[i64(type.get_num_dims()) if isinstance(type, MemRefType) else w.parts[op.source][0]]]


def _lists(w: Writer, op: memref.SubviewOp | memref.ReinterpretCastOp) -> list[list[Part]]:
    """The offsets, sizes and strides."""
    dynamic = iter(w.flattened(op.operands[1:]))
    lists = op.static_offsets, op.static_sizes, op.static_strides
    return [filled(static.get_values(), dynamic) for static in lists]


def _reinterpret(w: Writer, op: memref.ReinterpretCastOp) -> Sequence[Parts]:
    (offset,), sizes, strides = _lists(w, op)
    return [View(view_of(w, op.source).pointer, offset, sizes, strides).parts]


def _subview(w: Writer, op: memref.SubviewOp) -> Sequence[Parts]:
    source, (offsets, sizes, steps) = view_of(w, op.source), _lists(w, op)
    strides = [times(w, *pair) for pair in zip(source.strides, steps, strict=True)]
    whole = View(source.pointer, offset_of(w, op, source, offsets), sizes, strides)
    return [whole.along(op.kept_dimensions()).parts]


def _expand(w: Writer, op: memref.ExpandShapeOp) -> Sequence[Parts]:
    source = view_of(w, op.source)
    sizes = filled(op.static_output_shape.get_values(), w.flattened(op.output_shape))
    strides = [i64(1)] * len(sizes)
    for group, stride in zip(op.groups(), source.strides, strict=True):
        inside = slice(group[0], group[-1] + 1)
        strides[inside] = _packed(w, sizes[inside], stride)
    return [replace(source, sizes=sizes, strides=strides).parts]


def _collapse(w: Writer, op: memref.CollapseShapeOp) -> Sequence[Parts]:
    source, sizes, strides = view_of(w, op.source), [], []
    for group in map(source.along, op.groups()):
        stride = group.strides[0]
        for size, inner in zip(group.sizes, group.strides, strict=True):
            stride = w.select(w.compare("eq", size, i64(1)), stride, inner)  # size 1 has any stride
        sizes.append(times(w, *group.sizes))
        strides.append(stride)
    return [replace(source, sizes=sizes, strides=strides).parts]


def _reinterpret_bytes(w: Writer, op: Operation) -> Sequence[Parts]:
    """`memref.view`, and `vector.type_cast`, which is one with no shift and static sizes."""
    source, *rest = op.operands
    view, type = view_of(w, source), op.results[0].type
    offset = dot(w, w.flattened(rest[:1]) or [i64(0)], [i64(1)], view.offset)
    pointer = advance(w, view.pointer, types.element_of(source.type), offset)
    return [row_major(w, pointer, filled(types.shape_of(type), w.flattened(rest[1:]))).parts]


def _metadata(w: Writer, op: memref.ExtractStridedMetadataOp) -> Sequence[Parts]:
    pointer, *numbers = w.parts[op.source]
    return [[pointer, i64(0)], *([known(op, number)] for number in numbers)]


def _address(w: Writer, op: memref.ExtractAlignedPointerAsIndexOp) -> Sequence[Parts]:
    return [[w.convert("ptrtoint", view_of(w, op.source).pointer, "i64")]]


HANDLERS: dict[str, Handler] = {
    "memref.assume_alignment": _cast,
    "memref.cast": _cast,
    "memref.collapse_shape": _collapse,
    "memref.dim": _dim,
    "memref.expand_shape": _expand,
    "memref.extract_aligned_pointer_as_index": _address,
    "memref.extract_strided_metadata": _metadata,
    "memref.memory_space_cast": _cast,
    "memref.rank": _rank,
    "memref.reinterpret_cast": _reinterpret,
    "memref.subview": _subview,
    "memref.transpose": lambda w, op: [view_of(w, op.source).along(op.axes()).parts],
    "memref.view": _reinterpret_bytes,
    "vector.type_cast": _reinterpret_bytes,
}
