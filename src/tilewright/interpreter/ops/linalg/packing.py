"""`pack` and `unpack`. Both go by where each element of the unpacked tensor lies in its tiles."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tilewright.dialects.linalg.packing import PackOp, TilingOp, UnpackOp
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.operands import require_sizes, sizes_checked
from tilewright.interpreter.core.shapes import gathered, scattered, stretched
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.ops.linalg.operands import sizes_of


def _places(m: Machine, op: TilingOp, unpacked: Sequence[int]) -> list[Array]:
    """For each axis of the packed tensor, the indices [1, *unpacked]."""
    tiles = {
        axis: size if isinstance(size, int) else m.uniform(m.known(size, "a size"), "a tile's size")
        for axis, size in op.tiles().items()
    }
    # The lowest index also marks a dynamic size, which would fit any shape.
    require_sizes(m, tuple(np.array([size]) for size in tiles.values()))
    with sizes_checked():
        op.verify_shapes(sizes_of(m, op.source), sizes_of(m, op.dest), [*tiles.values()])
    m.check_size(prod(max(size, 1) for size in unpacked))
    along = np.indices((1, *unpacked), sparse=True)[1:]
    outer = [along[axis] // tiles.get(axis, 1) for axis in op.order()]
    return outer + [along[axis] % size for axis, size in tiles.items()]


@means("linalg.pack")
def pack(m: Machine, op: PackOp) -> Value:
    places, dest = _places(m, op, sizes_of(m, op.source)), m[op.dest]
    padded = dest if op.padding is None else stretched(m, m[op.padding], dest.shape)
    return scattered(m[op.source], padded, places)


@means("linalg.unpack")
def unpack(m: Machine, op: UnpackOp) -> Value:
    return gathered(m[op.source], _places(m, op, sizes_of(m, op.dest)))
