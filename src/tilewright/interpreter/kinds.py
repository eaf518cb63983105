"""How the elements of each type are held in NumPy."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from xdsl.dialects.builtin import IndexType, IntegerType
from xdsl.ir import Attribute

from tilewright.dialects import types
from tilewright.formats.catalog import Array, DType
from tilewright.interpreter.faults import Unsupported


@dataclass(frozen=True, eq=False)
class Kind:
    """Floats keep their own dtype. i1 is bool, and other integers are held sign-extended."""

    type: Attribute
    dtype: DType
    bits: int
    is_float: bool

    def to_bits(self, data: Array) -> Array:
        """As uint64. For integers this is their unsigned value."""
        return data.view(f"u{self.dtype.itemsize}").astype(np.uint64) & np.uint64(2**self.bits - 1)

    def from_bits(self, bits: Array) -> Array:
        """From the low bits of any integers. For integers this wraps them."""
        if self.bits == 1:
            return np.asarray(bits & 1, bool)
        if self.bits == 8 * self.dtype.itemsize:
            return bits.astype(f"u{self.dtype.itemsize}").view(self.dtype)
        spare = 64 - self.bits
        top = bits.astype(np.uint64) << np.uint64(spare)
        if self.is_float:
            return (top >> np.uint64(spare)).astype(f"u{self.dtype.itemsize}").view(self.dtype)
        return (top.view(np.int64) >> spare).astype(self.dtype)

    def signed(self, data: Array) -> Array:
        """As int64. A true i1 is -1."""
        wide = data.astype(np.int64, copy=False)
        return -wide if self.bits == 1 else wide


def kind_of(type: Attribute) -> Kind:
    """For a scalar type, or the scalars in a vector, tensor or memref."""
    return _scalar_kind(types.element_of(types.element_of(type)))


@cache
def _scalar_kind(type: Attribute) -> Kind:
    bits = types.bits_of(type)
    if type in types.FLOAT_DTYPES:
        return Kind(type, types.FLOAT_DTYPES[type], bits, is_float=True)
    if not isinstance(type, IntegerType | IndexType) or not 1 <= bits <= 64:
        raise Unsupported(f"values of type {type} cannot be run")
    size = next(size for size in (1, 2, 4, 8) if bits <= 8 * size)
    return Kind(type, np.dtype(bool if bits == 1 else f"i{size}"), bits, is_float=False)


BOOL, INDEX = kind_of(types.integer(1)), kind_of(types.INDEX)
