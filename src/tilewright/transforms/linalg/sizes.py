"""Where a dynamic size comes from. Asking there keeps no intermediate tensor alive."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, TypeAlias

from xdsl.dialects.builtin import DYNAMIC_INDEX, TensorType
from xdsl.ir import OpResult, SSAValue

from tilewright.builder import Builder, Index, Value
from tilewright.dialects.arith import constant_int
from tilewright.dialects.common.shaped import mixed
from tilewright.dialects.linalg import DestinationOp, StructuredOp
from tilewright.dialects.linalg.structured import is_array
from tilewright.ir.types import INDEX, shape_of
from tilewright.transforms.linalg.indices import product


@dataclass(frozen=True)
class Axis:
    array: SSAValue
    number: int


@dataclass(frozen=True)
class Product:
    factors: tuple["Size", ...]


Size: TypeAlias = int | SSAValue | Axis | Product  # those that are equal here are so at run time

DIMS = "tensor.dim", "memref.dim"
# The operand whose shape the result has.
_SHAPED_LIKE = {
    "tensor.cast": 0,
    "tensor.insert": 1,
    "tensor.insert_slice": 1,
    "bufferization.to_tensor": 0,
}


def size_of(array: SSAValue, axis: int) -> Size:
    while (size := shape_of(array.type)[axis]) == DYNAMIC_INDEX:
        op: Any = array.owner
        if not isinstance(array, OpResult):
            return Axis(array, axis)
        if isinstance(op, DestinationOp):
            array = op.outs[array.index]
        elif op.name in _SHAPED_LIKE and is_array(op.operands[_SHAPED_LIKE[op.name]].type):
            array = op.operands[_SHAPED_LIKE[op.name]]
        elif op.name == "tensor.empty":
            return as_size(op.operands[shape_of(array.type)[:axis].count(DYNAMIC_INDEX)])
        elif op.name == "tensor.expand_shape":
            return as_size(mixed(op.static_output_shape, op.output_shape)[axis])
        elif op.name == "tensor.collapse_shape":
            return product_of(*(size_of(op.src, each) for each in op.groups()[axis]))
        else:
            return Axis(array, axis)
    return size


def sizes_of(array: SSAValue) -> list[Size]:
    return [size_of(array, axis) for axis in range(len(shape_of(array.type)))]


def product_of(*factors: Size) -> Size:
    if all(isinstance(each, int) for each in factors):
        return prod(each for each in factors if isinstance(each, int))
    return factors[0] if len(factors) == 1 else Product(factors)


def as_size(value: SSAValue | int) -> Size:
    if isinstance(value, int):
        return value
    if (number := constant_int(value)) is not None and number >= 0:
        return number
    if isinstance(value, OpResult) and value.op.name in DIMS:
        array, axis = value.op.operands[0], constant_int(value.op.operands[1])
        if axis is not None and 0 <= axis < len(shape_of(array.type)):
            return size_of(array, axis)
    return value


def loop_size(op: StructuredOp, loop: int) -> Size:
    """A number if any operand states one."""
    sizes = [size_of(op.operands[operand], axis) for operand, axis in op.axes_of(loop)]
    return next((size for size in sizes if isinstance(size, int)), sizes[0])


def delinearized(number: Value, sizes: Sequence[Index]) -> list[Value]:
    """The indices of an element of a box, from its place in row-major order."""
    inner = list[Value]()
    for size in reversed(sizes[1:]):
        inner, number = [number % size, *inner], number // size
    return [number, *inner][: len(sizes)]


def written(b: Builder, size: Size) -> Index:
    if isinstance(size, Axis):
        name = DIMS[not isinstance(size.array.type, TensorType)]
        return b.value(name, [b.wrap(size.array), b.constant(size.number)], INDEX)
    if isinstance(size, Product):
        return product(written(b, each) for each in size.factors)
    return size if isinstance(size, int) else b.wrap(size)
