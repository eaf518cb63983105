"""What a target says about its matrix instructions, and how a contract is cut into them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.vector import ContractionOp
from tilewright.dialects.vector.attributes import ADD
from tilewright.formats.dtypes import E4M3, E8M0, F16, I8, I32, U8, Array, DType
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.isa.instruction import Instruction, Operand
from tilewright.transforms.gpu.distribution.accesses import Access
from tilewright.transforms.gpu.distribution.descriptors import shared_read
from tilewright.transforms.gpu.distribution.fragments import Picks, Table, before_moves

# (b, instruction, a, b, c[, scale_a, scale_b]) gives d. Each matrix is a lane's elements as a 1-D
# vector, in the record's order. A lane's only scale is an element of the vector that was loaded.
# A factor in shared memory is its descriptor. With several steps, a and b come once for each.
Multiply: TypeAlias = Callable[..., Value]

_INTEGERS: dict[int, DType] = {8: I8, 32: I32}


@dataclass(frozen=True)
class MatrixUnit:
    instructions: Sequence[Instruction]  # the first that fits a contract is taken
    multiply: Multiply
    # A quicker way than a load for each run of elements, or None where it does not apply.
    load: Callable[[Access], Picks | None] = lambda access: None
    # (b, elements, scale, type) gives a fragment times its scale, or None for types that it lacks.
    # All lanes that hold parts of one row have the same scale.
    widen: Callable[[Builder, Value, Value, Attribute], Value | None] | None = None
    steps: int = 1  # the most instructions along K that `multiply` writes at once


@dataclass(frozen=True)
class Source:
    """One way to read a factor: as these elements, times these scales if there are any."""

    elements: SSAValue
    dtype: DType | None
    scales: SSAValue | None = None
    scale_of: Table | None = None  # for each element, the position of its scale

    def can_feed(self, operand: Operand) -> bool:
        """Anything can be loaded into registers, but a descriptor needs shared memory."""
        return not operand.is_in_shared_memory or shared_read(self.elements) is not None

    def has_scales(self, dtype: DType | None, block: int | None, k_axis: int) -> bool:
        """Whether each block has one, of this type. Without a block, whether there are none."""
        if block is None or self.scales is None or self.scale_of is None:
            return block is None and self.scales is None
        if _dtype(self.scales) != dtype:
            return False
        matrix = self.scale_of.reshape(types.shape_of(self.elements.type))
        blocks = np.moveaxis(matrix, k_axis, -1).reshape(-1, block)
        return bool((blocks == blocks[:, :1]).all())


class InstructionGrid:
    """A contract as a grid of one instruction."""

    def __init__(self, op: ContractionOp, unit: MatrixUnit) -> None:
        lhs, rhs, acc = op.loops()
        pairs = set(map(frozenset, op.loops()))
        if op.kind != ADD or len(op.iterator_types) != 3 or [*map(len, pairs)] != [2, 2, 2]:
            raise IRError(op, "this is not a product of two matrices")
        (m,), (n,), (k,) = {*lhs} & {*acc}, {*rhs} & {*acc}, {*lhs} & {*rhs}
        self._op = op
        # For A, B and C: whether the operand is the transpose of the instruction's matrix.
        self._flipped = {"a": lhs != (m, k), "b": rhs != (k, n), "c": acc != (m, n)}
        sizes = dict(zip(lhs + rhs, (*_shape(op.lhs), *_shape(op.rhs)), strict=True))
        total = _dtype(op.acc)
        for a, b, each in product(_sources(op.lhs), _sources(op.rhs), unit.instructions):
            steps = [divmod(sizes[d], size) for d, size in zip((m, n, k), each.shape, strict=True)]
            scale = each.scale_a.element if each.scale_a else None
            if (
                (each.a.element, each.b.element, each.c.element) == (a.dtype, b.dtype, total)
                and not any(rest for _, rest in steps)
                and a.has_scales(scale, each.block, lhs.index(k))
                and b.has_scales(scale, each.block, rhs.index(k))
                and a.can_feed(each.a)
                and b.can_feed(each.b)
            ):
                self.instruction, self.sources = each, {"a": a, "b": b}
                self.counts = [count for count, _ in steps]
                return
        raise IRError(op, "no matrix instruction has this contract's types and divides its shape")

    def scaled_by_rows(self, role: str) -> Source | None:
        """Factor "a" or "b" as narrow elements, if one E8M0 scale covers an instruction's K."""
        k_axis = int(self._flipped[role] == (role == "b"))
        sources = _sources(self.sources[role].elements)
        return next(
            (s for s in sources if s.has_scales(E8M0, self.instruction.shape[2], k_axis)), None
        )

    def table(self, role: str) -> Table:
        """The fragments of "a", "b" or "c", row by row, but those of B column by column.

        For "scale_a" and "scale_b", the first element of a block stands for its scale.
        """
        matrix, layout = role[-1], self.instruction.layouts[role]
        height, width = self.instruction.layouts[matrix].lane.shape
        rows = layout.rows * (height // layout.lane.shape[0])
        columns = layout.columns * (width // layout.lane.shape[1])
        return self._positions(matrix, (height, width), rows, columns)

    def tiles(self, role: str) -> Table:
        """For a factor in shared memory: the same, with its rows along K in place of lanes."""
        m, n, k = self.instruction.shape
        if role == "a":
            return self._positions(role, (m, k), *np.indices((m, k)))
        return self._positions(role, (k, n), *np.indices((n, k))[::-1])

    def _positions(self, matrix: str, shape: tuple[int, int], rows: Array, columns: Array) -> Table:
        """Of these elements of each of the instruction's matrices."""
        down, across, deep = self.counts
        grid = np.indices({"a": (down, deep), "b": (across, deep), "c": (down, across)}[matrix])
        i, j = grid.reshape(2, -1, 1)[:: -1 if matrix == "b" else 1]
        rows, columns = rows[:, None] + shape[0] * i, columns[:, None] + shape[1] * j
        at = (columns, rows) if self._flipped[matrix] else (rows, columns)
        table: Table = np.ravel_multi_index(at, _shape(self._op.operands["abc".index(matrix)]))
        return table

    def multiply(self, b: Builder, unit: MatrixUnit, held: dict[str, list[Value]]) -> list[Value]:
        """The result's fragments, from those of each role."""
        (down, across, deep), sums = self.counts, list(held["c"])
        for first, i, j in product(range(0, deep, unit.steps), range(down), range(across)):
            steps = range(first, min(first + unit.steps, deep))
            at = [(role, row * deep + k) for k in steps for role, row in (("a", i), ("b", j))]
            factors = [held[role][index] for role, index in at]
            scales = [held[f"scale_{r}"][index] for r, index in at if f"scale_{r}" in held]
            total = sums[i * across + j]
            sums[i * across + j] = unit.multiply(b, self.instruction, *factors, total, *scales)
        return sums


def _shape(value: SSAValue) -> tuple[int, ...]:
    return types.shape_of(value.type)


def _dtype(value: SSAValue) -> DType | None:
    """Integers count as signed, unless an extension says otherwise."""
    if types.is_integer(value.type):
        return _INTEGERS.get(types.bits_of(value.type))
    return types.FLOAT_DTYPES.get(types.element_of(value.type))


def _operand(value: SSAValue, *names: str) -> SSAValue | None:
    op = value.owner
    return op.operands[0] if isinstance(op, Operation) and op.name in names else None


def _sources(value: SSAValue) -> Iterator[Source]:
    """The narrowest first."""
    dtype = _dtype(value)
    if narrow := _operand(value, "arith.extf", "arith.extsi"):
        yield Source(narrow, _dtype(narrow))
    if (narrow := _operand(value, "arith.extui")) and _dtype(narrow) == I8:
        yield Source(narrow, U8)
    # In f16 most scales become 0 or inf, so an instruction that applied them would change results.
    if isinstance(op := value.owner, Operation) and op.name == "arith.mulf" and dtype != F16:
        for wide, factor in op.operands, op.operands[::-1]:
            factor, positions = before_moves(factor, np.arange(types.element_count(value.type)))
            elements, scales = _operand(wide, "arith.extf"), _operand(factor, "arith.extf")
            if elements and scales and _dtype(scales) in (E8M0, E4M3):
                yield Source(elements, _dtype(elements), scales, positions)
    yield Source(value, dtype)
