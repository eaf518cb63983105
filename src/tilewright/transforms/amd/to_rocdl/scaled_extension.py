"""`amdgpu.scaled_ext_packed_matrix` as one gfx1250 instruction."""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntegerAttr, i32

from tilewright.builder import Builder, Value
from tilewright.dialects.amdgpu import ScaledExtPackedMatrixOp
from tilewright.dialects.rocdl import CVT_SCALE_PK, CvtScalePkOp
from tilewright.ir.types import element_of
from tilewright.isa.amd.chipset import GFX1250, Chipset
from tilewright.transforms.amd.to_rocdl.integers import IntegerViews, in_registers
from tilewright.transforms.rewrite import Declined, Rewrite


class LowerScaledExtension(Rewrite[ScaledExtPackedMatrixOp, type[CvtScalePkOp]]):
    """Pick the intrinsic by the element types, and encode the choice of scale as its `scaleSel`.

        amdgpu.scaled_ext_packed_matrix %v scale(%s)     %t = llvm.bitcast (bits of %s) to i32
          blockSize(32) firstScaleLane(16)           ->  %w = llvm.bitcast (bits of %v) to i32
          firstScaleByte(2) : 8xf4E2M1FN -> 8xf16        rocdl.cvt.scale.pk8.f16.fp4 %w, %t[6]

    Legal on gfx1250 and later. The verifier has refused each pair of types without an intrinsic
    and each choice of scale without a code.
    """

    roots = (ScaledExtPackedMatrixOp,)

    def __init__(self, chip: Chipset, integers: IntegerViews) -> None:
        self._chip, self._integers = chip, integers

    def match(self, op: ScaledExtPackedMatrixOp) -> type[CvtScalePkOp] | Declined:
        if self._chip < GFX1250:
            return Declined(f"needs {GFX1250} or later, but the chipset is {self._chip}")
        return CVT_SCALE_PK[element_of(op.source.type), element_of(op.res.type)]

    def rewrite(
        self, op: ScaledExtPackedMatrixOp, match: type[CvtScalePkOp], b: Builder
    ) -> Sequence[Value]:
        source, scale = self._integers.of(op.source, b), self._integers.of(op.scale, b)
        scale, source = in_registers(scale, b), in_registers(source, b)
        selector = IntegerAttr(op.scale_sel, i32)
        return [b.value(match.name, [source, scale], op.res.type, scaleSel=selector)]
