"""From stored planes to values, in IR that says what is meant and not how.

Each target's passes choose the instructions.
"""

from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Attribute

from tilewright.builder import Builder, Value
from tilewright.formats.dtypes import DType
from tilewright.formats.record import Format
from tilewright.ir import types


def unpack_columns(b: Builder, words: Value, element: Attribute) -> Value:
    """Elements [k, n], from words [words, n] in which each column is a bit stream."""
    if types.bits_of(words.type) == types.bits_of(element):
        return words.cast("bitcast", element)
    return b.transpose(b.reinterpret(b.transpose(words), element))


def widen(elements: Value, format: Format) -> Value:
    """Elements in the accumulator's type. Exact."""
    if format.is_integer:
        return elements.cast("extui" if format.element.kind == "u" else "extsi", i32)
    return as_f32(elements, format.element)


def as_f32(numbers: Value, type: DType) -> Value:
    if type.kind == "u":  # x86 converts only signed integers at once
        return numbers.cast("extui", i32).cast("sitofp", f32)
    return numbers.cast("sitofp" if type.kind == "i" else "extf", f32)


def scaled(b: Builder, matrix: Value, scales: Value | None) -> Value:
    """Each column times its scale, if there are any."""
    return matrix if scales is None else matrix * b.broadcast(scales, *matrix.shape)
