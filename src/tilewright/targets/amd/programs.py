"""What an AMD target needs for a user's IR."""

import re

from xdsl.ir import Operation

from tilewright.builder import Builder
from tilewright.codegen.writer import scalar_of
from tilewright.dialects.llvm import FenceOp
from tilewright.dialects.rocdl.products import FNUZ_FP8
from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import nested_ops
from tilewright.isa.amd.matrix_cores import CHIPS
from tilewright.targets.gpu import programs as gpu_programs
from tilewright.targets.target import Target
from tilewright.transforms.amd.matrix_cores import matrix_cores, with_unsigned_bytes
from tilewright.transforms.gpu.distribution.programs import distribute_where_legal
from tilewright.transforms.rewrite import Pass, Remark

_SHARED_WITH_KERNELS = "pack-scales", "convert-amdgpu-to-rocdl"
_COMPUTES = re.compile(
    r"arith\.(?!constant|bitcast|select)|math\.|.*(reduc|atomic|print|contract|product|scan|\.fma)"
)


def _refuse_fnuz_arithmetic(root: Operation, remark: Remark) -> None:
    for op in nested_ops(root):
        if _COMPUTES.match(op.name):
            for type in map(scalar_of, (*op.operand_types, *op.result_types)):
                if type in FNUZ_FP8.values():
                    raise IRError(op, f"{type} can only be moved, and multiplied by amdgpu.mfma")


def _fence(b: Builder) -> None:
    b.insert(FenceOp.of("acq_rel", "wavefront", {}))


def for_programs(target: Target) -> Target:
    passes = [
        Pass("check-fnuz", _refuse_fnuz_arithmetic),
        distribute_where_legal(with_unsigned_bytes(matrix_cores(target.name)), _fence),
        *(each for each in target.passes if each.name in _SHARED_WITH_KERNELS),
    ]
    return gpu_programs.for_programs(target, passes, lanes=CHIPS[target.name].lanes)
