"""Finding the intrinsic for a matrix op."""

from collections.abc import Iterable
from typing import TypeVar

from xdsl.ir import Attribute

from tilewright.dialects.amdgpu import MatrixOp
from tilewright.dialects.rocdl.products import FNUZ_FP8, OCP_FP8, Form, ProductOp
from tilewright.ir import types
from tilewright.isa.amd.chipset import GFX942, Chipset
from tilewright.transforms.rewrite import Declined

OpT = TypeVar("OpT", bound=ProductOp)


def form_of(op: MatrixOp, chip: Chipset) -> Form:
    a, b, c = map(types.element_of, op.operand_types[:3])
    if types.is_integer(a):  # wider ones are packs of bytes
        a = b = types.integer(min(types.bits_of(a), 8))
    fp8: dict[Attribute, str] = {
        type: name for name, type in (FNUZ_FP8 if chip == GFX942 else OCP_FP8).items()
    }
    return Form(fp8.get(a, str(a)), fp8.get(b, str(b)), str(c), op.shape[0], op.shape[2])


def intrinsic_for(
    op: MatrixOp, chip: Chipset, fitting: Iterable[type[OpT]]
) -> type[OpT] | Declined:
    """Of the intrinsics that have the op's form, the one that the chip has."""
    if any(len(types.shape_of(type)) > 1 for type in op.operand_types):
        return Declined("has an intrinsic only for 1-D vectors")
    fitting = [each for each in fitting if op.shape[0] == op.shape[1]]
    for intrinsic in fitting:
        if intrinsic.is_on(chip):
            return intrinsic
    shape, operands = "x".join(map(str, op.shape)), ", ".join(map(str, op.operand_types[:3]))
    hint = "".join(f": it came with {each.CHIPS[0]}" for each in fitting if chip < each.CHIPS[0])
    return Declined(f"has no intrinsic on {chip} for {shape} on {operands}{hint}")
