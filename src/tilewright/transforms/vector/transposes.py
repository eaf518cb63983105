"""Lowering `vector.transpose` to shuffles."""

from collections.abc import Sequence
from math import prod

from tilewright.builder import Builder, Value
from tilewright.dialects.vector import TransposeOp
from tilewright.ir import types
from tilewright.ir.types import is_scalable
from tilewright.transforms.rewrite import Declined, Rewrite

_QUAD = 4  # 32-bit elements in a 128-bit lane
_MAX_ELEMENTS = 1024


class TransposeByQuads(Rewrite[TransposeOp, None]):
    """Gather 4x4 blocks into the 128-bit lanes of four vectors, and transpose all lanes at once.

    Every CPU shuffles cheaply within a lane, and the gathering folds into the loads.
    """

    roots = (TransposeOp,)

    def match(self, op: TransposeOp) -> Declined | None:
        if op.permutation.get_values() != (1, 0):
            return Declined("this is not the transpose of a matrix")
        if is_scalable(op.vector.type):
            return Declined("the matrix is a scalable vector")
        if prod(types.shape_of(op.vector.type)) > _MAX_ELEMENTS:
            return Declined("the matrix is too large to shuffle")
        if any(size % _QUAD for size in types.shape_of(op.vector.type)):
            return Declined("a dimension is no multiple of 4")
        return None

    def rewrite(self, op: TransposeOp, match: None, b: Builder) -> Sequence[Value]:
        matrix = b.wrap(op.vector)
        height, width = matrix.shape
        rows = [b.extract(matrix, row) for row in range(height)]

        def mix(first: Value, second: Value, picks: tuple[int, ...]) -> Value:
            """Picks 0 to 3 come from a lane of `first`, and 4 to 7 from that lane of `second`."""
            offsets = [pick % _QUAD + pick // _QUAD * height for pick in picks]
            lanes = range(0, height, _QUAD)
            return b.shuffle(first, second, [lane + offset for lane in lanes for offset in offsets])

        columns = []
        for start in range(0, width, _QUAD):
            r0, r1, r2, r3 = (
                b.concatenate([b.slice(row, start, _QUAD) for row in rows[i::_QUAD]])
                for i in range(_QUAD)
            )
            for picks in (0, 4, 1, 5), (2, 6, 3, 7):
                upper, lower = mix(r0, r1, picks), mix(r2, r3, picks)
                columns += [mix(upper, lower, (0, 1, 4, 5)), mix(upper, lower, (2, 3, 6, 7))]
        return [b.stack(columns)]
