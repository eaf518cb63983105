"""NVIDIA's threads, copies and `mma.sync` as LLVM's NVVM intrinsics."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue

from tilewright.codegen.gpu.kernels import gpu_backend
from tilewright.codegen.gpu.memory import GLOBAL, WORKGROUP
from tilewright.codegen.gpu.threads import Triple, Vendor
from tilewright.codegen.machine import Machine
from tilewright.codegen.memory import address_of
from tilewright.codegen.symbols import Unsupported
from tilewright.codegen.writer import Backend, Handler, Part, Parts, Writer, i32, stored_bytes
from tilewright.dialects import gpu, nvgpu, nvvm
from tilewright.formats.dtypes import F32
from tilewright.ir import types
from tilewright.isa.instruction import Instruction
from tilewright.isa.nvidia import mma_sync as nvidia

# The oldest PTX that has all of a chip's instructions, so that the most drivers can load it.
_PTX_VERSIONS = {"sm_80": 70, "sm_90": 84, "sm_90a": 84, "sm_120a": 88}
# From sm_100 on, LLVM would pair f32 in 64-bit registers, and ptxas then moves every sum out of
# its pair and back in each iteration of a loop.
_OPTIONS = ("-nvptx-no-f32x2",)
_SPECIAL_REGISTERS = {
    **{"thread_id": "tid", "block_id": "ctaid"},
    **{"block_dim": "ntid", "grid_dim": "nctaid"},
}


def machine(chip: str) -> Machine:
    return Machine("nvptx64-nvidia-cuda", chip, f"+ptx{_PTX_VERSIONS[chip]}", _OPTIONS)


def _special_register(w: Writer, name: str) -> Part:
    return w.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}", [])


def _read_lane(w: Writer, word: Part, lane: Part, width: Part) -> Part:
    own = _special_register(w, "laneid")
    first_lanes = w.compute(
        "i32", f"lshr i32 -1, {w.compute('i32', f'sub i32 32, {width.text}').text}"
    )
    alone = w.compute("i32", f"shl i32 1, {own.text}")
    members = w.select(w.compare("ult", own, width), first_lanes, alone)
    return w.call("i32", "llvm.nvvm.shfl.sync.idx.i32", [members, word, lane, i32(31)])


def _launch_bounds(kernel: Operation, block: Triple | None) -> str:
    bounds = [] if block is None else [f'"nvvm.maxntid"="{",".join(map(str, block))}"']
    if isinstance(blocks := kernel.attributes.get("nvvm.minctasm"), IntegerAttr):
        bounds.append(f'"nvvm.minctasm"="{blocks.value.data}"')
    return " ".join(bounds)


VENDOR = Vendor(
    calling_convention="ptx_kernel",
    lanes=nvidia.LANES,
    stack_space=0,
    static_shared_bytes=48 << 10,
    grid_number=lambda w, name, axis: _special_register(w, f"{_SPECIAL_REGISTERS[name]}.{axis}"),
    lane_id=lambda w: _special_register(w, "laneid"),
    barrier=lambda w: w.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", [i32(0)]),
    read_lane=_read_lane,
    kernel_attributes=_launch_bounds,
)


def _product(w: Writer, instruction: Instruction, operands: Parts, saturates: bool) -> Parts:
    fields = [w.part_types(type)[0] for type in nvvm.registers(instruction, "c")]
    name = nvvm.intrinsic_name(instruction, saturates=saturates)
    return w.invoke_for_struct(fields, f"@{name}", operands)


def _mma_on_registers(w: Writer, op: nvvm.MmaSyncOp) -> Sequence[Parts]:
    return [_product(w, op.instruction(), w.flattened(op.operands), op.saturates)]


def _mma_on_rows(w: Writer, op: nvgpu.MmaSyncOp) -> Sequence[Parts]:
    """A row of a factor is one register. A row of the sums is two numbers. Integers wrap."""
    if (instruction := op.instruction()) is None:
        raise Unsupported(op, "there is no mma.sync of this shape on these types")
    if instruction.a.element == F32 and op.tf32_enabled is None:
        raise Unsupported(op, "tensor cores round f32 factors to tf32: allow it with tf32Enabled")
    operands = [
        w.convert("bitcast", row, w.part_types(nvvm.registers(instruction, role)[0])[0])
        for role, value in (("a", op.a), ("b", op.b))
        for row in w.parts[value]
    ]
    rows, scalar = w.parts[op.c], w.scalar_type(op.c.type)
    if scalar == "half":
        return [_product(w, instruction, [*operands, *rows], saturates=False)]
    operands += [w.compute(scalar, f"extractelement {r}, i32 {i}") for r in rows for i in (0, 1)]
    sums, type = _product(w, instruction, operands, saturates=False), rows[0].type
    firsts = [w.compute(type, f"insertelement {type} poison, {s}, i32 0") for s in sums[::2]]
    pairs = zip(firsts, sums[1::2], strict=True)
    return [[w.compute(type, f"insertelement {row}, {last}, i32 1") for row, last in pairs]]


def _whole_bytes(op: Any, memref: SSAValue) -> int:
    if types.bits_of(memref.type) != 8 * (size := stored_bytes(memref.type)):
        raise Unsupported(op, "in memory each element takes whole bytes: pack narrower ones in i8")
    return size


def _load_matrices(w: Writer, op: nvgpu.LdMatrixOp) -> Sequence[Parts]:
    _whole_bytes(op, op.memref)
    rows = w.part_types(op.result.type)
    if len(rows) not in (1, 2, 4):
        raise Unsupported(op, "it loads 1, 2 or 4 tiles")
    name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x{len(rows)}{'.trans' * bool(op.transpose)}.b16"
    address = [w.in_space(address_of(w, op, op.memref, op.indices), WORKGROUP)]
    if len(rows) == 1:
        words = [w.call("i32", name, address)]
    else:
        words = w.invoke_for_struct(["i32"] * len(rows), f"@{name}", address)
    return [[w.convert("bitcast", word, rows[0]) for word in words]]


def _start_copy(w: Writer, op: nvgpu.DeviceAsyncCopyOp) -> Sequence[Parts]:
    size, cache = _whole_bytes(op, op.dst), "ca" if op.bypass_l1 is None else "cg"
    name = f"llvm.nvvm.cp.async.{cache}.shared.global.{size * op.dst_elements.value.data}"
    arguments = [
        w.in_space(address_of(w, op, op.dst, op.dst_indices), WORKGROUP),
        w.in_space(address_of(w, op, op.src, op.src_indices), GLOBAL),
    ]
    if op.src_elements is not None:
        count = w.convert("trunc", w.one(op.src_elements), "i32")
        name, arguments = f"{name}.s", [*arguments, w.compute("i32", f"mul {count}, {size}")]
    w.call("void", name, arguments)
    return [[]]


def _close_group(w: Writer, op: nvgpu.DeviceAsyncCreateGroupOp) -> Sequence[Parts]:
    w.call("void", "llvm.nvvm.cp.async.commit.group", [])
    return [[]]


def _wait(w: Writer, op: nvgpu.DeviceAsyncWaitOp) -> Sequence[Parts]:
    pending = 0 if op.num_groups is None else max(op.num_groups.value.data, 0)
    w.call("void", "llvm.nvvm.cp.async.wait.group", [i32(pending)])
    return []


def _print(w: Writer, op: gpu.PrintfOp) -> Sequence[Parts]:
    """The driver's vprintf takes a struct of the values, promoted as in C."""
    values = []
    for value in op.args:
        part, bits = w.one(value), types.bits_of(value.type)
        if value.type in w.floats:
            values.append(w.convert("fpext", part, "double"))
        elif types.is_integer(value.type):
            values.append(
                w.convert("sext" if bits > 1 else "zext", part, "i32" if bits <= 32 else "i64")
            )
        else:
            raise Unsupported(op, f"this target cannot print {value.type}")
    struct, buffer = (
        f"{{{', '.join(each.type for each in values)}}}",
        w.scratch(8 * len(values) or 8),
    )
    for index, part in enumerate(values):
        field = w.compute("ptr", f"getelementptr {struct}, {buffer}, i32 0, i32 {index}")
        w.do(f"store {part}, {field}")
    vprintf = w.symbols.library("vprintf", "i32", "ptr, ptr", op)
    w.invoke("i32", vprintf, [Part("ptr", w.symbols.string(op.format.data)), buffer])
    return []


def _synchronize_warp(w: Writer, op: nvvm.SyncWarpOp) -> Sequence[Parts]:
    w.call("void", "llvm.nvvm.bar.warp.sync", [w.one(op.mask)])
    return []


HANDLERS: dict[str, Handler] = {
    "gpu.printf": _print,
    "nvgpu.device_async_copy": _start_copy,
    "nvgpu.device_async_create_group": _close_group,
    "nvgpu.device_async_wait": _wait,
    "nvgpu.ldmatrix": _load_matrices,
    "nvgpu.mma.sync": _mma_on_rows,
    "nvvm.bar.warp.sync": _synchronize_warp,
    "nvvm.mma.sync": _mma_on_registers,
}


@cache
def backend() -> Backend:
    return gpu_backend(VENDOR, HANDLERS, {"nvgpu.device.async.token": lambda w, type: []})
