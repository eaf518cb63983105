"""Bitcasts of vectors whose elements are narrower than a byte, as shifts.

For AMD, LLVM 22 sends such a bitcast through scratch memory or aborts, unless it cancels another.
"""

from collections.abc import Iterable, Sequence
from typing import cast

from xdsl.ir import Operation, SSAValue

from tilewright.codegen.arithmetic import elementwise
from tilewright.codegen.writer import Part, Parts, Writer
from tilewright.dialects.vector import ExtractOp, ExtractStridedSliceOp
from tilewright.ir import types
from tilewright.transforms.vector.rows import position

_CASTS = (
    "vector.bitcast",
    "llvm.bitcast",
    "arith.bitcast",
    "vector.shape_cast",
    "builtin.unrealized_conversion_cast",
)


def bitcast(w: Writer, op: Operation) -> Sequence[Parts]:
    """Built-in kernels keep LLVM's own bitcast, since theirs all cancel in pairs."""
    source, result = op.operands[0], op.results[0]
    old, new = types.bits_of(source.type), types.bits_of(result.type)
    if w.backend.is_kernel or old == new or old % 8 == new % 8 == 0:
        return elementwise(w, op)
    if op.name == "llvm.bitcast" and new % 8 == 0 and (packed := _as_loaded(w, source)):
        return [[w.convert("bitcast", packed, w.part_types(result.type)[0])]]
    count, rows = (types.shape_of(source.type) or (1,))[-1], w.part_types(result.type)
    words = (_regrouped(w, row, count, old, new) for row in w.parts[source])
    return [[w.convert("bitcast", each, rows[0]) for each in words]]


def _as_loaded(w: Writer, value: SSAValue) -> Part | None:
    """The bytes of narrow elements, if they are a slice of wider ones that was never unpacked."""
    first, size = 0, types.element_count(value.type) * types.bits_of(value.type)
    while (bits := types.bits_of(value.type)) % 8:
        if (start := _start_of(op := value.owner)) is None:
            return None
        first, value = first + start * bits, cast(Operation, op).operands[0]
    row_size = (types.shape_of(value.type) or (1,))[-1] * types.bits_of(value.type)
    row, first = divmod(first, row_size)
    if first % 8 or row_size % 8 or first + size > row_size:
        return None
    bytes = w.convert("bitcast", w.parts[value][row], f"<{row_size // 8} x i8>")
    return _picked(w, bytes, "i8", range(first // 8, (first + size) // 8))


def _start_of(op: object) -> int | None:
    """Where in its operand this op's result starts, if it is consecutive elements of it."""
    if isinstance(op, ExtractStridedSliceOp) and len(types.shape_of(op.operands[0].type)) == 1:
        return int(op.offsets.data[0].value.data)
    if isinstance(op, ExtractOp) and len(at := position(op)) == 1:
        return at[0] * types.element_count(op.result.type)
    is_cast = isinstance(op, Operation) and op.name in _CASTS and len(op.operands) == 1
    return 0 if is_cast else None


def _constant(element: str, numbers: Iterable[int]) -> str:
    return f"<{', '.join(f'{element} {number}' for number in numbers)}>"


def _picked(w: Writer, row: Part, element: str, picks: Sequence[int]) -> Part:
    mask = f"<{len(picks)} x i32> {_constant('i32', picks)}"
    return w.compute(
        f"<{len(picks)} x {element}>", f"shufflevector {row}, {row.type} poison, {mask}"
    )


def _regrouped(w: Writer, row: Part, count: int, old: int, new: int) -> Part:
    """Each new element is the `or` of the old ones that it overlaps, shifted into place."""
    word, starts = f"i{max(old, new, 32)}", range(0, count * old, new)
    type = f"<{len(starts)} x {word}>"
    row = w.convert("bitcast", row, f"<{count} x i{old}>")
    row, total = w.convert("zext", row, f"<{count} x {word}>"), Part(type, "zeroinitializer")
    overlaps = [range(start // old, (start + new - 1) // old + 1) for start in starts]
    for turn in range(max(map(len, overlaps))):
        # An element that overlaps fewer takes its last one again.
        picks = [each[min(turn, len(each) - 1)] for each in overlaps]
        shifts = [pick * old - start for pick, start in zip(picks, starts, strict=True)]
        term = _picked(w, row, word, picks)
        for instruction, sign in ("lshr", -1), ("shl", 1):
            amounts = _constant(word, (max(sign * shift, 0) for shift in shifts))
            term = w.compute(type, f"{instruction} {term}, {amounts}")
        total = w.compute(type, f"or {total}, {term.text}")
    return w.convert("trunc", total, f"<{len(starts)} x i{new}>")
