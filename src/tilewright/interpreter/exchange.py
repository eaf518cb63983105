"""NumPy arrays and numbers as a function's arguments, and its results as arrays."""

from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    IntegerType,
    MemRefType,
    Signedness,
    UnrankedMemRefType,
    UnrankedTensorType,
    VectorType,
)
from xdsl.ir import Attribute, Operation

from tilewright.dialects import types
from tilewright.errors import Error
from tilewright.formats.arrays import as_array
from tilewright.formats.catalog import Array
from tilewright.interpreter import layouts
from tilewright.interpreter.calling import buffer_of, view_of
from tilewright.interpreter.faults import Unsupported
from tilewright.interpreter.kinds import Kind, kind_of
from tilewright.interpreter.machine import Machine
from tilewright.interpreter.memory import View
from tilewright.interpreter.rounding import round_to
from tilewright.interpreter.values import Value
from tilewright.interpreter.waves import lanes_of


def argument(m: Machine, function: Operation, given: object, type: Attribute, what: str) -> Any:
    if not isinstance(type, MemRefType | UnrankedMemRefType):
        array = as_array(given, what)
        by_lane = _has_lane_axis(function, array, type, what)
        _check_shape(m, array, type, what, by_lane)
        data = _converted(array, kind_of(type), what)
        return Value(data if by_lane else data[None], kind_of(type))
    if not isinstance(given, np.ndarray):
        raise Error(f"{what} must be a NumPy array, not {given.__class__.__name__}")
    array, kind, inner = as_array(given, what), kind_of(type), layouts.element_shape(m, type)
    _check_shape(m, array, type, what)
    _check_dtype(array, kind, what)
    view = _in_place(array, kind, type) if not inner else None
    if view is None:
        sizes = array.shape[: array.ndim - len(inner)]
        ranked = type if isinstance(type, MemRefType) else MemRefType(type.element_type, sizes)
        view = layouts.new_view(m, function, ranked, sizes)
        layouts.fill(m, view, Value(_converted(array, kind, what)[None], kind))
    view.buffer.is_read_only = not array.flags.writeable
    return view


def write_back(m: Machine, view: View, array: Array, what: str) -> None:
    """Check what the program left in a memref argument, and copy it out if it ran on a copy."""
    buffer = view.buffer
    is_copy = not np.may_share_memory(buffer.cells, array)
    if (
        buffer.freed_by is None
        and not buffer.is_read_only
        and (is_copy or buffer.doubt is not None)
    ):
        value = layouts.contents(m, view)
        m.require_defined(value, what)
        is_unsigned = array.dtype.name.startswith("uint")
        array[...] = (view.kind.to_bits(value.data) if is_unsigned else value.data)[0]


def result(m: Machine, found: Any, type: Attribute, what: str) -> Any:
    """A NumPy scalar or array. If threads differ, it has a leading axis for them."""
    value = layouts.contents(m, found) if isinstance(found, View) else found
    if not isinstance(value, Value):
        raise Unsupported(f"a value of type {type} cannot be returned to Python")
    m.require_defined(value, what)
    data, kind = value.data, value.kind
    if isinstance(kind.type, IntegerType) and kind.type.signedness.data is Signedness.UNSIGNED:
        data = kind.to_bits(data).astype(f"u{kind.dtype.itemsize}")
    array = np.array(data[0] if len(data) == 1 else data, order="C")
    return array[()] if types.element_of(type) == type else array


def _has_lane_axis(function: Operation, array: Array, type: Attribute, what: str) -> bool:
    """A function that runs as one wave may be given a value for each lane."""
    if isinstance(type, UnrankedTensorType) or array.ndim != len(types.shape_of(type)) + 1:
        return False
    lanes = lanes_of(function)
    if lanes > 1 and len(array) != lanes:
        raise Error(
            f"{what} has type {type}, but was given shape {array.shape}:"
            f" an extra leading axis must have the wave's {lanes} lanes"
        )
    return lanes > 1


def _check_shape(
    m: Machine, array: Array, type: Attribute, what: str, by_lane: bool = False
) -> None:
    if isinstance(type, UnrankedMemRefType | UnrankedTensorType):
        inner = layouts.element_shape(m, type)
        shape = (DYNAMIC_INDEX,) * (array.ndim - len(inner)) + inner
    elif isinstance(type, VectorType):
        shape = m.shape(type)
    else:
        shape = types.shape_of(type) + layouts.element_shape(m, type)
    shape = (len(array), *shape) if by_lane else shape
    pairs = zip(shape, array.shape, strict=False)
    if len(shape) != array.ndim or any(size not in (DYNAMIC_INDEX, found) for size, found in pairs):
        raise Error(f"{what} has type {type}, but was given shape {array.shape}")


def _is_integer(array: Array) -> bool:
    return array.dtype.name.startswith(("int", "uint", "bool"))


def _check_dtype(array: Array, kind: Kind, what: str) -> None:
    """Memory is changed in place, so its dtype must hold just what the type holds."""
    if kind.is_float or kind.bits == 1:
        fits = array.dtype.type is kind.dtype.type
    else:
        is_number = _is_integer(array) and array.dtype != bool
        widths = kind.bits, 8 * kind.dtype.itemsize
        fits = is_number and ml_dtypes.iinfo(array.dtype.type).bits in widths
    if not fits:
        raise Error(f"{what} holds {kind.type}, so it needs dtype {kind.dtype}, not {array.dtype}")


def _converted(array: Array, kind: Kind, what: str) -> Array:
    """Floats are rounded. Integers must fit, read as signed or as unsigned."""
    if kind.is_float and array.dtype.type is kind.dtype.type and not kind.padding:
        return array.astype(kind.dtype)
    if kind.is_float and (_is_integer(array) or "float" in array.dtype.name):
        return round_to(kind, array.astype(np.float64)[None])[0, ...]
    if kind.is_float or not (_is_integer(array) or array.size == 0):
        raise Error(f"{what} holds {kind.type}, but was given values of dtype {array.dtype}")
    wide = array.astype(np.uint64 if array.dtype.name.startswith("u") else np.int64)[None]
    for number in int(wide.min(initial=0)), int(wide.max(initial=0)):
        if not -(2 ** (kind.bits - 1)) <= number < 2**kind.bits:
            raise Error(f"{what} holds {kind.type}, in which {number} does not fit")
    return kind.from_bits(wide)[0, ...]


def _in_place(array: Array, kind: Kind, type: Attribute) -> View | None:
    """A view of the array's own memory, if the type allows its layout."""
    size, is_plain = array.itemsize, array.dtype.isnative and array.flags.aligned
    if not (is_plain and array.size and (kind.bits == 8 * size or array.dtype == bool)):
        return None
    strides = [stride // size for stride in array.strides]
    reaches = [stride * (count - 1) for stride, count in zip(strides, array.shape, strict=True)]
    ascending = array[(..., *(slice(None, None, -1 if reach < 0 else 1) for reach in reaches))]
    cells = as_strided(ascending, (1 + sum(map(abs, reaches)),), (size,)).view(kind.dtype)
    origin = -sum(reach for reach in reaches if reach < 0)
    if not isinstance(type, MemRefType):
        return view_of(buffer_of(cells), kind, origin, array.shape, strides)
    offset = (layouts.stated_layout(type) or [0])[0]
    offset = origin if offset is None else offset
    view = view_of(buffer_of(cells), kind, offset, array.shape, strides)
    view = replace(view, base=view.base + origin - offset)
    return None if layouts.mismatch(view, type) else view
