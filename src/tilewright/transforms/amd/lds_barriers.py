"""Cheaper barriers for AMD kernels whose threads share nothing but workgroup memory."""

from collections.abc import Sequence

from tilewright.builder import Builder, Value
from tilewright.dialects.amdgpu import LdsBarrierOp
from tilewright.dialects.gpu import BarrierOp
from tilewright.transforms.rewrite import Rewrite


class UseLdsBarrier(Rewrite[BarrierOp, None]):
    """gpu.barrier   ->   amdgpu.lds_barrier

    The latter does not order global memory, so it is legal only where no thread reads what another
    wrote there. That holds for our kernels, and is not checked.
    """

    roots = (BarrierOp,)

    def rewrite(self, op: BarrierOp, match: None, b: Builder) -> Sequence[Value]:
        b.op(LdsBarrierOp.name)
        return []
