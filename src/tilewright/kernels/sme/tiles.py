"""Multiplying two packed blocks in the four 32-bit tiles, at any vector length."""

from dataclasses import dataclass
from itertools import product

from xdsl.dialects.builtin import ArrayAttr, BoolAttr

from tilewright.builder import Value
from tilewright.dialects import vector
from tilewright.dialects.arm_sme.tile_types import mask_of, register, square_of
from tilewright.formats.record import Format
from tilewright.ir import types
from tilewright.isa.arm.sme import operand_format
from tilewright.kernels.cpu.operands import Operands
from tilewright.kernels.decoding import widen
from tilewright.kernels.sme.packing import PackedBlock, packed_blocks, tile_side
from tilewright.transforms.sme.packing import deinterleaved
from tilewright.transforms.sme.tiles import outer_product

# The mask alone says where a tile ends.
_IN_BOUNDS = ArrayAttr([BoolAttr.from_bool(True)] * 2)


@dataclass(frozen=True)
class _Tile:
    row: Value  # in y
    column: Value
    columns: Value  # that are left in the block, which may be too many or fewer than none
    mask: Value


class Tiles:
    """They lie two by two, so that each vector that is loaded feeds two products."""

    def __init__(self, operands: Operands) -> None:
        self.b, self.operands = operands.b, operands
        self.slice_type = register(operands.accumulator)
        self.type = square_of(self.slice_type)
        self.side = tile_side(self.b)
        self.x, self.w = packed_blocks(self.b, operands.arguments["workspace"])

    def multiply_block(
        self, row: Value, column: Value, k: Value, rows: Value, columns: Value, words: Value
    ) -> None:
        """Go on from the sums that the blocks before `k` left in y."""
        b, side = self.b, self.side
        with b.loop("i", 0, rows, side * 2) as i, b.loop("j", 0, columns, side * 2) as j:
            tiles = []
            for top, left in product((i, i + side), (j, j + side)):
                room = [rows - top, columns - left]
                mask = b.value("vector.create_mask", room, mask_of(self.type))
                tiles.append(_Tile(row + top, column + left, room[1], mask))
            for tile, sums in zip(tiles, self._accumulate(tiles, i, j, k, words), strict=True):
                at = [index.ssa for index in self.operands.place(tile.row, tile.column)]
                y = self.operands.sums.ssa
                b.insert(vector.TransferWriteOp(sums.ssa, y, at, _IN_BOUNDS, mask=tile.mask.ssa))

    def _accumulate(
        self, tiles: list[_Tile], i: Value, j: Value, k: Value, words: Value
    ) -> list[Value]:
        spec, x_place, w_place = self.operands.spec, self.x.locate(i), self.w.locate(j)

        def step(word: Value, *sums: Value) -> list[Value]:
            xs = self._operands(self.x, *x_place, word, spec.activations)
            ws = self._operands(self.w, *w_place, word, spec.weights)
            results = []
            for tile, total, (x, w) in zip(tiles, sums, product(xs, ws), strict=True):
                for lhs, rhs in zip(x, w, strict=True):
                    total = outer_product(self.b, lhs, rhs, total, tile.mask)
                results.append(total)
            return results

        return self.b.fold("word", (0, words, 1), [self._start(tile, k) for tile in tiles], step)

    def _start(self, tile: _Tile, k: Value) -> Value:
        b, o = self.b, self.operands

        def resumed() -> Value:
            at = [index.ssa for index in o.place(tile.row, tile.column)]
            zero = b.constant(0, o.accumulator).ssa
            op = vector.TransferReadOp(
                o.sums.ssa, at, zero, self.type, _IN_BOUNDS, mask=tile.mask.ssa
            )
            return b.wrap(b.insert(op).result)

        def fresh() -> Value:
            if o.bias is None:
                return b.constant(0, self.type)
            mask = b.value("vector.create_mask", [tile.columns], mask_of(self.slice_type))
            inputs = [o.bias, tile.column, mask, b.constant(0, self.slice_type)]
            bias = b.value("vector.maskedload", inputs, self.slice_type)
            return b.value("vector.broadcast", [bias], self.type)

        return b.choose(k > 0, self.type, resumed, fresh)

    def _operands(
        self, block: PackedBlock, panel: Value, lane: Value, word: Value, stored: Format
    ) -> list[list[Value]]:
        """For each of two tiles, a widened vector for each k of the word."""
        b, format, found = self.b, operand_format(stored), []
        for start in lane, lane + self.side:
            words = b.value("vector.load", [block.words, panel, word, start], self.slice_type)
            if (type := register(types.from_dtype(format.element))) != words.type:
                words = b.value("vector.bitcast", [words], type)
            parts = deinterleaved(b, words, words.shape[0] // self.slice_type.get_shape()[0])
            found.append([widen(part, format) for part in parts])
        return found
