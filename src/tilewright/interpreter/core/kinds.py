"""How the elements of each type are held in NumPy."""

from dataclasses import dataclass
from functools import cache, cached_property

import ml_dtypes
import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import IndexType, IntegerType, Signedness
from xdsl.ir import Attribute

from tilewright.formats.dtypes import Array, DType
from tilewright.interpreter.core.faults import Unsupported
from tilewright.ir import types
from tilewright.ir.verbatim import VerbatimType
from tilewright.isa.instruction import Operand

FLOAT_DTYPES: dict[Attribute, DType] = types.FLOAT_DTYPES | {
    builtin.FloatTF32Type(): np.dtype(np.float32),
    builtin.Float8E3M4Type(): np.dtype(ml_dtypes.float8_e3m4),
    builtin.Float8E4M3Type(): np.dtype(ml_dtypes.float8_e4m3),
    builtin.Float8E4M3FNUZType(): np.dtype(ml_dtypes.float8_e4m3fnuz),
    builtin.Float8E4M3B11FNUZType(): np.dtype(ml_dtypes.float8_e4m3b11fnuz),
    builtin.Float8E5M2FNUZType(): np.dtype(ml_dtypes.float8_e5m2fnuz),
}

_OPAQUE = (
    *(VerbatimType, builtin.ComplexType, builtin.TupleType, builtin.NoneType),
    *(builtin.Float80Type, builtin.Float128Type, builtin.MemRefType, builtin.UnrankedMemRefType),
)


@dataclass(frozen=True, eq=False)
class Kind:
    """Floats keep their own dtype. i1 is bool, and other integers are held sign-extended."""

    type: Attribute
    dtype: DType
    bits: int
    is_float: bool

    @cached_property
    def fills_bytes(self) -> bool:
        return self.bits == 8 * self.dtype.itemsize

    @cached_property
    def is_native(self) -> bool:
        """Whether NumPy's own arithmetic on the dtype is that of the type."""
        return self.dtype.isbuiltin == 1 and self.fills_bytes

    @cached_property
    def is_unsigned(self) -> bool:
        type = self.type
        return isinstance(type, IntegerType) and type.signedness.data is Signedness.UNSIGNED

    @cached_property
    def _word(self) -> DType:
        return np.dtype(f"u{self.dtype.itemsize}")

    @cached_property
    def padding(self) -> int:
        """The low bits of the dtype that the type lacks: tf32 is held as an f32."""
        return 32 - self.bits if self.dtype == np.float32 else 0

    def to_bits(self, data: Array) -> Array:
        """As uint64. For integers this is their unsigned value."""
        bits = data.view(self._word).astype(np.uint64, copy=False)
        return bits if self.is_native else bits >> self.padding & 2**self.bits - 1

    def from_bits(self, bits: Array) -> Array:
        """From the low bits of any integers. For integers this wraps them."""
        if self.is_float:
            low: Array = bits.astype(self._word) & 2**self.bits - 1
            return (low << self.padding).view(self.dtype)
        if self.is_native:
            return bits.astype(self.dtype, copy=False)
        if self.bits == 1:
            return (bits & 1).astype(bool)
        spare = 64 - self.bits
        return (bits.astype(np.int64) << spare >> spare).astype(self.dtype)

    def signed(self, data: Array) -> Array:
        """As int64. A true i1 is -1."""
        wide = data.astype(np.int64, copy=False)
        return -wide if self.bits == 1 else wide


def kind_of(type: Attribute) -> Kind:
    """For a scalar type, or the scalars in a vector, tensor or memref."""
    return _scalar_kind(types.element_of(types.element_of(type)))


def is_opaque(type: Attribute) -> bool:
    """Whether its elements are of a builtin type that NumPy cannot hold, or of an unknown one."""
    element = types.element_of(type)
    element = types.element_of(element) if isinstance(element, builtin.VectorType) else element
    if isinstance(element, IntegerType):
        return not 1 <= element.bitwidth <= 64
    return isinstance(element, _OPAQUE)


@cache
def kind_of_operand(operand: Operand) -> Kind:
    """An instruction reads an integer as signed or unsigned, so the type says which."""
    if operand.element.kind == "u":
        return kind_of(IntegerType(operand.bits, Signedness.UNSIGNED))
    is_integer = "int" in operand.element.name
    return kind_of(types.integer(operand.bits) if is_integer else types.from_dtype(operand.element))


@cache
def _scalar_kind(type: Attribute) -> Kind:
    bits = types.bits_of(type)
    if type in FLOAT_DTYPES:
        return Kind(type, FLOAT_DTYPES[type], bits, is_float=True)
    if not isinstance(type, IntegerType | IndexType) or not 1 <= bits <= 64:
        raise Unsupported(f"values of type {type} cannot be run")
    size = next(size for size in (1, 2, 4, 8) if bits <= 8 * size)
    return Kind(type, np.dtype(bool if bits == 1 else f"i{size}"), bits, is_float=False)


BOOL, INDEX = kind_of(types.integer(1)), kind_of(types.INDEX)
F64, E8M0 = kind_of(builtin.f64), kind_of(builtin.Float8E8M0FNUType())
