"""Reductions over threads. MLIR leaves their order open: here it is that of the threads."""

import numpy as np

from tilewright.dialects.gpu.reductions import AllReduceOp, SubgroupReduceOp
from tilewright.dialects.vector import CombiningKind
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import does_nothing, means
from tilewright.interpreter.core.values import Value, of_threads
from tilewright.interpreter.gpu import waves
from tilewright.interpreter.ops.vector.combining import folded

does_nothing("gpu.yield")


@means("gpu.all_reduce")
def all_reduce(m: Machine, op: AllReduceOp) -> Value:
    if m.active is not None and not m.active.all():
        if op.uniform is not None:
            raise Undefined("only some threads of the workgroup reach this uniform reduction")
        raise Unsupported("a reduction that only some threads of the workgroup reach cannot be run")
    if m.threads < m.workgroup.threads:
        raise Unsupported("a reduction over a workgroup whose waves wait apart cannot be run")
    value, threads = m[op.value], np.arange(m.threads)[None]
    if op.kind is not None:
        return folded(m, CombiningKind(op.kind.data), None, of_threads(value, threads))
    total, *terms = (of_threads(value, thread) for thread in threads.T)
    for term in terms:
        (total,) = m.run(op.body, [total, term])
    return total


@means("gpu.subgroup_reduce")
def subgroup_reduce(m: Machine, op: SubgroupReduceOp) -> Value:
    """Lanes that sit out, or that the last wave lacks, add nothing."""
    lanes, stride = waves.wave_size(m), op.cluster_stride.value.data % 2**32
    size = lanes if op.cluster_size is None else op.cluster_size.value.data % 2**32
    if size * stride > lanes:
        raise Unsupported(f"this cluster spans more than the {lanes} lanes of a wave")
    if op.uniform is not None and m.active is not None:
        waves.active_waves(m)
    threads = np.arange(m.threads)[:, None]
    peers = threads + stride * (np.arange(size) - threads // stride % size)
    present = peers < m.threads
    if m.active is not None:
        present &= m.active[peers % m.threads]
    m.check_size(peers.size * m[op.value].data[0].size)
    return folded(m, CombiningKind(op.kind.data), None, of_threads(m[op.value], peers), present)
