"""How a run turns the rounding of each op into doubt, and what it notes about its arithmetic."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.rounding import holds_all_of
from tilewright.interpreter.core.values import Value


class Step(Enum):
    EXACT = auto()  # such as a maximum, or a cast to a wider type
    CAST = auto()  # how it rounds is part of its meaning, so that is no error
    FREE_CAST = auto()  # it stands for the rounding of an intermediate result
    SUM = auto()
    PRODUCT = auto()
    QUOTIENT = auto()
    FUNCTION = auto()


ARITHMETIC = Step.SUM, Step.PRODUCT, Step.QUOTIENT, Step.FUNCTION


@dataclass(frozen=True)
class Rounded:
    """What one op has made of its operands. The arrays are float64."""

    step: Step
    kind: Kind
    operands: tuple[Value, ...]
    result: Array
    error: Array  # of the op's own rounding: inf where a sum or product has overflowed
    inherited: Array  # how far the doubts of the operands can move the result


class Bounds:
    """A doubt bounds the error that this very run has made. Subclasses keep other accounts.

    `peers` are the types in which another version of the program computes, and `peer_flags` are
    the flags of its ops.
    """

    def __init__(self, peers: Iterable[Kind] = (), peer_flags: Iterable[str] = ()) -> None:
        self.peers, self.peer_flags = frozenset(peers), frozenset(peer_flags)
        self.flags: set[str] = set()  # of the ops that ran
        self.taken = 0  # how many bounds were computed, which is slow
        self.has_computed = False  # with floats, with or without bounds
        self.kinds: set[Kind] = set()  # in which there was arithmetic
        self.saturated: set[Kind] = set()  # in which a function such as exp has overflowed
        # In which a product has left the range of normal numbers, as another order might not have.
        self.out_of_range: set[Kind] = set()

    def is_as_precise(self, kind: Kind) -> bool:
        """As one of the peers."""
        return any(holds_all_of(kind, peer) for peer in self.peers)

    def of(self, rounded: Rounded) -> Array:
        doubt: Array = rounded.inherited + rounded.error
        return doubt

    def term(self, value: Value, kind: Kind) -> Value:
        """A value as it enters a sum of that kind."""
        return value

    def total(self, value: Value) -> Value:
        """A value as it leaves a sum."""
        return value
