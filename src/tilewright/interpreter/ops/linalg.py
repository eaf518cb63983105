"""The `linalg` dialect. A body runs on all elements of the output at once."""

import numpy as np

from tilewright.dialects import linalg
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import does_nothing, means
from tilewright.interpreter.core.values import Value, rearranged

does_nothing("linalg.yield")


@means("linalg.matmul")
def matmul(m: Machine, op: linalg.MatmulOp) -> None:
    """Each sum takes its terms in the order of k, as MLIR's loops do."""
    views = m.values(op.operands)
    a, b, total = (layouts.contents(m, view) for view in views)
    if (a.shape[0], b.shape[1], a.shape[1]) != (*total.shape, b.shape[0]):
        shapes = ", ".join(str(list(each.shape)) for each in (a, b, total))
        raise Undefined(f"the sizes {shapes} are not M x K, K x N and M x N")

    def broadcast(factor: Value, at: tuple[slice, ...]) -> Value:
        return rearranged(lambda x: np.broadcast_to(x[at], (len(x), *total.shape)), factor)

    for k in range(a.shape[1]):
        column, row = broadcast(a, np.s_[:, :, k : k + 1]), broadcast(b, np.s_[:, k : k + 1])
        (total,) = m.run(op.body, [column, row, total])
    layouts.fill(m, views[2], total)
