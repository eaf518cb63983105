"""A contract's fragments, in the types that its instruction takes, and zero where they must be."""

from collections.abc import Callable

from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.builder import Builder, Value
from tilewright.formats.dtypes import E8M0
from tilewright.ir import types
from tilewright.transforms.gpu.distribution.accesses import window_of
from tilewright.transforms.gpu.distribution.bitcasts import words_for
from tilewright.transforms.gpu.distribution.descriptors import descriptors
from tilewright.transforms.gpu.distribution.fragments import Pick, Picks, Table, fragments, joined
from tilewright.transforms.gpu.distribution.lane_numbers import LaneNumbers
from tilewright.transforms.gpu.distribution.sub_bytes import carrier, from_bytes, in_bytes
from tilewright.transforms.gpu.distribution.unit import InstructionGrid, MatrixUnit
from tilewright.transforms.matrix.factors import Source, converted, scaled
from tilewright.transforms.matrix.moves import before_moves

_SCALES_IN_REGISTER = 4


class Multiplication:
    """Writes one contract's instructions. `picks` gives a lane's elements of any vector."""

    def __init__(
        self,
        b: Builder,
        lanes: LaneNumbers,
        unit: MatrixUnit,
        grid: InstructionGrid,
        picks: Callable[[SSAValue, Table], Picks],
    ) -> None:
        self._b, self._lanes, self._unit, self._grid, self._picks = b, lanes, unit, grid, picks

    def result(self) -> list[Value]:
        b, grid, product = self._b, self._grid, self._grid.product
        table, total = grid.table("c"), types.from_dtype(grid.instruction.c.element)
        old = fragments(b, self._picks(product.op.acc, table), table.shape[2])
        held = {"c": [converted(each, total) for each in old]}
        for role in "ab":
            held[role] = self._factor(role)
            if grid.instruction.block:
                held[f"scale_{role}"] = self._scales(role)
        new = [converted(each, old[0].element) for each in grid.multiply(b, self._unit, held)]
        if not product.limits:
            return new
        inside = self._inside("c", table, product.loops("c"))
        return [b.select(*each) for each in zip(inside, new, old, strict=True)]

    def _fragments(self, source: Source, table: Table) -> list[Value]:
        return fragments(self._b, self._picks(source.value, source.locate(table)), table.shape[2])

    def _factor(self, role: str) -> list[Value]:
        b, grid, factor = self._b, self._grid, self._grid.factors[role]
        operand, elements = getattr(grid.instruction, role), factor.elements
        if operand.is_in_shared_memory:
            return descriptors(b, self._lanes, elements.value, elements.locate(grid.tiles(role)))
        table, element = grid.table(role), types.from_dtype(operand.element)
        if (parts := self._widened(role, element)) is not None:
            return self._cleared(role, table, parts)
        parts = [elements.decode(each, element) for each in self._fragments(elements, table)]
        if factor.scales is None or factor.decoded is None:
            return self._cleared(role, table, parts, elements)
        pairs = zip(parts, self._fragments(factor.scales, table), strict=True)
        return self._cleared(role, table, [x * scale.to_float(element) for x, scale in pairs])

    def _widened(self, role: str, element: Attribute) -> list[Value] | None:
        """A scaled factor's fragments, if the unit has a way of its own to decode them."""
        b, grid, widen = self._b, self._grid, self._unit.widen
        given = grid.factors[role]
        for factor in (given, *scaled(given.elements)) if widen else ():
            scales = factor.scales
            if not (widen and scales and scales.dtype == E8M0):
                continue
            if grid.has_one_scale(role, factor, grid.instruction.k):
                picks = self._picks(scales.value, scales.locate(grid.row_starts(role)))
                pairs = zip(self._fragments(factor.elements, grid.table(role)), picks, strict=True)
                wide = [widen(b, part, b.extract(*scale), element) for part, scale in pairs]
                return [each for each in wide if each is not None] or None
        return None

    def _scales(self, role: str) -> list[Value]:
        """Where an instruction takes one scale, four are gathered into a register."""
        b, grid, scales = self._b, self._grid, self._grid.factors[role].scales
        table = grid.table(f"scale_{role}")
        _, count, width = table.shape
        if scales is None:
            element = types.from_dtype(getattr(grid.instruction, f"scale_{role}").element)
            ones = b.constant(1.0, types.vector(element, _SCALES_IN_REGISTER))
            picks = [Pick(ones, 0)] * (count * width)
        elif self._needs_clearing(table, scales):  # a NaN would survive the factor's zeros
            picks = joined(self._cleared(role, table, self._fragments(scales, table)))
        else:
            picks = self._picks(scales.value, scales.locate(table))
        if width > 1:
            return fragments(b, picks, width)
        if count > 1 and min(pick.vector.shape[0] for pick in picks) < _SCALES_IN_REGISTER:
            filled = picks + picks[-1:] * (-count % _SCALES_IN_REGISTER)
            picks = joined(fragments(b, filled, _SCALES_IN_REGISTER))[:count]
        return [b.extract(*pick) for pick in picks]

    def _needs_clearing(self, table: Table, source: Source | None) -> bool:
        """Only along K: rows of padding give sums that nothing uses."""
        product = self._grid.product
        if any(loop in product.limits for loop in product.groups["k"]):
            return True
        if not product.size("k") % self._grid.instruction.k:
            return False
        return source is None or not _is_read(source.value, source.locate(table))

    def _cleared(
        self, role: str, table: Table, parts: list[Value], source: Source | None = None
    ) -> list[Value]:
        """With zero bits for padding, and where the contract's mask ends K."""
        if not self._needs_clearing(table, source):
            return parts
        b, element = self._b, parts[0].element
        zeros = b.local_constant(0, types.with_element(parts[0].type, carrier(element)))
        pairs = zip(self._inside(role, table, self._grid.product.groups["k"]), parts, strict=True)
        return [from_bytes(b, b.select(mask, in_bytes(x), zeros), element) for mask, x in pairs]

    def _inside(self, role: str, table: Table, loops: tuple[int, ...]) -> list[Value]:
        b, product = self._b, self._grid.product
        limits = {
            product.loops(role).index(loop): limit if isinstance(limit, int) else b.wrap(limit)
            for loop, limit in product.limits.items()
            if loop in loops
        }
        shape = types.shape_of(product.operand(role).type)
        return fragments(b, self._lanes.in_box(table, shape, limits), table.shape[2])


def _is_read(value: SSAValue, table: Table) -> bool:
    """Whether its padding is read as zero bits."""
    value, table = before_moves(value, table)
    if isinstance(op := value.owner, Operation) and op.name == "vector.bitcast":
        words = words_for(op, table)
        return words is not None and _is_read(op.operands[0], words.table)
    return window_of(op) is not None
