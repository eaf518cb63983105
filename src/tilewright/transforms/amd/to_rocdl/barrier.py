"""`amdgpu.lds_barrier` as a barrier between two fences."""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntegerAttr, StringAttr, i16, i32

from tilewright.builder import Builder, Value
from tilewright.dialects.amdgpu import LdsBarrierOp
from tilewright.dialects.llvm import FenceOp, MmraTagAttr
from tilewright.dialects.rocdl import WORKGROUP_BARRIER
from tilewright.isa.amd.chipset import GFX90A, GFX1200, Chipset
from tilewright.transforms.rewrite import Declined, Rewrite


class LowerLdsBarrier(Rewrite[LdsBarrierOp, bool]):
    """The fences order workgroup memory alone, so loads from global memory stay in flight.

                               llvm.fence syncscope("workgroup") release
    amdgpu.lds_barrier    ->   rocdl.s.barrier
                               llvm.fence syncscope("workgroup") acquire
    """

    roots = (LdsBarrierOp,)

    def __init__(self, chip: Chipset) -> None:
        self._chip = chip

    def match(self, op: LdsBarrierOp) -> bool | Declined:
        """Whether the chip's barrier takes two steps."""
        if self._chip < GFX90A:
            return Declined(f"before {GFX90A}, this barrier needs inline assembly")
        return self._chip >= GFX1200

    def rewrite(self, op: LdsBarrierOp, match: bool, b: Builder) -> Sequence[Value]:
        only_lds = {
            "llvm.mmra": MmraTagAttr(StringAttr("amdgpu-synchronize-as"), StringAttr("local"))
        }
        b.insert(FenceOp.of("release", "workgroup", only_lds))
        if match:
            for step, type in ("signal", i32), ("wait", i16):
                id = IntegerAttr(WORKGROUP_BARRIER, type)
                b.op(f"rocdl.s.barrier.{step}", properties={"id": id})
        else:
            b.op("rocdl.s.barrier")
        b.insert(FenceOp.of("acquire", "workgroup", only_lds))
        return []
