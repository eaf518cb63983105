"""gfx1250's instructions that widen small floats and scale them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from xdsl.dialects import builtin
from xdsl.dialects.builtin import I32, IntegerAttr, i32
from xdsl.ir import Attribute, OpResult, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure

from tilewright.ir.types import bits_of, vector


@dataclass(frozen=True)
class PackedFloats:
    """The small floats that one lane widens in one instruction."""

    mnemonic: str
    element: Attribute
    count: int

    @property
    def registers(self) -> Attribute:
        """The type of the 32-bit registers that hold them."""
        words = self.count * bits_of(self.element) // 32
        return i32 if words == 1 else vector(i32, words)


_PACKED_FLOATS = (
    PackedFloats("fp4", builtin.Float4E2M1FNType(), 8),
    PackedFloats("fp6", builtin.Float6E2M3FNType(), 16),
    PackedFloats("bf6", builtin.Float6E3M2FNType(), 16),
    PackedFloats("fp8", builtin.Float8E4M3FNType(), 8),
    PackedFloats("bf8", builtin.Float8E5M2Type(), 8),
)


class CvtScalePkOp(IRDLOperation):
    """`rocdl.cvt.scale.pk*`: widen packed floats and scale them. `scaleSel` picks the scale."""

    PACKED: ClassVar[PackedFloats]

    scaleSel = prop_def(IntegerAttr[I32])
    traits = traits_def(Pure())

    if TYPE_CHECKING:  # each op defines these with its own types
        src: SSAValue
        scale: SSAValue
        res: OpResult


def _cvt_scale_pk(packed: PackedFloats, wide: Attribute) -> type[CvtScalePkOp]:
    @irdl_op_definition
    class Op(CvtScalePkOp):
        name = f"rocdl.cvt.scale.pk{packed.count}.{wide.name}.{packed.mnemonic}"
        PACKED: ClassVar[PackedFloats] = packed

        src = operand_def(packed.registers)
        scale = operand_def(i32)
        res = result_def(vector(wide, packed.count))

        assembly_format = "attr-dict $src `,` $scale `[` $scaleSel `]` `:` type($res)"

    return Op


# By the element types of the source and the result.
CVT_SCALE_PK: dict[tuple[Attribute, Attribute], type[CvtScalePkOp]] = {
    (packed.element, wide): _cvt_scale_pk(packed, wide)
    for packed in _PACKED_FLOATS
    for wide in (builtin.f16, builtin.bf16, builtin.f32)
}
