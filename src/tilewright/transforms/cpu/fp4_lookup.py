"""Widening fp4 with a byte shuffle. Without one, `float_extension` does the same arithmetically."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import f32, i8, i32

from tilewright.builder import Builder, Value
from tilewright.dialects import types
from tilewright.dialects.arith import ExtFOp
from tilewright.formats.catalog import BF16, E2M1
from tilewright.transforms.cpu.packed_fields import Field, match_field
from tilewright.transforms.rewrite import Declined, Rewrite

_LANE = 16  # bytes in a table, and in the part of a register within which shuffles are cheap

# The low bytes, then the high bytes, of the sixteen values as bf16.
_TABLES = np.arange(16, dtype=np.uint8).view(E2M1).astype(BF16).view(np.int8).reshape(16, 2).T


@dataclass(frozen=True)
class ByteShuffle:
    """An intrinsic (table, indices) that looks bytes up within each 16-byte lane."""

    intrinsic: str
    width: int


@dataclass(frozen=True)
class LookUpFp4(Rewrite[ExtFOp, Field]):
    """Look up both bytes of each code's bf16 value, and pair them in the top of an f32.

        arith.extf (element k of each word)   ->   shuffle(low bytes, nibbles)
                                                   shuffle(high bytes, nibbles), interleaved

    Four elements of a word share one pair of look-ups, once LLVM has merged the repeats.
    """

    roots = (ExtFOp,)
    shuffle: ByteShuffle

    def match(self, op: ExtFOp) -> Field | Declined:
        source, target = types.element_of(op.input.type), types.element_of(op.result.type)
        if (source, target) != (types.from_dtype(E2M1), f32):
            return Declined("this is not an extension from fp4 to f32")
        field = match_field(op.input)
        if isinstance(field, Declined):
            return field
        columns = types.shape_of(field.words.type)[1]
        if types.element_of(field.words.type) != i32 or 4 * columns % self.shuffle.width:
            return Declined("the codes are not in whole registers of 32-bit words")
        return field

    def rewrite(self, op: ExtFOp, match: Field, b: Builder) -> Sequence[Value]:
        word, nibble = divmod(match.index, 8)
        byte, is_high = divmod(nibble, 2)
        half, is_odd = divmod(byte, 2)

        data = b.reinterpret(b.extract(b.wrap(match.words), word), i8)
        lanes = range(0, size := data.shape[0], _LANE)
        # Put the first two bytes of a lane's four words before their last two. Interleaving half
        # a lane then leaves each word's values in that word's place.
        order = (0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15)
        data = b.shuffle(data, data, [lane + i for lane in lanes for i in order])
        codes = b.reinterpret((b.reinterpret(data, i32) >> 4 * is_high) & 0x0F0F0F0F, i8)

        low, high = (self._look_up(b, table.tolist(), codes) for table in _TABLES)
        picks = [
            lane + 8 * half + i + side for lane in lanes for i in range(8) for side in (0, size)
        ]
        pairs = b.reinterpret(b.shuffle(low, high, picks), i32)
        return [(pairs & 0xFFFF0000 if is_odd else pairs << 16).cast("bitcast", f32)]

    def _look_up(self, b: Builder, table: list[int], codes: Value) -> Value:
        name, width = self.shuffle.intrinsic, self.shuffle.width
        tables = b.constant(table * (width // _LANE), types.vector(i8, width))
        parts = (b.slice(codes, start, width) for start in range(0, codes.shape[0], width))
        return b.concatenate([b.intrinsic(name, [tables, part], part.type) for part in parts])
