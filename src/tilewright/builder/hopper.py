"""Hopper's mbarriers, TMA and warp roles."""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i1, i32
from xdsl.ir import Attribute

from tilewright.builder.gpu import GpuBuilder
from tilewright.builder.values import Index, Value
from tilewright.dialects import gpu, nvgpu, nvvm
from tilewright.ir import types
from tilewright.isa.nvidia.mma_sync import LANES

WARPGROUPS = "warpgroups"  # marks a kernel in which four warps run each op on tiles together

_TICKS = 10_000_000


def kernel_marks(blocks: int, *, warpgroups: bool) -> dict[str, Attribute]:
    """A multiprocessor is to hold this many blocks. For one of plain warps, ptxas chooses."""
    bound = {"nvvm.minctasm": IntegerAttr(blocks, i32)}
    if warpgroups:
        return {WARPGROUPS: UnitAttr(), **bound}
    return {**bound} if blocks > 1 else {}


class HopperBuilder(GpuBuilder):
    def mbarriers(self, count: int) -> Value:
        return self.value(nvgpu.MBarrierCreateOp.name, [], nvgpu.MBarrierGroupType.of(count))

    def init_mbarrier(self, barriers: Value, index: Index, arrivals: int) -> None:
        self.op(nvgpu.MBarrierInitOp.name, [barriers, self.constant(arrivals), self.operand(index)])

    def arrive(self, barriers: Value, index: Value) -> None:
        self.value(nvgpu.MBarrierArriveOp.name, [barriers, index], nvgpu.MBarrierTokenType())

    def arrive_expecting(self, barriers: Value, index: Value, bytes: int) -> None:
        self.op(nvgpu.MBarrierArriveExpectTxOp.name, [barriers, self.constant(bytes), index])

    def await_phase(self, barriers: Value, index: Value, phase: Value) -> None:
        """Only the lowest bit of the phase's number counts."""
        operands = [barriers, phase.cast("trunci", i1), self.constant(_TICKS), index]
        self.op(nvgpu.MBarrierTryWaitParityOp.name, operands)

    def prefetch_map(self, map: Value) -> None:
        self.op(nvgpu.TmaPrefetchOp.name, [map])

    def load_box(
        self, map: Value, at: Sequence[Value], target: Value, barriers: Value, index: Value
    ) -> None:
        """`at` is outermost first, as a memref's indices are. TMA has them the other way round."""
        coordinates = [each.ssa for each in reversed(at)]
        operands = target.ssa, barriers.ssa, map.ssa, coordinates, index.ssa, None, None
        self.insert(nvgpu.TmaAsyncLoadOp.build(operands=operands))

    def named_barrier(self, number: Value, threads: int) -> None:
        operands = [number.cast("index_cast", i32).ssa, self.constant(threads, i32).ssa, None]
        self.insert(nvvm.BarrierOp.build(operands=operands))

    def set_registers(self, action: nvvm.RegisterAction, count: int) -> None:
        fields = {"regCount": IntegerAttr(count, i32), "action": nvvm.RegisterActionAttr(action)}
        self.op(nvvm.SetMaxRegisterOp.name, properties=fields)

    def first_lanes(self, number: Value) -> Value:
        """Its value in lane 0. ptxas then knows that it is uniform, and spares vector registers."""
        operands = [number.cast("index_cast", i32), *(self.constant(n, i32) for n in (0, LANES))]
        mode = gpu.ShuffleModeAttr(gpu.ShuffleMode.IDX)
        word = self.op(gpu.ShuffleOp.name, operands, [i32, i1], {"mode": mode}).results[0]
        return self.wrap(word).cast("index_castui", types.INDEX)
