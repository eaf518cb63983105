"""NumPy arrays and numbers as a function's arguments, and its results as arrays."""

from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    MemRefType,
    UnrankedMemRefType,
    UnrankedTensorType,
    VectorType,
)
from xdsl.ir import Attribute, Operation

from tilewright.errors import Error
from tilewright.formats.arrays import as_array, is_whole
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import Kind, kind_of
from tilewright.interpreter.core.machine import MAX_RANK, Machine
from tilewright.interpreter.core.memory import View, buffer_of, view_of
from tilewright.interpreter.core.rounding import round_to
from tilewright.interpreter.core.values import Value
from tilewright.ir import types
from tilewright.ir.layouts import may_be_equal


def value_argument(m: Machine, given: object, type: Attribute, what: str, lanes: int) -> Value:
    """All lanes of a wave get the same value, unless it has a leading axis for them."""
    kind, array = kind_of(type), as_array(given, what)
    is_per_lane = lanes > 1 and not _fits(m, array.shape, type) and _fits(m, array.shape[1:], type)
    if is_per_lane and len(array) != lanes:
        raise Error(
            f"{what} has type {type}, but was given shape {array.shape}:"
            f" an extra leading axis must have the wave's {lanes} lanes"
        )
    _check_shape(m, array.shape[is_per_lane:], type, what)
    # A copy, since the same array may also be given for a memref that the program writes.
    return Value(_converted(array if is_per_lane else array[None], kind, what).copy(), kind)


class MemoryArgument:
    """An array as a memref. The program runs on a copy if the type does not allow its layout."""

    def __init__(
        self, m: Machine, function: Operation, given: object, type: Any, what: str
    ) -> None:
        if not isinstance(given, np.ndarray):
            raise Error(f"{what} must be a NumPy array, not {given.__class__.__name__}")
        array, kind, inner = as_array(given, what), kind_of(type), layouts.element_shape(m, type)
        _check_shape(m, array.shape, type, what)
        check_dtype(array, kind, what)
        self._m, self._array, self._what, self._copied = m, array, what, None
        view = None if inner else _in_place(array, kind, type)
        if view is None:
            sizes = array.shape[: array.ndim - len(inner)]
            ranked = type if isinstance(type, MemRefType) else MemRefType(type.element_type, sizes)
            view = layouts.new_view(m, function, ranked, sizes)
            numbers = kind.from_bits(array[None]) if _holds_codes(array, kind) else array[None]
            self._copied = _converted(numbers, kind, what)
            layouts.fill(m, view, Value(self._copied, kind))
        view.buffer.is_read_only = not array.flags.writeable
        self.view = view

    def finish(self) -> None:
        """Check what the program left, and bring back what it changed in a copy."""
        buffer, kind = self.view.buffer, self.view.kind
        if buffer.freed_by is not None or (self._copied is None and buffer.doubt is None):
            return
        value = layouts.contents(self._m, self.view)
        self._m.require_defined(value, f"what is left in {self._what}")
        if self._copied is not None and not buffer.is_read_only:
            bits, is_unsigned = kind.to_bits(value.data), self._array.dtype.name.startswith("uint")
            changed = bits != kind.to_bits(self._copied)
            self._array[None][changed] = (bits if is_unsigned else value.data)[changed]


def result(m: Machine, found: Any, type: Attribute, what: str, lanes: int = 1) -> Any:
    """A NumPy scalar or array. The values of a wave have a leading axis for its lanes."""
    value = layouts.contents(m, found) if isinstance(found, View) else found
    if not isinstance(value, Value):
        raise Unsupported(f"a value of type {type} cannot be returned to Python")
    m.require_defined(value, what)
    data, kind = value.data, value.kind
    if kind.is_unsigned:
        data = kind.to_bits(data).astype(f"u{kind.dtype.itemsize}")
    if (lanes := value.lanes if isinstance(found, View) else lanes) > 1:
        return np.broadcast_to(data, (lanes, *value.shape)).copy()
    return data[0] if types.element_of(type) == type else data[0, ...].copy()


def _fits(m: Machine, found: tuple[int, ...], type: Attribute) -> bool:
    if isinstance(type, VectorType):
        return found == m.shape(type)
    inner = layouts.element_shape(m, type)
    is_unranked = isinstance(type, UnrankedMemRefType | UnrankedTensorType)
    outer = (DYNAMIC_INDEX,) * (len(found) - len(inner)) if is_unranked else types.shape_of(type)
    return may_be_equal(found, outer + inner)


def _check_shape(m: Machine, found: tuple[int, ...], type: Attribute, what: str) -> None:
    if len(found) > MAX_RANK:
        raise Error(f"{what} has more than {MAX_RANK} dimensions")
    if not _fits(m, found, type):
        raise Error(f"{what} has type {type}, but was given shape {found}")


def _is_integer(array: Array) -> bool:
    if array.dtype == object:  # which is how NumPy holds integers past 64 bits
        return all(is_whole(each) and abs(each) < 2**1023 for each in array.flat)
    return array.dtype.name.startswith(("int", "uint", "bool"))


def _holds_codes(array: Array, kind: Kind) -> bool:
    """Narrow floats are often kept as bytes, as in packed weights."""
    return kind.is_float and kind.bits <= 8 and array.dtype == np.uint8


def check_dtype(array: Array, kind: Kind, what: str) -> None:
    """Memory is changed in place, so its dtype must hold just what the type holds."""
    if kind.is_float or kind.bits == 1:
        fits = array.dtype.type is kind.dtype.type or _holds_codes(array, kind)
    else:
        is_number = _is_integer(array) and array.dtype not in (bool, object)
        widths = kind.bits, 8 * kind.dtype.itemsize
        fits = is_number and ml_dtypes.iinfo(array.dtype.type).bits in widths
    if not fits:
        raise Error(f"{what} holds {kind.type}, so it needs dtype {kind.dtype}, not {array.dtype}")


def _converted(array: Array, kind: Kind, what: str) -> Array:
    """Floats are rounded. Integers must fit, read as signed or as unsigned."""
    if kind.is_float and array.dtype.type is kind.dtype.type and not kind.padding:
        return array.astype(kind.dtype)
    if kind.is_float and (_is_integer(array) or "float" in array.dtype.name):
        return round_to(kind, array.astype(np.float64))
    if kind.is_float or not (_is_integer(array) or array.size == 0):
        raise Error(f"{what} holds {kind.type}, but was given values of dtype {array.dtype}")
    wide = array if array.dtype.type in (np.object_, np.uint64) else array.astype(np.int64)
    for number in int(wide.min(initial=0)), int(wide.max(initial=0)):
        if not -(2 ** (kind.bits - 1)) <= number < 2**kind.bits:
            raise Error(f"{what} holds {kind.type}, in which {number} does not fit")
    return kind.from_bits(wide)


def _in_place(array: Array, kind: Kind, type: Attribute) -> View | None:
    """A view of the array's own memory, if the type allows its layout."""
    size, is_plain = array.itemsize, array.dtype.isnative and array.flags.aligned
    if not (is_plain and array.size and (kind.fills_bytes or array.dtype == bool)):
        return None
    strides = [stride // size for stride in array.strides]
    reaches = [stride * (count - 1) for stride, count in zip(strides, array.shape, strict=True)]
    words = array[None].view(f"u{size}")  # `as_strided` cannot carry every dtype
    ascending = np.flip(words, tuple(i + 1 for i, reach in enumerate(reaches) if reach < 0))
    cells = as_strided(ascending, (1 + sum(map(abs, reaches)),), (size,)).view(kind.dtype)
    origin = -sum(reach for reach in reaches if reach < 0)
    if not isinstance(type, MemRefType):
        return view_of(buffer_of(cells), kind, origin, array.shape, strides)
    offset = (layouts.stated_layout(type) or [0])[0]
    offset = origin if offset is None else offset
    view = view_of(buffer_of(cells), kind, offset, array.shape, strides)
    view = replace(view, base=view.base + origin - offset)
    return None if layouts.mismatch(view, type) else view
