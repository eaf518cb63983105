"""Integer arithmetic at any width up to 64 bits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.values import Value, derived

Reading: TypeAlias = Callable[[Kind, Array], Array]
SIGNED: Reading = Kind.signed
UNSIGNED: Reading = Kind.to_bits


@dataclass(frozen=True)
class Wrapping:
    """Read both operands as 64-bit integers, and wrap the function's result to their width."""

    read: Reading
    function: Callable[[Array, Array], Array]

    def __call__(self, m: Machine, first: Value, second: Value) -> Value:
        kind, read = first.kind, self.read
        if kind.is_native and read is SIGNED and kind is second.kind:
            return derived(self.function(first.data, second.data), kind, first, second)
        result = self.function(read(kind, first.data), read(kind, second.data))
        return derived(kind.from_bits(result), kind, first, second)


class Shift(Wrapping):
    def __call__(self, m: Machine, value: Value, amount: Value) -> Value:
        too_far = amount.kind.to_bits(amount.data) >= amount.kind.bits
        return m.poisoned(super().__call__(m, value, amount), too_far, "an oversized shift")


class Remainder(Wrapping):
    def __call__(self, m: Machine, dividend: Value, divisor: Value) -> Value:
        m.spend(HEAVY * dividend.data.size, steps=2)
        m.require_defined(divisor, "a divisor")
        if not divisor.data.all() and m.faults(divisor.data == 0):
            raise Undefined("division by zero")
        return super().__call__(m, dividend, divisor)


class Division(Remainder):
    def __call__(self, m: Machine, dividend: Value, divisor: Value) -> Value:
        kind = dividend.kind
        if self.read is SIGNED and (negates := kind.signed(divisor.data) == -1).any():
            is_lowest = kind.signed(dividend.data) == -(2 ** (kind.bits - 1))
            if m.faults(negates & is_lowest & (dividend.doubts() >= 0)):
                raise Undefined("this signed division overflows")
        return super().__call__(m, dividend, divisor)


def _truncated_quotient(dividend: Array, divisor: Array) -> Array:
    quotient: Array = (dividend - np.fmod(dividend, divisor)) // divisor
    return quotient


def ceiled_quotient(dividend: Array, divisor: Array) -> Array:
    quotient: Array = dividend // divisor + (dividend % divisor != 0)
    return quotient


OPERATIONS: dict[str, Wrapping] = {
    "arith.addi": Wrapping(SIGNED, np.add),
    "arith.subi": Wrapping(SIGNED, np.subtract),
    "arith.muli": Wrapping(SIGNED, np.multiply),
    "arith.andi": Wrapping(SIGNED, np.bitwise_and),
    "arith.ori": Wrapping(SIGNED, np.bitwise_or),
    "arith.xori": Wrapping(SIGNED, np.bitwise_xor),
    "arith.maxsi": Wrapping(SIGNED, np.maximum),
    "arith.minsi": Wrapping(SIGNED, np.minimum),
    "arith.maxui": Wrapping(UNSIGNED, np.maximum),
    "arith.minui": Wrapping(UNSIGNED, np.minimum),
    "arith.shli": Shift(UNSIGNED, np.left_shift),
    "arith.shrui": Shift(UNSIGNED, np.right_shift),
    "arith.shrsi": Shift(SIGNED, np.right_shift),
    "arith.divsi": Division(SIGNED, _truncated_quotient),
    "arith.divui": Division(UNSIGNED, np.floor_divide),
    "arith.floordivsi": Division(SIGNED, np.floor_divide),
    "arith.ceildivsi": Division(SIGNED, ceiled_quotient),
    "arith.ceildivui": Division(UNSIGNED, ceiled_quotient),
    "arith.remsi": Remainder(SIGNED, np.fmod),
    "arith.remui": Remainder(UNSIGNED, np.fmod),
}


def unbounded(m: Machine, read: Reading, value: Value) -> Array:
    """As Python's integers, which never overflow."""
    m.spend(HEAVY * value.data.size)
    return read(value.kind, value.data).astype(object)
