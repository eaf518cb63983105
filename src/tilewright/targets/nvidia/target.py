"""NVIDIA's GPUs: `mma.sync` and `cp.async`, Hopper's `wgmma` and TMA, Blackwell's block scales."""

from functools import cache, partial

from xdsl.dialects.builtin import f16, i8
from xdsl.ir import Operation

from tilewright.builder.hopper import WARPGROUPS
from tilewright.codegen.nvidia import hopper
from tilewright.codegen.nvidia.intrinsics import backend, machine
from tilewright.dialects import gpu
from tilewright.formats.catalog import MX_FORMATS
from tilewright.ir.traversal import nested_ops
from tilewright.isa.nvidia.mma_sync import NUMERICS
from tilewright.targets.gpu.convention import GpuConvention
from tilewright.targets.nvidia import blackwell_schedules
from tilewright.targets.nvidia.cuda import CudaRunner
from tilewright.targets.nvidia.schedules import plan
from tilewright.targets.target import Target, lazy
from tilewright.transforms.arith.compound import ExpandArithmetic
from tilewright.transforms.arith.transcendental import expand_math
from tilewright.transforms.generic.affine_lowering import LowerAffine
from tilewright.transforms.generic.alias_folding import fold_memref_alias_ops
from tilewright.transforms.gpu.distribution.contracts import distribute_contracts
from tilewright.transforms.gpu.vector_to_gpu.conversion import convert_groups
from tilewright.transforms.gpu.vector_to_gpu.fragments import Step
from tilewright.transforms.gpu.vector_to_gpu.mma_sync import MmaSync
from tilewright.transforms.nvidia.bf16_pairs import WidenInPairs
from tilewright.transforms.nvidia.mma_sync import tensor_cores
from tilewright.transforms.nvidia.wgmma import warpgroups
from tilewright.transforms.rewrite import Declined, Pass, Remark, rewriting

_INTEGERS = "int4_g32", "int4_g64", "int4_g128", "int8_g32", "int8_row"
_COMMON = {
    **{name: [name] for name in ("f16", "bf16", "i8", "u8")},
    **{name: ["bf16"] for name in (*MX_FORMATS, "fp8_e4m3_b128")},
    **{name: ["bf16", "f16"] for name in _INTEGERS},
}
_FP8 = {"fp8_e4m3": ["fp8_e4m3", "fp8_e5m2"], "fp8_e5m2": ["fp8_e5m2", "fp8_e4m3"]}
_MX_FLOATS = [name for name, format in MX_FORMATS.items() if not format.has_integer_elements]
_BLOCK_SCALED = {name: ["bf16", *_MX_FLOATS] for name in _MX_FLOATS} | {"nvfp4": ["nvfp4"]}
_OPERANDS = {
    "sm_80": _COMMON,
    "sm_90": _COMMON | _FP8,
    "sm_90a": _COMMON | _FP8 | {"fp8_e4m3_b128": ["bf16", "fp8_e4m3"]},
    "sm_120a": _COMMON | _FP8 | _BLOCK_SCALED,
}


class _F16AndI8(MmaSync):
    """`use-nvgpu`, which would otherwise take two kinds of fp8 for the f32 that they extend to."""

    def check(self, step: Step) -> Declined | None:
        if step.fragment.form.factor not in (None, f16, i8):  # sums have none
            return Declined("other factors are left to spread-contracts")
        return super().check(step)


def _to_mma_sync(root: Operation, remark: Remark) -> None:
    for kernel in [op for op in nested_ops(root) if isinstance(op, gpu.FuncOp)]:
        if WARPGROUPS not in kernel.attributes:
            convert_groups(kernel, _F16AndI8(), remark)


@cache
def nvidia(chip: str) -> Target:
    is_hopper = chip == "sm_90a"
    convention = GpuConvention(
        plan=blackwell_schedules.plan if chip == "sm_120a" else partial(plan, chip),
        numerics=NUMERICS[chip],
        check_accesses=True,
    )
    return Target(
        name=chip,
        description=f"NVIDIA {chip}",
        operands=_OPERANDS[chip],
        build=convention.build,
        passes=[
            Pass("convert-vector-to-gpu", _to_mma_sync),
            distribute_contracts(tensor_cores(chip), warpgroups() if is_hopper else None),
            rewriting("widen-in-pairs", WidenInPairs()),
            fold_memref_alias_ops(),
            rewriting("lower-affine", LowerAffine(), ExpandArithmetic()),
            expand_math(),
        ],
        backend=hopper.backend() if is_hopper else backend(),
        machine=machine(chip),
        for_programs=lazy("nvidia.programs:for_programs"),
        convention=convention,
        runner=CudaRunner(),
        roundings=8,
        has_16_bit_factors=True,
        short_sums=list(_FP8) if is_hopper else (),
    )
