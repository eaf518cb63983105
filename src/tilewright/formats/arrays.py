"""Checks and conversions for the arrays that users pass in."""

import ctypes
from collections.abc import Iterator
from math import prod
from typing import TypeGuard

import numpy as np

from tilewright.errors import Error
from tilewright.formats.catalog import FORMATS, PLAIN_FORMATS
from tilewright.formats.dtypes import Array, DType
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.record import Format
from tilewright.formats.torch_tensors import is_tensor, tensor_as_array

CACHE_LINE = 64
FLOAT_DTYPE_NAMES = "float32, float64, float16 or bfloat16"

# Keyed by scalar type, which is the same in either byte order.
_FORMAT_OF_SCALAR = {format.element.type: format for format in PLAIN_FORMATS.values()}
_FORMAT_OF_SCALAR[np.float64] = FORMATS["f32"]

# Where an array object holds the address of its data. It is part of NumPy's binary interface.
DATA_OFFSET = object.__basicsize__


def as_array(value: object, what: str) -> Array:
    if type(value) is np.ndarray and value.ndim:
        return value
    if is_tensor(value):
        return tensor_as_array(value, what)
    if isinstance(value, np.ndarray) and np.ma.isMaskedArray(value):  # np.ma is slow to import
        raise Error(f"{what} is a masked array: fill its masked values first")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{what} cannot be read as a NumPy array: {error}") from None
    if array.ndim == 0 and array.dtype.kind in "OSU" and not isinstance(value, int):
        raise Error(f"{what} must be an array, not {type(value).__name__}")
    return array


def as_matrix(value: object, what: str) -> Array:
    array = as_array(value, what)
    if array.ndim != 2:
        raise Error(f"{what} must have 2 dimensions, but has shape {array.shape}")
    return array


def plain_format(array: Array, what: str) -> Format:
    """The format that holds this array's values. float64 is rounded to f32."""
    if format := _FORMAT_OF_SCALAR.get(array.dtype.type):
        return format
    raise Error(f"{what} has dtype {array.dtype}: use {FLOAT_DTYPE_NAMES}, or int8 or uint8")


def is_float(array: Array) -> bool:
    return array.dtype.kind not in "iu" and array.dtype.type in _FORMAT_OF_SCALAR


def dense(array: Array, dtype: DType) -> Array:
    """The array as machine code reads it: C order, aligned, native. Copies only if it must."""
    if array.dtype == dtype and (flags := array.flags).c_contiguous and flags.aligned:
        return array
    result = allocate(array.shape, dtype)
    with np.errstate(all="ignore"), default_float_mode():
        result[...] = array
    return result


def address(array: Array) -> int:
    """`array.ctypes.data`, several times sooner."""
    return ctypes.c_size_t.from_address(id(array) + DATA_OFFSET).value


def allocate(shape: tuple[int, ...], dtype: DType) -> Array:
    """Zeros that start on a cache line."""
    size = prod(shape) * dtype.itemsize
    try:
        memory = np.zeros(size + CACHE_LINE, np.uint8)
    except (MemoryError, ValueError):
        raise Error(f"not enough memory for a {dtype} array of shape {shape}") from None
    start = -address(memory) % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def row_chunks(
    shape: tuple[int, ...], multiple: int = 1, elements: int = 1 << 17
) -> Iterator[slice]:
    """Runs of rows with about this many elements each, so that temporaries stay small."""
    n, k = shape
    padded_k = max(k, 32)  # a shorter row is padded to a block
    step = max(1, elements // (padded_k * multiple)) * multiple
    return (slice(start, min(start + step, n)) for start in range(0, n, step))


def padded(array: Array, *multiples: int) -> Array:
    """The array in C order, with zeros that round each dimension up to a multiple."""
    shape = tuple(size + -size % step for size, step in zip(array.shape, multiples, strict=True))
    if shape == array.shape:
        return np.ascontiguousarray(array)
    result = np.zeros(shape, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


def is_whole(value: object) -> TypeGuard[int]:
    return type(value) is int or (isinstance(value, int | np.integer) and type(value) is not bool)
