"""Memrefs: views, addresses, loads and stores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, MemRefType
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.codegen.writer import Handler, Part, Parts, Unsupported, Writer, i64
from tilewright.dialects import memref, types, vector

_UNKNOWN = Part("i64", "poison")


@dataclass(frozen=True)
class _View:
    """The parts of a memref. Static ones are constants, which LLVM folds."""

    pointer: Part
    offset: Part
    sizes: Parts
    strides: Parts

    @property
    def parts(self) -> Parts:
        return [self.pointer, self.offset, *self.sizes, *self.strides]


def _view(w: Writer, value: SSAValue) -> _View:
    pointer, offset, *rest = w.parts[value]
    return _View(pointer, offset, rest[: len(rest) // 2], rest[len(rest) // 2 :])


def bare_memref(pointer: Part, type: MemRefType[Any]) -> Parts:
    """A memref that is only a pointer. What its type leaves open is unknown."""

    def part(value: int | None) -> Part:
        return _UNKNOWN if value is None or value == DYNAMIC_INDEX else i64(value)

    sizes, strides = map(part, type.get_shape()), map(part, type.get_strides() or ())
    return [pointer, part(type.get_offset()), *sizes, *strides]


def _known(op: Operation, part: Part) -> Part:
    if part == _UNKNOWN:
        raise Unsupported(op, "a size or stride of this argument is not passed to the function")
    return part


def _offset(w: Writer, op: Operation, view: _View, indices: Parts) -> Part:
    total = _known(op, view.offset)
    for index, stride in zip(indices, view.strides, strict=True):
        if index == i64(0):
            continue
        if _known(op, stride) != i64(1):
            index = w.compute("i64", f"mul {index}, {stride.text}")
        total = index if total == i64(0) else w.compute("i64", f"add {total}, {index.text}")
    return total


def _advance(w: Writer, pointer: Part, element: Attribute, offset: Part) -> Part:
    if offset == i64(0):
        return pointer
    return w.compute("ptr", f"getelementptr {w.scalar_type(element)}, {pointer}, {offset}")


def _address(w: Writer, op: Operation, base: SSAValue, indices: Sequence[SSAValue]) -> Part:
    view = _view(w, base)
    if types.bits_of(base.type) % 8:
        raise Unsupported(op, "its elements are not whole bytes")
    return _advance(w, view.pointer, base.type, _offset(w, op, view, w.flattened(indices)))


def _row_addresses(
    w: Writer, op: Operation, base: SSAValue, indices: Sequence[SSAValue], type: Attribute
) -> Iterator[str]:
    """Where each row of a value of `type` lies, with the alignment of one element."""
    start, outer = _address(w, op, base, indices), types.shape_of(type)[:-1]
    strides = _view(w, base).strides[-len(outer) - 1 : -1]
    for position in product(*map(range, outer)):
        offset = _offset(w, op, _View(start, i64(0), (), strides), list(map(i64, position)))
        yield f"{_advance(w, start, type, offset)}, align {types.bits_of(type) // 8}"


def _load(w: Writer, op: memref.LoadOp | vector.LoadOp) -> Sequence[Parts]:
    type = op.results[0].type
    row = w.part_types(type)[0]
    addresses = _row_addresses(w, op, op.operands[0], op.indices, type)
    return [[w.compute(row, f"load {row}, {address}") for address in addresses]]


def _store(w: Writer, op: memref.StoreOp | vector.StoreOp) -> Sequence[Parts]:
    value, base, *indices = op.operands
    addresses = _row_addresses(w, op, base, indices, value.type)
    for row, address in zip(w.parts[value], addresses, strict=True):
        w.do(f"store {row}, {address}")
    return []


def _prefetch(w: Writer, op: memref.PrefetchOp) -> Sequence[Parts]:
    hints = bool(op.is_write), op.locality.value.data, bool(op.is_data_cache)
    address = _address(w, op, op.memref, op.indices)
    w.call("void", "llvm.prefetch", [address, *(Part("i32", str(int(hint))) for hint in hints)])
    return []


def _alloca(w: Writer, op: memref.AllocaOp) -> Sequence[Parts]:
    if op.sizes:
        raise Unsupported(op, "its size is known only at run time")
    type = op.memref.type
    alignment = "" if op.alignment is None else f", align {op.alignment.value.data}"
    array = f"[{prod(type.get_shape())} x {w.scalar_type(type)}]"
    return [bare_memref(w.compute("ptr", f"alloca {array}{alignment}"), type)]


def _dim(w: Writer, op: memref.DimOp) -> Sequence[Parts]:
    axis = w.one(op.index).text
    if not axis.isdigit():
        raise Unsupported(op, "its dimension is known only at run time")
    return [[_known(op, _view(w, op.source).sizes[int(axis)])]]


def _lists(w: Writer, op: memref.SubviewOp | memref.ReinterpretCastOp) -> list[Parts]:
    """The offsets, sizes and strides, each a mix of constants and operands."""
    dynamic = iter(w.flattened(op.operands[1:]))
    lists: tuple[DenseArrayBase[Any], ...] = op.static_offsets, op.static_sizes, op.static_strides
    return [
        [next(dynamic) if value == DYNAMIC_INDEX else i64(value) for value in static.get_values()]
        for static in lists
    ]


def _reinterpret(w: Writer, op: memref.ReinterpretCastOp) -> Sequence[Parts]:
    (offset,), sizes, strides = _lists(w, op)
    return [_View(_view(w, op.source).pointer, offset, sizes, strides).parts]


def _subview(w: Writer, op: memref.SubviewOp) -> Sequence[Parts]:
    source, (offsets, sizes, steps) = _view(w, op.source), _lists(w, op)
    if len(sizes) != len(types.shape_of(op.result.type)) or set(steps) - {i64(1)}:
        raise Unsupported(op, "it drops a dimension or skips elements")
    return [_View(source.pointer, _offset(w, op, source, offsets), sizes, source.strides).parts]


HANDLERS: dict[str, Handler] = {
    "memref.alloca": _alloca,
    "memref.cast": lambda w, op: [w.parts[op.source]],
    "memref.dim": _dim,
    "memref.load": _load,
    "memref.prefetch": _prefetch,
    "memref.reinterpret_cast": _reinterpret,
    "memref.store": _store,
    "memref.subview": _subview,
    "vector.load": _load,
    "vector.store": _store,
}
