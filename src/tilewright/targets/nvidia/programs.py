"""What an NVIDIA target needs for a user's IR.

`-convert-vector-to-gpu` converts tiles of any shape. Here it converts only what an instruction can
take: to WMMA first, then to `mma.sync`. The contracts that it leaves are distributed as on AMD.
"""

from dataclasses import replace
from math import gcd

from xdsl.dialects.builtin import DYNAMIC_INDEX, f32, i32
from xdsl.ir import Operation

from tilewright.builder import Builder
from tilewright.codegen.gpu.memory import is_private
from tilewright.codegen.gpu.threads import known_sizes
from tilewright.codegen.nvidia import intrinsics as nvidia, wmma
from tilewright.dialects import arith, gpu, nvvm, vector
from tilewright.dialects.arith import constant_int
from tilewright.dialects.vector import Transfer
from tilewright.formats.dtypes import E4M3, F32
from tilewright.ir.layouts import memref_type, verified_layout
from tilewright.ir.types import bits_of
from tilewright.isa.instruction import Instruction
from tilewright.isa.nvidia.mma_sync import LANES
from tilewright.targets.gpu import programs as gpu_programs
from tilewright.targets.target import Target
from tilewright.transforms.gpu.distribution.programs import distribute_where_legal
from tilewright.transforms.gpu.vector_to_gpu.conversion import convert_groups
from tilewright.transforms.gpu.vector_to_gpu.fragments import Fragment, Step
from tilewright.transforms.gpu.vector_to_gpu.groups import INTEGER_EXTENSIONS
from tilewright.transforms.gpu.vector_to_gpu.mma_sync import MmaSync
from tilewright.transforms.gpu.vector_to_gpu.tiles import Tile, tile_of
from tilewright.transforms.gpu.vector_to_gpu.transposes import fold_transposes_into_reads
from tilewright.transforms.gpu.vector_to_gpu.wmma import Wmma
from tilewright.transforms.nvidia.mma_sync import tensor_cores
from tilewright.transforms.rewrite import Declined, Pass, Remark

_ROUNDS_TO_TF32 = Declined("tensor cores would round its f32 factors to tf32")


class _WmmaInstructions(Wmma):
    def check(self, step: Step) -> Declined | None:
        op = step.op
        if declined := super().check(step) or _not_for_a_warp(op):
            return declined
        if isinstance(op, INTEGER_EXTENSIONS):
            return None
        fragment = wmma.fragments().get(self._type(step.fragment))
        if fragment is None or (fragment.is_extended and not isinstance(op, arith.ExtFOp)):
            return Declined("WMMA has no such matrix")
        if fragment.element == "tf32":
            return _ROUNDS_TO_TF32
        if isinstance(op, arith.ExtFOp) and (
            bits_of(op.operands[0].type),
            step.fragment.element,
        ) != (16, f32):
            return Declined("WMMA extends only f16 to f32")
        if isinstance(op, vector.ContractionOp) and not wmma.multiplies(
            *map(self._type, step.inputs)
        ):
            return Declined("no WMMA instruction multiplies these types")
        if isinstance(op, Transfer) and _is_misaligned(op, wmma.START_ALIGNMENT):
            return Declined("the tile is not aligned for WMMA")
        return None

    @staticmethod
    def _type(fragment: Fragment) -> gpu.MmaMatrixType:
        """That of an extended integer is that of the bytes, with the first extension's sign."""
        element, op = fragment.element, fragment.value.owner
        while isinstance(op, (*INTEGER_EXTENSIONS, vector.TransposeOp)):
            if isinstance(op, INTEGER_EXTENSIONS):
                element = gpu.SI8 if isinstance(op, arith.ExtSIOp) else gpu.UI8
            op = op.operands[0].owner
        return gpu.MmaMatrixType.of(fragment.shape, element, fragment.form.role)


class _MmaSyncInstructions(MmaSync):
    def check(self, step: Step) -> Declined | None:
        if step.fragment.form.factor == f32:
            return _ROUNDS_TO_TF32
        if isinstance(step.op, Transfer) and bits_of(step.fragment.value.type) < 8:
            return Declined("in memory each element takes a whole byte")
        return super().check(step) or _not_for_a_warp(step.op)

    def has_aligned_rows(self, op: Transfer) -> bool:
        return not _is_misaligned(op, wmma.ROW_ALIGNMENT)


def _not_for_a_warp(op: Operation) -> Declined | None:
    if (block := known_sizes(op, "block")) is not None and block[0] % LANES:
        return Declined("the block's rows are not whole warps")
    if isinstance(op, Transfer) and is_private(op.source):
        return Declined("each thread has its own copy of this memory")
    return None


def _is_misaligned(op: Transfer, start_alignment: int) -> bool:
    """Whether static numbers show it. Those known at run time are trusted."""
    if not isinstance(tile := tile_of(op, transposed=False), Tile):
        return False
    layout = verified_layout(memref_type(tile.memref))
    row, unit = (8 * n // bits_of(tile.memref.type) for n in (wmma.ROW_ALIGNMENT, start_alignment))
    if any(stride not in (1, DYNAMIC_INDEX) and stride % row for stride in tile.strides):
        return True
    start = layout.offset
    for index, stride in zip(tile.indices, layout.strides, strict=True):
        if DYNAMIC_INDEX in (layout.offset, stride):
            return False
        if (number := constant_int(index)) is not None:
            start += number * stride
        else:
            unit = gcd(unit, stride)
    return bool(start % unit)


def _to_tensor_cores(root: Operation, remark: Remark) -> None:
    fold_transposes_into_reads(root)
    convert_groups(root, _WmmaInstructions(), remark)
    convert_groups(root, _MmaSyncInstructions(), remark)


def _changes_values(instruction: Instruction) -> Declined | None:
    if instruction.scale_a is not None and instruction.scale_a.element == E4M3:
        return Declined("tensor cores take no negative E4M3 scale")
    return _ROUNDS_TO_TF32 if instruction.a.element == F32 else None


def _synchronize_warp(b: Builder) -> None:
    b.op(nvvm.SyncWarpOp.name, [b.constant(-1, i32)])


def for_programs(target: Target) -> Target:
    common = nvidia.backend()  # Hopper's handlers trust their IR, as only a kernel's can be
    backend = replace(
        common,
        handlers={**common.handlers, **wmma.HANDLERS},
        types={**common.types, gpu.MmaMatrixType.name: wmma.registers},
    )
    passes = [
        Pass("convert-vector-to-gpu", _to_tensor_cores),
        distribute_where_legal(tensor_cores(target.name), _synchronize_warp, _changes_values),
    ]
    return gpu_programs.for_programs(target, passes, lanes=LANES, backend=backend)
