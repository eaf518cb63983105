"""`-convert-amdgpu-to-rocdl`."""

from xdsl.ir import Operation

from tilewright.dialects.amdgpu import LdsBarrierOp, MatrixOp, ScaledExtPackedMatrixOp
from tilewright.dialects.diagnostics import IRError
from tilewright.transforms.amdgpu_to_rocdl.chipset import GFX1250, Chipset
from tilewright.transforms.amdgpu_to_rocdl.integers import IntegerViews
from tilewright.transforms.amdgpu_to_rocdl.scaled_extension import LowerScaledExtension
from tilewright.transforms.rewrite import Pass, Remark, apply_rewrites


def convert_amdgpu_to_rocdl(*, chipset: str = "gfx000") -> Pass:
    """Lower amdgpu.scaled_ext_packed_matrix to ROCDL intrinsics, for gfx1250 or a later chipset.

    The default chipset is older than any real one, as in mlir-opt.
    """

    def run(root: Operation, remark: Remark) -> None:
        chip = Chipset.parse(chipset)
        if chip is None:
            raise IRError(root, f"invalid chipset '{chipset}': expected a name such as gfx1250")
        for op in root.walk():  # first, so that an error leaves the IR as it was
            if isinstance(op, ScaledExtPackedMatrixOp) and chip < GFX1250:
                raise IRError(op, f"{op.name} needs {GFX1250} or later, but the chipset is {chip}")
            if isinstance(op, MatrixOp | LdsBarrierOp):
                remark(op, f"{op.name} has no lowering to ROCDL yet")
        apply_rewrites(root, [LowerScaledExtension(IntegerViews())], remark)

    return Pass("convert-amdgpu-to-rocdl", run)
