"""AMD's side of GPU code generation: its threads and barriers, and the `rocdl` ops."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from xdsl.ir import Operation

from tilewright.codegen.amd.bitcasts import bitcast
from tilewright.codegen.amd.errata import ENTRY_PROLOGUE
from tilewright.codegen.gpu.kernels import MAX_THREADS, gpu_backend
from tilewright.codegen.gpu.threads import Triple, Vendor
from tilewright.codegen.symbols import Unsupported, encoded, quoted
from tilewright.codegen.writer import Backend, Handler, Part, Parts, Writer, i32, pointer_type
from tilewright.dialects import llvm, rocdl
from tilewright.dialects.rocdl.products import FNUZ_FP8
from tilewright.dialects.rocdl.wmma import MATRICES
from tilewright.isa.amd.chipset import GFX1200, GFX1250
from tilewright.isa.amd.matrix_cores import Chip

_PRIVATE, _CONSTANT = 5, 4  # address spaces
# Where the launch's sizes lie among a kernel's hidden arguments: x's offset, and each one's bytes.
_HIDDEN_SIZES = {"grid_dim": (0, 4), "block_dim": (12, 2)}


def amd_backend(chip: Chip) -> Backend:
    vendor = Vendor(
        calling_convention="amdgpu_kernel",
        lanes=chip.lanes,
        stack_space=_PRIVATE,
        static_shared_bytes=chip.lds_bytes,
        grid_number=_grid_number,
        lane_id=partial(_lane_id, chip),
        barrier=partial(_workgroup_barrier, chip),
        read_lane=_read_lane,
        kernel_attributes=partial(_kernel_attributes, chip),
    )
    # gfx942's fp8 can be moved and multiplied as a matrix, and nothing else.
    bytes = {type.name: lambda w, type: ["i8"] for type in FNUZ_FP8.values()}
    return gpu_backend(vendor, _HANDLERS, bytes)


def _grid_number(w: Writer, name: str, axis: str) -> Part:
    if name not in _HIDDEN_SIZES:
        level = "workitem" if name == "thread_id" else "workgroup"
        return w.call("i32", f"llvm.amdgcn.{level}.id.{axis}", [])
    start, size = _HIDDEN_SIZES[name]
    hidden = w.call(pointer_type(_CONSTANT), "llvm.amdgcn.implicitarg.ptr", [])
    offset = i32(start + size * "xyz".index(axis))
    address = w.compute(hidden.type, f"getelementptr i8, {hidden}, {offset}")
    return w.convert("zext", w.compute(f"i{8 * size}", f"load i{8 * size}, {address}"), "i32")


def _lane_id(chip: Chip, w: Writer) -> Part:
    """The number of lanes below this one, counted 32 at a time."""
    below = i32(0)
    for half in ("lo", "hi")[: chip.lanes // 32]:
        below = w.call("i32", f"llvm.amdgcn.mbcnt.{half}", [i32(-1), below])
    w.call("void", "llvm.assume", [w.compare("ult", below, i32(chip.lanes))])
    return below


def _workgroup_barrier(chip: Chip, w: Writer) -> None:
    w.do('fence syncscope("workgroup") release')
    if chip.chipset < GFX1200:
        w.call("void", "llvm.amdgcn.s.barrier", [])
    else:
        for step, type in ("signal", "i32"), ("wait", "i16"):
            id = Part(type, str(rocdl.WORKGROUP_BARRIER))
            w.call("void", f"llvm.amdgcn.s.barrier.{step}", [id])
    w.do('fence syncscope("workgroup") acquire')


def _read_lane(w: Writer, word: Part, lane: Part, width: Part) -> Part:
    return w.call("i32", "llvm.amdgcn.ds.bpermute", [w.compute("i32", f"shl {lane}, 2"), word])


def _kernel_attributes(chip: Chip, kernel: Operation, block: Triple | None) -> str:
    """Fewer threads leave each more registers."""
    fewest, most = (1, MAX_THREADS) if block is None else (prod(block), prod(block))
    sizes = f'"amdgpu-flat-work-group-size"="{fewest},{most}" "uniform-work-group-size"="true"'
    return f"{sizes} {ENTRY_PROLOGUE}" if chip.chipset == GFX1250 else sizes


def _call(w: Writer, op: Operation, arguments: Sequence[Part]) -> Sequence[Parts]:
    """Each `rocdl` op is named after its intrinsic."""
    name = op.name.replace("rocdl.", "llvm.amdgcn.").replace("_", ".")
    result = w.call(w.part_types(op.result_types[0])[0] if op.results else "void", name, arguments)
    return [[result] for _ in op.results]


def _number(w: Writer, op: Operation, name: str) -> Part:
    number: Any = op.properties[name]
    return Part(w.scalar_type(number.type), str(number.value.data))


def _operands_then_properties(w: Writer, op: Operation) -> Sequence[Parts]:
    return _call(w, op, [*w.flattened(op.operands), *(_number(w, op, n) for n in op.properties)])


def _mfma(w: Writer, op: rocdl.MfmaOp) -> Sequence[Parts]:
    arguments = w.flattened(op.args)
    if not isinstance(op, rocdl.ScaledMfmaOp) or op.is_unscaled:
        return _call(w, op, arguments)
    # Should LLVM find both scales to be zero, it would drop them. It cannot see through this
    # intrinsic, which outside pixel shaders is a copy. Our kernels load their scales from LDS.
    if not w.backend.is_kernel:
        arguments[6] = w.call("i32", "llvm.amdgcn.softwqm", [arguments[6]])
    results = _call(w, op, arguments)
    # LLVM 22.1 would also sink it into a branch that only some lanes take (its PR 178627). This
    # use holds it in its block, and takes no instruction.
    w.do(f"call void (...) @llvm.fake.use({results[0][0]})")
    return results


def _wmma(w: Writer, op: rocdl.WmmaOp) -> Sequence[Parts]:
    matrices = dict(zip(MATRICES, w.flattened(op.args), strict=True))
    return _call(w, op, [matrices.get(name) or _number(w, op, name) for name in op.ARGUMENTS])


def _fence(w: Writer, op: llvm.FenceOp) -> Sequence[Parts]:
    scope = "" if op.syncscope is None else f" syncscope({quoted(encoded(op.syncscope.data))})"
    tag, note = op.attributes.get("llvm.mmra"), ""
    if isinstance(tag, llvm.MmraTagAttr):
        words = (f"!{quoted(encoded(each.data))}" for each in (tag.prefix, tag.suffix))
        note = f", !mmra !{{{', '.join(words)}}}"
    elif tag is not None:
        raise Unsupported(op, "its llvm.mmra must be one tag")
    w.do(f"fence{scope} {op.keyword}{note}")
    return []


_HANDLERS: dict[str, Handler] = {
    **dict.fromkeys((op.name for op in rocdl.DIALECT.operations), _operands_then_properties),
    **dict.fromkeys((op.name for op in rocdl.MFMA), _mfma),
    **dict.fromkeys((op.name for op in rocdl.WMMA), _wmma),
    **dict.fromkeys(("llvm.bitcast", "vector.bitcast"), bitcast),
    "llvm.fence": _fence,
}
