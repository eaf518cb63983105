"""A vector on the stack, where loops can index it. LLVM unrolls the short ones into registers."""

from collections.abc import Sequence

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute

from tilewright.builder import Builder, Index, Value
from tilewright.ir import types
from tilewright.transforms.vector.scalable import stack_array


class StackVector:
    """A scalar is held as an array of no dimensions."""

    def __init__(self, b: Builder, type: Attribute) -> None:
        self.b, self.type = b, type
        self.shape: tuple[Index, ...] = types.shape_of(type)
        if types.is_scalable(type):
            self.buffer, self.shape = stack_array(b, type)
        else:
            self.buffer = b.stack_buffer(types.element_of(type), *types.shape_of(type))

    @classmethod
    def of(cls, b: Builder, value: Value) -> "StackVector":
        held = cls(b, value.type)
        held[()] = value
        return held

    def __getitem__(self, at: Sequence[Index]) -> Value:
        return self.b.load(self.buffer, at)

    def __setitem__(self, at: Sequence[Index], value: Value) -> None:
        """An element, or the vector that starts at these leading indices."""
        self.b.store(value, self.buffer, self._padded(at))

    def part(self, at: Sequence[Index], type: Attribute) -> Value:
        """The element, or the vector of this type, that starts at these leading indices."""
        if not isinstance(type, VectorType):
            return self[at]
        indices = map(self.b.operand, self._padded(at))
        return self.b.value("vector.load", [self.buffer, *indices], type)

    def value(self) -> Value:
        return self.part((), self.type)

    def _padded(self, at: Sequence[Index]) -> list[Index]:
        return [*at, *[0] * (len(self.shape) - len(at))]
