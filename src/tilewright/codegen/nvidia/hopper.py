"""Hopper's mbarriers, TMA and warp roles as LLVM's NVVM intrinsics.

These serve our own kernels, whose ops have no predicates and whose tiles are aligned.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from xdsl.ir import Operation, SSAValue

from tilewright.codegen.gpu.memory import WORKGROUP
from tilewright.codegen.nvidia import intrinsics as nvidia
from tilewright.codegen.symbols import encoded, quoted
from tilewright.codegen.views import advance, known, view_of
from tilewright.codegen.writer import Backend, Handler, Part, Parts, Writer, i32, i64, pointer_type
from tilewright.dialects import llvm, nvgpu, nvvm
from tilewright.ir import types

_CLUSTER = 7  # the address space of the workgroup memory of a whole cluster
_SHARED_POINTER = pointer_type(WORKGROUP)
_NO = Part("i1", "false")
_MAP_PARAMETER = 'ptr byval([128 x i8]) align 64 "nvvm.grid_constant"'


def _word(w: Writer, value: SSAValue) -> Part:
    return w.convert("trunc", w.one(value), "i32")


def _barrier(w: Writer, op: Operation) -> Part:
    barriers, index = (w.one(getattr(op, name)) for name in ("barriers", "mbar_id"))
    return w.compute(_SHARED_POINTER, f"getelementptr i64, {barriers}, {index}")


def _create(w: Writer, op: nvgpu.MBarrierCreateOp) -> Sequence[Parts]:
    content = f"[{op.barriers.type.count} x i64] undef, align 8"
    name = w.symbols.variable("mbarriers", f"internal addrspace({WORKGROUP}) global {content}")
    return [[Part(_SHARED_POINTER, name)]]


def _init(w: Writer, op: nvgpu.MBarrierInitOp) -> Sequence[Parts]:
    w.call("void", "llvm.nvvm.mbarrier.init.shared", [_barrier(w, op), _word(w, op.count)])
    return []


def _arrive(w: Writer, op: nvgpu.MBarrierArriveOp) -> Sequence[Parts]:
    return [[w.call("i64", "llvm.nvvm.mbarrier.arrive.shared", [_barrier(w, op)])]]


def _expect(w: Writer, op: nvgpu.MBarrierArriveExpectTxOp) -> Sequence[Parts]:
    name = "llvm.nvvm.mbarrier.arrive.expect.tx.scope.cta.space.cta"
    w.call("i64", name, [_barrier(w, op), _word(w, op.txcount)])
    return []


def _wait(w: Writer, op: nvgpu.MBarrierTryWaitParityOp) -> Sequence[Parts]:
    """One try gives up after a time of the chip's choosing."""
    arguments = [_barrier(w, op), w.convert("zext", w.one(op.phase_parity), "i32")]
    again, done = w.join("wait"), w.join("waited")
    w.jump(again)
    w.start(again)
    has_ended = w.call("i1", "llvm.nvvm.mbarrier.try.wait.parity.scope.cta.space.cta", arguments)
    w.do(f"br {has_ended}, label %{done.label}, label %{again.label}")
    w.start(done)
    return []


def _first_byte(w: Writer, op: Operation, memref: SSAValue) -> Part:
    view = view_of(w, memref)
    first = advance(w, view.pointer, types.element_of(memref.type), known(op, view.offset))
    return w.in_space(first, WORKGROUP)


def _load(w: Writer, op: nvgpu.TmaAsyncLoadOp) -> Sequence[Parts]:
    target = w.in_space(_first_byte(w, op, op.dst), _CLUSTER)
    arguments = [target, _barrier(w, op), w.one(op.tensor_map_descriptor)]
    arguments += [_word(w, each) for each in op.coordinates]
    arguments += [Part("i16", "0"), i64(0), _NO, _NO, i32(0)]  # no multicast, and no cache hint
    w.call("void", f"llvm.nvvm.cp.async.bulk.tensor.g2s.tile.{len(op.coordinates)}d", arguments)
    return []


def _prefetch(w: Writer, op: nvgpu.TmaPrefetchOp) -> Sequence[Parts]:
    w.call("void", "llvm.nvvm.prefetch.tensormap.p0", [w.one(op.tensor_map_descriptor)])
    return []


def _named_barrier(w: Writer, op: nvvm.BarrierOp) -> Sequence[Parts]:
    which = "all" if op.number_of_threads is None else "count"
    arguments = w.flattened(op.operands) or [i32(0)]
    w.call("void", f"llvm.nvvm.barrier.cta.sync.aligned.{which}", arguments)
    return []


def _set_registers(w: Writer, op: nvvm.SetMaxRegisterOp) -> Sequence[Parts]:
    name = f"llvm.nvvm.setmaxnreg.{op.action.data[:3]}.sync.aligned.u32"
    w.call("void", name, [i32(op.reg_count.value.data)])
    return []


def _fence_barriers(w: Writer, op: Operation) -> Sequence[Parts]:
    w.call("void", "llvm.nvvm.fence.mbarrier_init.release.cluster", [])
    return []


def _fence_proxy(w: Writer, op: nvvm.FenceProxyOp) -> Sequence[Parts]:
    space = "" if op.space is None else f"_{op.space.data}"
    w.call("void", f"llvm.nvvm.fence.proxy.{op.kind.data}{space}", [])
    return []


def _inline_ptx(w: Writer, op: llvm.InlineAsmOp) -> Sequence[Parts]:
    texts = op.asm_string.data, op.constraints.data
    callee = f"asm sideeffect {', '.join(quoted(encoded(text)) for text in texts)}"
    return [w.invoke_for_struct(w.part_types(op.results[0].type), callee, w.flattened(op.args))]


HANDLERS: dict[str, Handler] = {
    "llvm.inline_asm": _inline_ptx,
    "nvgpu.mbarrier.arrive": _arrive,
    "nvgpu.mbarrier.arrive.expect_tx": _expect,
    "nvgpu.mbarrier.create": _create,
    "nvgpu.mbarrier.init": _init,
    "nvgpu.mbarrier.try_wait.parity": _wait,
    "nvgpu.tma.async.load": _load,
    "nvgpu.tma.prefetch.descriptor": _prefetch,
    "nvvm.barrier": _named_barrier,
    "nvvm.fence.mbarrier.init": _fence_barriers,
    "nvvm.fence.proxy": _fence_proxy,
    "nvvm.setmaxregister": _set_registers,
}
_TYPES = {
    nvgpu.MBarrierGroupType.name: lambda w, type: [_SHARED_POINTER],
    nvgpu.MBarrierTokenType.name: lambda w, type: ["i64"],
    nvgpu.TensorMapType.name: lambda w, type: ["ptr"],
}


@cache
def backend() -> Backend:
    common = nvidia.backend()
    return replace(
        common,
        handlers={**common.handlers, **HANDLERS},
        types={**common.types, **_TYPES},
        parameters={nvgpu.TensorMapType.name: _MAP_PARAMETER},
    )
