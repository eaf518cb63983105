"""Taking narrow elements out of the words that hold them."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Attribute, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.common.elementwise import is_signless
from tilewright.dialects.vector import BitCastOp, ExtractOp, TransposeOp
from tilewright.ir import types
from tilewright.ir.types import is_scalable
from tilewright.transforms.rewrite import Declined, Rewrite
from tilewright.transforms.vector.rows import extracted_row


@dataclass(frozen=True)
class Field:
    """The same element of each column's bit stream."""

    words: SSAValue  # [words of a stream, columns]
    index: int


def match_field(value: SSAValue) -> Field | Declined:
    """Recognize row k of transpose(bitcast(transpose(words)))."""
    declined = Declined("this is not a row of elements that were unpacked from words")
    if not isinstance(extract := value.owner, ExtractOp) or (row := extracted_row(extract)) is None:
        return declined
    words = words_of_columns(extract.vector)
    if words is None or not is_signless(types.element_of(words.type)) or is_scalable(words.type):
        return declined
    if types.is_integer(value.type) and not is_signless(types.element_of(value.type)):
        return declined
    return Field(words, row) if types.bits_of(value.type) < types.bits_of(words.type) else declined


def words_of_columns(elements: SSAValue) -> SSAValue | None:
    """The words, if this is transpose(bitcast(transpose(words)))."""
    columns = _transposed(elements)
    if columns is None or not isinstance(cast := columns.owner, BitCastOp):
        return None
    return _transposed(cast.source)


def _transposed(value: SSAValue) -> SSAValue | None:
    op = value.owner
    is_swap = isinstance(op, TransposeOp) and op.permutation.get_values() == (1, 0)
    return op.vector if isinstance(op, TransposeOp) and is_swap else None


def shifted_down(b: Builder, field: Field, bits: int, lane: Attribute) -> Value:
    """In the lowest bits of integers of this type, with whatever follows it above."""
    words, word_bits = b.wrap(field.words), types.bits_of(field.words.type)
    word, shift = divmod(field.index * bits, word_bits)
    low = b.extract(words, word).cast("extui", lane) >> shift
    if shift + bits <= word_bits:
        return low
    return low | b.extract(words, word + 1).cast("extui", lane) << (word_bits - shift)


class ShiftFields(Rewrite[ExtractOp, Field]):
    """Shift an element down within each column's word, so that nothing moves between lanes.

    %c = vector.transpose %words : 1x16xi32 to 16x1xi32       %w = vector.extract %words[0]
    %e = vector.bitcast %c : 16x1xi32 to 16x4xi8         ->   %s = arith.shrui %w, 16
    %t = vector.transpose %e : 16x4xi8 to 4x16xi8             arith.trunci %s to 16xi8
    vector.extract %t[2]
    """

    roots = (ExtractOp,)

    def match(self, op: ExtractOp) -> Field | Declined:
        return match_field(op.result)

    def rewrite(self, op: ExtractOp, match: Field, b: Builder) -> Sequence[Value]:
        bits = types.bits_of(op.result.type)
        field = shifted_down(b, match, bits, types.element_of(match.words.type))
        code = field.cast("trunci", types.integer(bits))
        return [code.cast("bitcast", types.element_of(op.result.type))]
