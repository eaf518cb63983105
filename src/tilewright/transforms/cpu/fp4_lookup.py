"""Widening fp4 with a byte shuffle. Without one, `float_extension` does the same arithmetically."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import f32, i8, i32
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.arith import ExtFOp
from tilewright.dialects.arith.constants import splat_value
from tilewright.formats.dtypes import BF16, E2M1, F32, U8, Array
from tilewright.ir import types
from tilewright.ir.registry import op_class
from tilewright.isa.lookup import Lookup
from tilewright.transforms.rewrite import Declined, Rewrite
from tilewright.transforms.vector.packed_fields import Field, match_field

_LANE = 16  # bytes in a table, and in the part of a register within which shuffles are cheap

_VALUES = np.arange(16, dtype=U8).view(E2M1)
# The low bytes, then the high bytes, of the sixteen values as bf16.
_TABLES = _VALUES.astype(BF16).view(U8).reshape(16, 2).T

_WITH_A_CONSTANT = {"arith.addf": np.add, "arith.mulf": np.multiply}
# From a value back to its byte: each op, and the type of its result.
_FROM_BYTES = (
    ("arith.extf", f32),
    ("arith.bitcast", types.from_dtype(E2M1)),
    ("arith.trunci", types.integer(4)),
)


def _look_up(b: Builder, shuffle: Lookup, table: Array, codes: Value) -> Value:
    width = shuffle.lanes
    tables = b.constant(table.tolist() * (width // _LANE), types.vector(i8, width))
    parts = (b.slice(codes, i, width) for i in range(0, codes.shape[0], width))
    return b.concatenate([b.intrinsic(shuffle.intrinsic, [tables, p], p.type) for p in parts])


def _fills_registers(type: Attribute, shuffle: Lookup) -> bool:
    size = types.shape_of(type)[-1:]
    return size != () and type == types.vector(i8, *size) and size[0] % shuffle.lanes == 0


@dataclass(frozen=True)
class LookUpFp4(Rewrite[ExtFOp, Field]):
    """Look up both bytes of each code's bf16 value, and pair them in the top of an f32.

        arith.extf (element k of each word)   ->   shuffle(low bytes, nibbles)
                                                   shuffle(high bytes, nibbles), interleaved

    Four elements of a word share one pair of look-ups, once LLVM has merged the repeats.
    """

    roots = (ExtFOp,)
    shuffle: Lookup

    def match(self, op: ExtFOp) -> Field | Declined:
        source, target = types.element_of(op.input.type), types.element_of(op.result.type)
        if (source, target) != (types.from_dtype(E2M1), f32):
            return Declined("this is not an extension from fp4 to f32")
        field = match_field(op.input)
        if isinstance(field, Declined):
            return field
        columns = types.shape_of(field.words.type)[1]
        if types.element_of(field.words.type) != i32 or 4 * columns % self.shuffle.lanes:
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

        low, high = (_look_up(b, self.shuffle, table, codes) for table in _TABLES)
        picks = [
            lane + 8 * half + i + side for lane in lanes for i in range(8) for side in (0, size)
        ]
        pairs = b.reinterpret(b.shuffle(low, high, picks), i32)
        return [(pairs & 0xFFFF0000 if is_odd else pairs << 16).cast("bitcast", f32)]


@dataclass(frozen=True)
class TabulateFp4(Rewrite[Operation, tuple[SSAValue, Array]]):
    """Work out the byte that each of the sixteen codes becomes, and look that up.

    arith.fptoui (extf (low half of each byte) * 2 + 12)   ->   shuffle(table, bytes & 15)
    """

    roots = (op_class("arith.fptoui"),)
    shuffle: Lookup

    def match(self, op: Operation) -> tuple[SSAValue, Array] | Declined:
        value, steps = op.operands[0], []
        while isinstance(step := value.owner, Operation) and step.name in _WITH_A_CONSTANT:
            if (number := splat_value(step.operands[1])) is None:
                break
            steps.append((_WITH_A_CONSTANT[step.name], number))
            value = step.operands[0]
        for name, element in _FROM_BYTES:
            source = value.owner
            if not (isinstance(source, Operation) and source.name == name):
                return Declined("this is not computed from one fp4 value and constants")
            if types.element_of(value.type) != element:
                return Declined("this is not computed from fp4 in f32")
            value = source.operands[0]
        if value.type != op.results[0].type or not _fills_registers(value.type, self.shuffle):
            return Declined("the codes and results are not whole registers of bytes")
        table = _VALUES.astype(F32)
        with np.errstate(all="ignore"):  # what is out of range is poison, so any byte will do
            for function, number in reversed(steps):
                table = function(table, F32.type(number))
            return value, table.astype(U8)

    def rewrite(self, op: Operation, match: tuple[SSAValue, Array], b: Builder) -> Sequence[Value]:
        bytes, table = match
        return [_look_up(b, self.shuffle, table, b.wrap(bytes) & 0x0F)]
