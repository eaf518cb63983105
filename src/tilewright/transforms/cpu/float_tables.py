"""Widening fp4, fp6 and fp8 with AVX-512's permutes, which look a code up in whole registers."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import f32, i8, i16, i32
from xdsl.ir import Attribute

from tilewright.builder import Builder, Value
from tilewright.dialects.arith import ExtFOp
from tilewright.formats.dtypes import BF16, E2M1, E2M3, E3M2, E4M3, E5M2, F32, I32, U8, Array, DType
from tilewright.ir import types
from tilewright.isa.x86 import PERMUTES
from tilewright.transforms.rewrite import Declined, Rewrite
from tilewright.transforms.vector.packed_fields import Field, match_field, shifted_down

_LANES, _BYTES = 16, 64  # in a register
_WORDS: dict[DType, Attribute] = {E2M1: i32, E2M3: i16, E3M2: i16, E4M3: i16, E5M2: i16}


class LookUpFloats(Rewrite[ExtFOp, tuple[Field, DType]]):
    """A permute reads only the low bits of each index, so a code needs no mask.

        arith.extf (element k of each word)   ->   permute(the values as f32, words >> 4k)

    That serves fp4, and the magnitudes of fp6. For fp8, both bytes of a magnitude's bf16 are looked
    up. Four elements of each column share those look-ups, once LLVM has merged the repeats.
    """

    roots = (ExtFOp,)

    def match(self, op: ExtFOp) -> tuple[Field, DType] | Declined:
        source = types.FLOAT_DTYPES.get(types.element_of(op.input.type))
        if source is None or source not in _WORDS or op.result.type != types.vector(f32, _LANES):
            return Declined("this is not an extension of a narrow float that fills a register")
        if isinstance(field := match_field(op.input), Declined):
            return field
        is_odd = types.bits_of(op.input.type) == 8 and types.shape_of(field.words.type)[0] % 2
        if types.element_of(field.words.type) != _WORDS[source] or is_odd:
            return Declined("the codes are not in words as a panel has them")
        return field, source

    def rewrite(self, op: ExtFOp, match: tuple[Field, DType], b: Builder) -> Sequence[Value]:
        (field, dtype), bits = match, types.bits_of(op.input.type)
        values = np.arange(2**bits, dtype=U8).view(dtype).astype(F32)
        if bits == 8:
            return [_from_bytes(b, field, values[:128]).cast("bitcast", f32)]
        codes = shifted_down(b, field, bits, i32)
        wide = _look_up(b, values[:32].view(I32), codes)
        if bits == 6:
            wide |= codes << 32 - bits & 0x80000000
        return [wide.cast("bitcast", f32)]


def _look_up(b: Builder, table: Array, indices: Value) -> Value:
    rows = table.reshape(-1, *indices.shape)
    first, *second = (b.constant(row.tolist(), indices.type) for row in rows)
    permute = next(each for each in PERMUTES if (each.table_registers, each.lanes) == rows.shape)
    return b.intrinsic(permute.intrinsic, [first, indices, *second], indices.type)


def _from_bytes(b: Builder, field: Field, magnitudes: Array) -> Value:
    pair, element = divmod(field.index, 4)
    word, byte = divmod(element, 2)
    words = (b.extract(b.wrap(field.words), 2 * pair + i) for i in (0, 1))
    data = b.reinterpret(b.concatenate([*words]), i8)
    # Each 16 bytes get four columns of one word and then of the other, so that interleaving half of
    # them leaves a column's values in that column's place.
    quarters = range(0, _BYTES, _LANES)
    order = [at // 2 + side + i for at in quarters for side in (0, _BYTES // 2) for i in range(8)]
    codes = b.shuffle(data, data, order)
    low, high = (_look_up(b, t, codes) for t in magnitudes.astype(BF16).view(U8).reshape(-1, 2).T)
    picks = [at + 8 * word + i + side for at in quarters for i in range(8) for side in (0, _BYTES)]
    pairs = b.reinterpret(b.shuffle(low, high | codes & 0x80, picks), i32)
    return pairs & 0xFFFF0000 if byte else pairs << 16
