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
_GROUPS = {4: 1, 6: 3, 8: 2}  # the words that are read together, by an element's bits
# Of eight fp6, those that share a look-up. Only one pair straddles its words.
_FP6_PAIRS = (0, 3), (1, 4), (2, 5), (6, 7)


class LookUpFloats(Rewrite[ExtFOp, tuple[Field, DType]]):
    """A permute reads only the low bits of each index, so a code needs no mask.

        arith.extf (element k of each word)   ->   permute(the values as f32, words >> 4k)

    That serves fp4. fp6 is looked up as bf16, two elements of each column at once. For fp8, both
    bytes of a magnitude's bf16 are looked up, for four elements. LLVM merges the repeats.
    """

    roots = (ExtFOp,)

    def match(self, op: ExtFOp) -> tuple[Field, DType] | Declined:
        source = types.FLOAT_DTYPES.get(types.element_of(op.input.type))
        if source is None or source not in _WORDS or op.result.type != types.vector(f32, _LANES):
            return Declined("this is not an extension of a narrow float that fills a register")
        if isinstance(field := match_field(op.input), Declined):
            return field
        is_ragged = types.shape_of(field.words.type)[0] % _GROUPS[types.bits_of(op.input.type)]
        if types.element_of(field.words.type) != _WORDS[source] or is_ragged:
            return Declined("the codes are not in words as a panel has them")
        return field, source

    def rewrite(self, op: ExtFOp, match: tuple[Field, DType], b: Builder) -> Sequence[Value]:
        (field, dtype), bits = match, types.bits_of(op.input.type)
        values = np.arange(2**bits, dtype=U8).view(dtype).astype(F32)
        if bits == 8:
            return [_from_bytes(b, field, values[:128]).cast("bitcast", f32)]
        if bits == 6:
            return [_from_halves(b, field, values).cast("bitcast", f32)]
        return [
            _look_up(b, values.view(I32), shifted_down(b, field, bits, i32)).cast("bitcast", f32)
        ]


def _look_up(b: Builder, table: Array, indices: Value) -> Value:
    rows = table.reshape(-1, *indices.shape)
    first, *second = (b.constant(row.tolist(), indices.type) for row in rows)
    permute = next(each for each in PERMUTES if (each.table_registers, each.lanes) == rows.shape)
    return b.intrinsic(permute.intrinsic, [first, indices, *second], indices.type)


def _from_halves(b: Builder, field: Field, values: Array) -> Value:
    step, element = divmod(field.index, 8)
    pair = next(each for each in _FP6_PAIRS if element in each)
    places, shifts = zip(*(divmod(48 * step + 6 * each, 16) for each in pair), strict=True)

    def interleaved(further: int) -> Value:
        low, high = (b.extract(b.wrap(field.words), place + further) for place in places)
        return b.shuffle(low, high, [i + side for i in range(_LANES) for side in (0, _LANES)])

    words = interleaved(0)
    codes = words >> b.constant(shifts * _LANES, words.type)
    if min(shifts) + 6 > 16:
        codes |= interleaved(1) << b.constant([16 - each for each in shifts] * _LANES, words.type)
    pairs = b.reinterpret(_look_up(b, values.astype(BF16).view(np.int16), codes), i32)
    return pairs & 0xFFFF0000 if pair.index(element) else pairs << 16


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
