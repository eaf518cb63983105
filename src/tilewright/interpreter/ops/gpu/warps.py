"""Code for one lane, on the vectors of a whole warp."""

from typing import Any

import numpy as np

from tilewright.dialects.gpu.warps import WarpExecuteOnLane0Op
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.shapes import from_tiles, gathered, to_tiles
from tilewright.interpreter.core.values import Value, of_threads, rearranged


@means("gpu.warp_execute_on_lane_0")
def warp_execute(m: Machine, op: WarpExecuteOnLane0Op) -> list[Any]:
    """A vector is cut into tiles, which go to the lanes in row-major order."""
    threads, lane = np.arange(m.threads), m.known(op.laneid, "a lane")
    if m.threads % op.lanes:
        raise Unsupported(f"this op needs whole warps of {op.lanes}, not {m.threads} threads")
    if m.faults(lane != threads % op.lanes):
        raise Undefined("the operand is not the number of the lane")
    firsts = threads - threads % op.lanes

    def whole(part: Value, type: Any) -> Value:
        peers = (firsts[:, None] + np.arange(op.lanes)) % part.lanes
        return from_tiles(rearranged(lambda a: a[peers], part), m.shape(type))

    def share(found: Any, yielded: Any, type: Any) -> Any:
        if isinstance(found, View):
            return found.with_lanes(lambda a: a if len(a) == 1 else a[firsts])
        first = of_threads(found, firsts) if found.lanes > 1 else found
        return first if yielded == type else gathered(to_tiles(first, m.shape(type)), [lane])

    pairs = zip(op.args, op.body.block.arg_types, strict=True)
    arguments = [m[each] if each.type == type else whole(m[each], type) for each, type in pairs]
    if not m.any(lane == 0):
        raise Undefined("the first lane does not reach this op")
    with m.only(lane == 0):
        results = m.run(op.body, arguments)
    end = op.body.block.last_op
    assert end is not None
    return list(map(share, results, end.operand_types, op.result_types))
