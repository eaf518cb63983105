"""Writing what an op needs of sizes and indices as `cf.assert`s before it."""

from collections.abc import Sequence

from xdsl.dialects.builtin import StringAttr, UnitAttr
from xdsl.ir import Operation, SSAValue

from tilewright.builder import Builder, Index, Value
from tilewright.dialects.linalg.structured import is_array
from tilewright.transforms.linalg.indices import subtract
from tilewright.transforms.linalg.sizes import Size, as_size, size_of, sizes_of, written

ADDED = "tw.added"  # marks these assertions apart from the user's
UNCHECKED = "tw.unchecked"  # on an access that `check-elements` is still to check


class Checks:
    def __init__(self, b: Builder, op: Operation) -> None:
        self.b, self._op = b, op

    def number(self, size: Size | Value) -> Index:
        return size if isinstance(size, Value) else written(self.b, size)

    def equal(self, first: Size | Value, second: Size | Value, what: str) -> None:
        if first != second:
            self._require("eq", self.number(first), self.number(second), what)

    def at_most(self, first: Index, second: Index, what: str) -> None:
        if not (isinstance(first, int) and isinstance(second, int) and first <= second):
            self._require("sle", first, second, what)

    def alike(self, first: SSAValue, second: SSAValue, but: int = -1) -> None:
        if is_array(first.type) and is_array(second.type):
            for axis, pair in enumerate(zip(sizes_of(first), sizes_of(second), strict=True)):
                if axis != but:
                    self.equal(*pair, f"its operands to agree in dimension {axis}")

    def element(self, array: SSAValue, indices: Sequence[SSAValue]) -> None:
        for axis, index in enumerate(self.number(as_size(each)) for each in indices):
            self.inside(array, axis, index)

    def inside(self, array: SSAValue, axis: int, index: Index) -> None:
        what = f"an index inside dimension {axis}"
        self.at_most(0, index, what)
        self.at_most(index, subtract(self.b, self.number(size_of(array, axis)), 1), what)

    def unless_empty(self, sizes: Sequence[Index], number: Index) -> Index:
        """0 if a box of these sizes has no elements."""
        for size in sizes:
            if isinstance(size, Value):
                number = self.b.select(size > 0, self.b.operand(number), 0)
            elif size <= 0:
                return 0
        return number

    def _require(self, predicate: str, first: Index, second: Index, what: str) -> None:
        holds = self.b.compare(predicate, self.b.operand(first), second)
        message = StringAttr(f"{self._op.name} needs {what}")
        self.b.op("cf.assert", [holds], [], {"msg": message}).attributes[ADDED] = UnitAttr()
