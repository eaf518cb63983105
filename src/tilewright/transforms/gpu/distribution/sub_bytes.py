"""Elements of less than a byte, held one to a byte through branches, loops and selects.

For AMD, LLVM 22 aborts on a vector of them that comes from bytes, or that passes between blocks.
So they are formed only from whole words, just before they are used.
"""

import numpy as np
from xdsl.dialects.builtin import i8, i32
from xdsl.ir import Attribute

from tilewright.builder import Builder, Value
from tilewright.ir import types


def carrier(element: Attribute) -> Attribute:
    return element if types.bits_of(element) >= 8 else i8


def in_bytes(value: Value) -> Value:
    if carrier(value.element) == value.element:
        return value
    return value.cast("bitcast", types.integer(types.bits_of(value.type))).cast("extui", i8)


def from_bytes(b: Builder, value: Value, element: Attribute) -> Value:
    """Undo `in_bytes`, for a 1-D vector."""
    if value.element == element:
        return value
    (count,), bits = value.shape, types.bits_of(element)
    if bits == 1:
        return value.cast("trunci", element)
    size = int(np.lcm(bits, 32))
    starts = np.arange(0, -(-count * bits // size) * size, 32)  # of the words, in bits
    codes, words = value.cast("extui", i32), b.zeros(i32, len(starts))
    for turn in range(-(-32 // bits) + bool(32 % bits)):
        # A word that has fewer elements takes its last one again.
        picks = np.minimum(starts // bits + turn, (starts + 31) // bits)
        shifts = picks * bits - starts
        term = b.shuffle(codes, codes, np.minimum(picks, count - 1).tolist())
        down, up = (b.constant(np.maximum(x, 0).tolist(), term.type) for x in (-shifts, shifts))
        words |= term >> down << up
    return b.slice(b.reinterpret(words, element), 0, count)
