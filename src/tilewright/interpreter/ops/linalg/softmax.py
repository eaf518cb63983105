"""`softmax`, in the steps into which MLIR decomposes it."""

import numpy as np

from tilewright.dialects.linalg import SoftmaxOp
from tilewright.dialects.vector import CombiningKind
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.values import Value, rearranged
from tilewright.interpreter.numerics import floats
from tilewright.interpreter.ops import math
from tilewright.interpreter.ops.linalg.operands import contents, delivered, sizes_of
from tilewright.interpreter.ops.vector.combining import folded


@means("linalg.softmax")
def softmax(m: Machine, op: SoftmaxOp) -> list[Value]:
    x, axis = contents(m, op.input), op.dimension.value.data
    if x.shape != (sizes := sizes_of(m, op.output)):
        raise Undefined(f"the input has sizes {list(x.shape)}, but the output {list(sizes)}")
    if not x.data.size:
        return delivered(m, op, [x])
    m.check_size(x.data.size)

    def along_axis(how: CombiningKind, terms: Value) -> Value:
        total = folded(m, how, None, rearranged(lambda a: np.moveaxis(a, 1 + axis, 1), terms))
        return rearranged(
            lambda a: np.broadcast_to(np.expand_dims(a, 1 + axis), terms.data.shape), total
        )

    powers = math.exp(m, floats.subtract(m, x, along_axis(CombiningKind.MAXNUMF, x)))
    return delivered(m, op, [floats.divide(m, powers, along_axis(CombiningKind.ADD, powers))])
