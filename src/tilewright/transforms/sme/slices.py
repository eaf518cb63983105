"""Moving tiles to and from memory, one slice at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Attribute, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects import arm_sme
from tilewright.dialects.arith.constants import splat_bits
from tilewright.dialects.arm_sme.attributes import HORIZONTAL, LayoutAttr
from tilewright.ir.layouts import has_unit_last_stride, memref_type
from tilewright.transforms.rewrite import Declined, Pass, Rewrite, rewriting
from tilewright.transforms.sme import tiles
from tilewright.transforms.sme.rows import row_of, row_type

_TileAccess = arm_sme.TileLoadOp | arm_sme.TileStoreOp


def convert_arm_sme_to_scf() -> Pass:
    """Turn loads and stores of SME tiles into loops over their slices."""
    return rewriting("convert-arm-sme-to-scf", AccessBySlices())


@dataclass(frozen=True)
class Rows:
    """Rows of a memref that follow each other along one axis, from `start` on."""

    b: Builder
    base: Value
    start: Sequence[Value]
    axis: int
    type: Attribute  # of the 2-D vector
    mask: SSAValue | None = None
    layout: LayoutAttr = HORIZONTAL

    def load(self, padding: SSAValue | None = None) -> Value:
        b, row = self.b, row_type(self.type)
        # The instruction itself zeroes what is masked off.
        pads = self.mask is not None and padding is not None and splat_bits(padding) != 0
        count, mask = (tiles.slice_count(b, self.type), None) if pads else self._active()

        def step(index: Value, tile: Value) -> list[Value]:
            at, lanes = self._at(index), self._lanes(index, mask)
            if pads and padding is not None:
                others = b.broadcast_to(b.wrap(padding), row)
                loaded = b.value("vector.maskedload", [self.base, *at, lanes, others], row)
                return [tiles.set_slice(b, loaded, tile, index, self.layout)]
            operands = [self.base, lanes, tile, *at, index]
            return [b.value("arm_sme.load_tile_slice", operands, self.type, layout=self.layout)]

        skips_rows = not pads and tiles.box_of(self.mask) is not None
        initial = tiles.new_tile(b, self.type, zero=skips_rows)
        return b.fold("slice", (0, count, 1), [initial], step)[0]

    def store(self, value: Value) -> None:
        b, (count, mask) = self.b, self._active()
        with b.loop("slice", 0, count) as index:
            at, lanes = self._at(index), self._lanes(index, mask)
            if tiles.is_tile(self.type):
                operands = [value, index, lanes, self.base, *at]
                b.op("arm_sme.store_tile_slice", operands, [], {"layout": self.layout})
            else:
                b.op("vector.maskedstore", [self.base, *at, lanes, row_of(b, value.ssa, index)])

    def _active(self) -> tuple[Value, Value | None]:
        """How many rows to visit, and their mask if all have the same."""
        b, count, row = self.b, tiles.slice_count(self.b, self.type), row_type(self.type)
        if (box := tiles.box_of(self.mask)) is not None:
            return b.min(b.wrap(box[0]), count), tiles.first_lanes(b, b.wrap(box[1]), row)
        return count, None if self.mask else tiles.all_lanes(b, row)

    def _lanes(self, index: Value, shared: Value | None) -> Value:
        if shared is not None:
            return shared
        assert self.mask is not None
        return row_of(self.b, self.mask, index)

    def _at(self, index: Value) -> list[Value]:
        return [i + index if axis == self.axis else i for axis, i in enumerate(self.start)]


class AccessBySlices(Rewrite[_TileAccess, None]):
    """arm_sme.tile_load %a[%i, %j]   ->   scf.for %s { arm_sme.load_tile_slice %a[%i + %s, %j] }"""

    roots = (arm_sme.TileLoadOp, arm_sme.TileStoreOp)

    def match(self, op: _TileAccess) -> Declined | None:
        if len(op.indices) > 2:
            return Declined("there are more indices than dimensions")
        if not has_unit_last_stride(memref_type(op.base)):
            return Declined("the memref's last dimension is not contiguous")
        return None

    def rewrite(self, op: _TileAccess, match: None, b: Builder) -> Sequence[Value]:
        start = [*map(b.wrap, op.indices), *(b.constant(0) for _ in range(2 - len(op.indices)))]
        rows = Rows(b, b.wrap(op.base), start, 0, op.tile_type, op.mask, op.layout)
        if isinstance(op, arm_sme.TileLoadOp):
            return [rows.load(op.padding)]
        rows.store(b.wrap(op.tile))
        return []
