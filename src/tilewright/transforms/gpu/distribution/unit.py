"""What a target says about its matrix instructions, and how a contract is cut into them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import TypeAlias

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.arith.constants import splat_bits
from tilewright.dialects.vector import ContractionOp
from tilewright.formats.dtypes import Array
from tilewright.ir import types
from tilewright.isa.instruction import Instruction
from tilewright.transforms.gpu.distribution.accesses import Access, window_of
from tilewright.transforms.gpu.distribution.descriptors import shared_read
from tilewright.transforms.gpu.distribution.fragments import Picks, Table
from tilewright.transforms.gpu.distribution.layouts import is_elementwise
from tilewright.transforms.matrix.factors import Factor, Match, matches
from tilewright.transforms.matrix.moves import before_moves
from tilewright.transforms.matrix.products import GROUPS, Product, as_product
from tilewright.transforms.rewrite import Declined

# (b, instruction, a, b, c[, scale_a, scale_b]) gives d. Each matrix is a lane's elements as a 1-D
# vector, in the record's order. A lane's only scale is an element of the vector that was loaded.
# A factor in shared memory is its descriptor. With several steps, a and b come once for each.
Multiply: TypeAlias = Callable[..., Value]

_MAX_INSTRUCTIONS = 4096  # for one contract, since they are all written out


@dataclass(frozen=True)
class MatrixUnit:
    instructions: Sequence[Instruction]  # of those that fit a contract best, the first is taken
    multiply: Multiply
    # A quicker way than a load for each run of elements, or None where it does not apply.
    load: Callable[[Access], Picks | None] = lambda access: None
    # (b, elements, scale, type) gives a fragment times its scale, or None for types that it lacks.
    # All lanes that hold parts of one row have the same scale.
    widen: Callable[[Builder, Value, Value, Attribute], Value | None] | None = None
    steps: int = 1  # the most instructions along K that `multiply` writes at once


class InstructionGrid:
    """A contract as a grid of one instruction, padded where that does not divide it."""

    def __init__(self, product: Product, match: Match) -> None:
        self.product, self.instruction = product, match.instruction
        self.factors = {"a": match.a, "b": match.b}
        self._steps = dict(zip(("batch", *"mnk"), (1, *self.instruction.shape), strict=True))
        self.counts = {g: -(-product.size(g) // step) for g, step in self._steps.items()}

    @property
    def count(self) -> int:
        return prod(self.counts.values())

    @property
    def volume(self) -> int:
        """The multiplications, with those of padding."""
        return self.count * prod(self.instruction.shape)

    def is_possible(self) -> bool:
        return all(self._can_feed(role, factor) for role, factor in self.factors.items())

    def _can_feed(self, role: str, factor: Factor) -> bool:
        """Anything can be loaded into registers, but a descriptor needs shared memory."""
        if getattr(self.instruction, role).is_in_shared_memory:
            is_whole = self.volume == prod(map(self.product.size, self.counts))
            return is_whole and factor.decoded is None and bool(shared_read(factor.elements.value))
        if factor.scales is None or factor.decoded is not None:
            return True
        return self.has_one_scale(role, factor, self.instruction.block or 1)

    def has_one_scale(self, role: str, factor: Factor, block: int) -> bool:
        """For each block of this length along K."""
        assert factor.scales is not None
        blocks = factor.scales.locate(self._matrices(role)).reshape(-1, block)
        origins = _first_copies(factor.scales.value, blocks)
        return bool(((origins == origins[:, :1]) | (blocks < 0)).all())

    def table(self, role: str) -> Table:
        """The fragments of "a", "b" or "c", row by row, but those of B column by column.

        For "scale_a" and "scale_b", the first element of a block stands for its scale.
        """
        matrix, layout = role[-1], self.instruction.layouts[role]
        height, width = self.instruction.layouts[matrix].lane.shape
        rows = layout.rows * (height // layout.lane.shape[0])
        columns = layout.columns * (width // layout.lane.shape[1])
        return self._positions(matrix, *((columns, rows) if matrix == "b" else (rows, columns)))

    def row_starts(self, role: str) -> Table:
        """For each fragment of "a" or "b", the first element of the row in which it starts."""
        layout = self.instruction.layouts[role]
        rows = (layout.columns if role == "b" else layout.rows)[:, :1]
        return self._positions(role, rows, np.zeros_like(rows))

    def tiles(self, role: str) -> Table:
        """For a factor in shared memory: the same, with its rows along K in place of lanes."""
        return self._positions(role, *np.indices([self._steps[g] for g in GROUPS[role][1:]]))

    def _matrices(self, role: str) -> Array:
        """The operand's positions by its three groups, with padding."""
        groups, shape = GROUPS[role], types.shape_of(self.product.operand(role).type)
        positions = np.arange(prod(shape)).reshape(shape).transpose(self.product.order(role))
        sizes = [self.product.size(group) for group in groups]
        spare = [(0, -size % self._steps[g]) for size, g in zip(sizes, groups, strict=True)]
        return np.pad(positions.reshape(sizes), spare, constant_values=-1)

    def _positions(self, role: str, rows: Array, columns: Array) -> Table:
        """Of these elements of each of the instruction's matrices."""
        _, down, across = GROUPS[role]
        batch, i, j = np.indices([self.counts[group] for group in GROUPS[role]]).reshape(3, -1, 1)
        rows = rows[:, None] + self._steps[down] * i
        table: Table = self._matrices(role)[batch, rows, columns[:, None] + self._steps[across] * j]
        return table

    def multiply(self, b: Builder, unit: MatrixUnit, held: dict[str, list[Value]]) -> list[Value]:
        """The result's fragments, from those of each role."""
        (batches, down, across, deep), sums = self.counts.values(), list(held["c"])
        firsts = range(0, deep, unit.steps)
        for batch, first, i, j in product(range(batches), firsts, range(down), range(across)):
            rows = {"a": batch * down + i, "b": batch * across + j}
            steps = range(first, min(first + unit.steps, deep))
            at = [(role, row * deep + k) for k in steps for role, row in rows.items()]
            factors = [held[role][index] for role, index in at]
            scales = [held[f"scale_{r}"][index] for r, index in at if f"scale_{r}" in held]
            total = rows["a"] * across + j
            sums[total] = unit.multiply(b, self.instruction, *factors, sums[total], *scales)
        return sums


def best_grid(op: ContractionOp, unit: MatrixUnit) -> InstructionGrid | Declined:
    """The narrowest types, and then the least padding."""
    if isinstance(product := as_product(op), Declined):
        return product
    if isinstance(found := matches(product, unit.instructions), Declined):
        return found
    ranked = [(match.cost, InstructionGrid(product, match)) for match in found]
    ranked.sort(key=lambda each: (each[0], each[1].volume))
    grid = next((grid for _, grid in ranked if grid.is_possible()), None)
    if grid is None:
        return Declined("no instruction takes its factors as they lie, or its blocks of scales")
    if grid.count > _MAX_INSTRUCTIONS:
        return Declined(f"it takes {grid.count} instructions, and the limit is {_MAX_INSTRUCTIONS}")
    return grid


def _first_copies(value: SSAValue, positions: Array) -> Array:
    """Numbers that are equal where these elements are copies of one."""
    value, positions = before_moves(value, positions)
    while isinstance(op := value.owner, Operation) and is_elementwise(op) and len(op.operands) == 1:
        value, positions = before_moves(op.operands[0], positions)
    if (window := window_of(op)) is not None:
        return window.in_masks(positions)
    return np.zeros_like(positions) if is_splat(value) else positions


def is_splat(value: SSAValue) -> bool:
    op = value.owner
    if isinstance(op, Operation) and op.name == "vector.broadcast":
        return op.operands[0].type == types.element_of(value.type)
    return splat_bits(value) is not None
