"""The bits of constants. Copy a constant through these, since a Python float may drop some.

    from_bits(vector_type, bits_in(scalar))    # a splat of the scalar, NaN payload and all

The attributes are xDSL's `IntegerAttr`, `FloatAttr` and `DenseIntOrFPElementsAttr`. A splat of
more than `MAX_EXPANDED` elements, or of very wide ones, stores one, so its `len` is 1 and
`get_values` gives one value.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, TypeAlias, cast

from xdsl.dialects.builtin import (
    AnyFloat,
    BytesAttr,
    ComplexType,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    FloatData,
    IndexType,
    IntegerAttr,
    IntegerType,
    Signedness,
)
from xdsl.ir import Attribute

from tilewright.ir import floats

Scalar: TypeAlias = IntegerType[Any, Any] | IndexType | AnyFloat
Dense: TypeAlias = DenseIntOrFPElementsAttr[Any]
Constant: TypeAlias = IntegerAttr[Any] | FloatAttr[Any] | Dense

MAX_EXPANDED = 4096
MAX_PLAIN_WIDTH = 128


def bits_in(constant: Constant | DenseArrayBase[Any]) -> list[int]:
    """Each stored number's bits, unsigned, in row-major order. A complex element is two numbers."""
    if isinstance(constant, IntegerAttr):
        return [constant.value.data % (1 << width(constant.type))]
    if isinstance(constant, FloatAttr):
        if isinstance(constant.value, _ExactFloat):
            return [constant.value.bits]
        return [floats.encode(constant.type, constant.value.data)]
    scalar = parts_of(constant.get_element_type())[0]
    size = scalar.size if isinstance(constant, DenseArrayBase) else _stored_size(scalar)
    return unpack(constant.data.data, size, width(scalar))


def from_bits(type: Attribute, bits: Sequence[int]) -> Constant:
    """A constant of a scalar or shaped type. The bits of one element make a splat."""
    if isinstance(type, IntegerType | IndexType):
        return IntegerAttr(to_number(type, bits[0]), type)
    if isinstance(type, AnyFloat):
        value = floats.decode(type, bits[0])
        data = FloatData(value) if floats.encode(type, value) == bits[0] else None
        return FloatAttr.new([data or _ExactFloat(value, bits[0]), type])
    scalar = parts_of(cast(Any, type).element_type)[0]
    size = _stored_size(scalar)
    if isinstance(scalar, IntegerType):  # xDSL stores them sign-extended
        bits = [to_number(scalar, each) % (1 << 8 * size) for each in bits]
    return from_bytes(type, pack(bits, size))


def from_bytes(type: Any, data: bytes) -> Dense:
    """Dense elements from xDSL's storage of all of them, or of one."""
    scalar, parts = parts_of(type.element_type)
    first, count = data[: parts * _stored_size(scalar)], prod(type.get_shape())
    if data.count(first) * len(first) == len(data):
        is_small = count <= MAX_EXPANDED and width(scalar) <= MAX_PLAIN_WIDTH
        data = first * (count if is_small else min(count, 1))
    cls = _WideElements if width(scalar) > 64 else DenseIntOrFPElementsAttr
    return cls.new([type, BytesAttr(data)])


def to_number(type: Scalar, bits: int) -> Any:
    """The int or float that the bits stand for. Signless integers read as signed."""
    if isinstance(type, IntegerType) and type.signedness.data is Signedness.UNSIGNED:
        return bits
    if isinstance(type, IntegerType | IndexType):
        return bits - (bits << 1 & 1 << width(type))
    return floats.decode(type, bits)


def width(type: Scalar) -> int:
    return 64 if isinstance(type, IndexType) else type.bitwidth


def parts_of(element: Any) -> tuple[Any, int]:
    """The type of the numbers in an element, and how many there are."""
    return (element.element_type, 2) if isinstance(element, ComplexType) else (element, 1)


def pack(bits: Sequence[int], size: int) -> bytes:
    return b"".join(each.to_bytes(size, "little") for each in bits)


def unpack(data: bytes, size: int, width: int) -> list[int]:
    mask = (1 << width) - 1
    return [int.from_bytes(data[i : i + size], "little") & mask for i in range(0, len(data), size)]


def is_stored_as_in_mlir(type: Scalar) -> bool:
    """Whether xDSL's bytes for such elements are those of MLIR's hex strings."""
    return width(type) == 8 * _stored_size(type)


def _stored_size(type: Scalar) -> int:
    return (width(type) + 7) // 8 if width(type) > 64 else type.compile_time_size


class _Subclassable:
    """As a first base, lifts xDSL's ban on subclasses of attributes."""

    def __init_subclass__(cls) -> None:
        pass


class _ExactFloat(_Subclassable, FloatData):
    """A value that has more bits than its nearest Python float."""

    bits: int

    def __init__(self, nearest: float, bits: int) -> None:
        vars(self).update(data=nearest, bits=bits)  # attributes are frozen

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ExactFloat) and self.bits == other.bits

    def __hash__(self) -> int:
        return hash(self.bits)


class _WideElements(_Subclassable, DenseIntOrFPElementsAttr[Any]):
    """Elements of over 64 bits, which xDSL cannot unpack."""

    def __len__(self) -> int:
        scalar, parts = parts_of(self.get_element_type())
        return len(self.data.data) // (parts * _stored_size(scalar))

    def get_values(self) -> tuple[Any, ...]:
        scalar, parts = parts_of(self.get_element_type())
        numbers = tuple(to_number(scalar, bits) for bits in bits_in(self))
        return numbers if parts == 1 else tuple(zip(numbers[::2], numbers[1::2], strict=True))

    def iter_values(self) -> Iterator[Any]:
        return iter(self.get_values())
