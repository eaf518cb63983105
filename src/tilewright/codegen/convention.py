"""How values cross a call. Every function follows this, so C can call and be called by any.

A value is one or more fields. A memref is its pointer and what its type leaves open, and any other
value is one field. Vectors and unranked memrefs are passed by address. A result that is one number
is returned; otherwise the caller passes an address for each field of each result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    FunctionType,
    IntegerType,
    MemRefType,
    Signedness,
    UnrankedMemRefType,
    VectorType,
    f32,
    f64,
)
from xdsl.ir import Attribute

from tilewright.codegen import memory
from tilewright.codegen.views import UNKNOWN, advance, as_view, filled, row_major
from tilewright.codegen.writer import Part, Parts, Writer, i64, stored_bytes
from tilewright.ir import types
from tilewright.ir.layouts import Layout, is_row_major, verified_layout

_POINTERS = MemRefType | FunctionType


@dataclass(frozen=True)
class Field:
    suffix: str  # for the name of its parameter
    type: Attribute  # a memref type stands for its pointer
    parts: slice  # of the value's

    @property
    def is_by_address(self) -> bool:
        return isinstance(self.type, VectorType | UnrankedMemRefType)


def fields_of(type: Attribute) -> list[Field]:
    if not isinstance(type, MemRefType):
        return [Field("", type, slice(None))]
    rank, layout = type.get_num_dims(), _stated_layout(type)
    numbers = [(f"_size{i}", size, 2 + i) for i, size in enumerate(type.get_shape())]
    if layout is not None:
        numbers += [(f"_stride{i}", each, 2 + rank + i) for i, each in enumerate(layout.strides)]
        numbers.append(("_offset", layout.offset, 1))
    return [
        Field("", type, slice(1)),
        *(Field(s, types.INDEX, slice(at, at + 1)) for s, n, at in numbers if n == DYNAMIC_INDEX),
    ]


def _stated_layout(type: MemRefType[Any]) -> Layout | None:
    return None if is_row_major(type) else verified_layout(type)


def assemble(w: Writer, type: Attribute, fields: Sequence[Parts]) -> Parts:
    """A value's parts from those of its fields. A kernel's memref has only the first."""
    if not isinstance(type, MemRefType):
        return fields[0]
    (pointer,), *rest = fields
    dynamic = repeat(UNKNOWN) if w.backend.is_kernel else (part for (part,) in rest)
    sizes, layout = filled(type.get_shape(), dynamic), _stated_layout(type)
    if layout is None:
        return row_major(w, pointer, sizes).parts
    *strides, offset = filled((*layout.strides, layout.offset), dynamic)
    return as_view([pointer, offset, *sizes, *strides]).parts


def returned_number(results: Sequence[Attribute]) -> Attribute | None:
    """The type of the result, if it is returned and not written through an address."""
    if len(results) != 1 or isinstance(results[0], VectorType | UnrankedMemRefType | _POINTERS):
        return None
    return results[0]


def is_signed(number: Attribute) -> bool:
    """As C sees it. Narrow floats, and integers that don't fill their bytes, are unsigned bits."""
    if isinstance(number, IntegerType) and number.signedness.data is Signedness.UNSIGNED:
        return False
    return types.is_integer(number) and types.bits_of(number) == 8 * stored_bytes(number)


def passed_type(type: Attribute) -> tuple[str, str]:
    """The LLVM type of a field as an argument, and the attribute that C's conventions add."""
    if isinstance(type, VectorType | UnrankedMemRefType | _POINTERS):
        return "ptr", ""
    if type in (f32, f64):
        return "float" if type == f32 else "double", ""
    size = stored_bytes(type)
    return f"i{8 * size}", "" if size >= 4 else "signext" if is_signed(type) else "zeroext"


def to_argument(w: Writer, field: Field, parts: Parts) -> Part:
    if field.is_by_address:
        address = reserve(w, field)
        write(w, field, parts, address)
        return address
    instruction = "bitcast" if field.type in w.floats else "zext"
    return w.convert(instruction, parts[0], passed_type(field.type)[0])


def from_argument(w: Writer, field: Field, argument: Part) -> Parts:
    if field.is_by_address:
        return read(w, field, argument)
    instruction = "bitcast" if field.type in w.floats else "trunc"
    return [w.convert(instruction, argument, _part_types(w, field)[0])]


def _part_types(w: Writer, field: Field) -> list[str]:
    return ["ptr"] if isinstance(field.type, _POINTERS) else w.part_types(field.type)


def _is_words(field: Field) -> bool:
    return isinstance(field.type, UnrankedMemRefType | _POINTERS)


def reserve(w: Writer, field: Field) -> Part:
    if _is_words(field):
        return w.scratch(8 * len(_part_types(w, field)))
    return w.scratch(memory.most_bytes(field.type))


def write(w: Writer, field: Field, parts: Parts, address: Part) -> None:
    if not _is_words(field):
        memory.store(w, parts, address, field.type)
        return
    for index, part in enumerate(parts):
        w.do(f"store {part}, {advance(w, address, types.INDEX, i64(index))}")


def read(w: Writer, field: Field, address: Part) -> Parts:
    if not _is_words(field):
        return memory.load(w, address, field.type)
    return [
        w.compute(type, f"load {type}, {advance(w, address, types.INDEX, i64(index))}")
        for index, type in enumerate(_part_types(w, field))
    ]
