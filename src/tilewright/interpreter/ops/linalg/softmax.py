"""`softmax`, in the steps into which MLIR decomposes it."""

from functools import partial, reduce

import numpy as np

from tilewright.dialects.linalg import SoftmaxOp
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.values import Value, rearranged
from tilewright.interpreter.numerics import elementwise
from tilewright.interpreter.ops import math
from tilewright.interpreter.ops.linalg.structured import contents, delivered, sizes_of


@means("linalg.softmax")
def softmax(m: Machine, op: SoftmaxOp) -> list[Value]:
    x, axis = contents(m, op.input), op.dimension.value.data
    if x.shape != (sizes := sizes_of(m, op.output)):
        raise Undefined(f"the input has sizes {list(x.shape)}, but the output {list(sizes)}")
    if not x.data.size:
        return delivered(m, op, [x])
    m.check_size(x.data.size)

    def folded(name: str, terms: Value) -> Value:
        m.spend(terms.data.size, steps=HEAVY * sizes[axis])
        slices = (
            rearranged(partial(np.take, indices=[i], axis=1 + axis), terms)
            for i in range(sizes[axis])
        )
        total = reduce(partial(elementwise.apply, m, name), slices)
        return rearranged(lambda each: np.broadcast_to(each, terms.data.shape), total)

    powers = math.exp(m, elementwise.apply(m, "arith.subf", x, folded("arith.maxnumf", x)))
    result = elementwise.apply(m, "arith.divf", powers, folded("arith.addf", powers))
    return delivered(m, op, [result])
