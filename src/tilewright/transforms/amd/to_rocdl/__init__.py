"""`-convert-amdgpu-to-rocdl`."""

from typing import Any

from xdsl.ir import Operation

from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import nested_ops
from tilewright.isa.amd.chipset import Chipset
from tilewright.transforms.amd.to_rocdl.barrier import LowerLdsBarrier
from tilewright.transforms.amd.to_rocdl.integers import IntegerViews
from tilewright.transforms.amd.to_rocdl.mfma import LowerMfma
from tilewright.transforms.amd.to_rocdl.scaled_extension import LowerScaledExtension
from tilewright.transforms.amd.to_rocdl.wmma import LowerWmma
from tilewright.transforms.rewrite import Declined, Pass, Remark, Rewrite, apply_rewrites


def convert_amdgpu_to_rocdl(*, chipset: str = "gfx000") -> Pass:
    """Lower AMD's matrix ops, scaled extension and LDS barrier to ROCDL intrinsics, for one chip.

    The default chipset is older than any real one, as in mlir-opt.
    """

    def run(root: Operation, remark: Remark) -> None:
        chip = Chipset.parse(chipset)
        if chip is None:
            raise IRError(root, f"invalid chipset '{chipset}': expected a name such as gfx1250")
        integers = IntegerViews()
        rewrites: list[Rewrite[Any, Any]] = [
            lowering(chip, integers) for lowering in (LowerMfma, LowerWmma, LowerScaledExtension)
        ]
        by_root = {op_type: rewrite for rewrite in rewrites for op_type in rewrite.roots}
        for op in nested_ops(root):  # first, so that an error leaves the IR as it was
            if type(op) in by_root and isinstance(match := by_root[type(op)].match(op), Declined):
                raise IRError(op, f"{op.name} {match.reason}")
        apply_rewrites(root, [*rewrites, LowerLdsBarrier(chip)], remark)

    return Pass("convert-amdgpu-to-rocdl", run)
