"""`rocdl.mfma.*`: the matrix instructions of gfx908 to gfx950."""

from collections.abc import Iterator
from itertools import product
from typing import ClassVar

from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr
from xdsl.ir import Operation, SSAValue
from xdsl.traits import ConstantLike
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.amdgpu.checks import FP4, FP6, FP8
from tilewright.dialects.rocdl.products import OCP_FP8, Form, ProductOp, define
from tilewright.ir.constants import bits_in
from tilewright.ir.types import integer
from tilewright.isa.amd.chipset import GFX90A, GFX908, GFX942, GFX950, GFX1000

# The element types of an `f8f6f4` instruction. `cbsz` indexes this for A, and `blgp` for B.
F8F6F4 = (*FP8, *FP6, *FP4)

_NUMBERS = (IntegerAttr, FloatAttr, DenseIntOrFPElementsAttr)
_CASTS = ("llvm.bitcast", "llvm.zext", "builtin.unrealized_conversion_cast")


class MfmaOp(ProductOp):
    """(A, B, C, cbsz, abid, blgp)."""

    OPERANDS: ClassVar[int] = 6
    COUNT: ClassVar[int]  # the elements of A in one lane

    def verify_(self) -> None:
        super().verify_()
        if any(field.type != integer(32) for field in self.args[3:]):
            raise VerifyException("the operands after C must be i32")


class ScaledMfmaOp(MfmaOp):
    """(A, B, C, cbsz, blgp, the byte of A's scale, its register, and the same two for B)."""

    OPERANDS: ClassVar[int] = 9

    @property
    def is_unscaled(self) -> bool:
        """LLVM takes two registers of constant zeros for "no scales", and not for 2^-127."""
        return is_zero_constant(self.args[6]) and is_zero_constant(self.args[8])


def uncast(value: SSAValue) -> SSAValue:
    """Where its bits come from."""
    while isinstance(op := value.owner, Operation) and op.name in _CASTS and len(op.operands) == 1:
        value = op.operands[0]
    return value


def is_zero_constant(value: SSAValue) -> bool:
    op = uncast(value).owner
    if not isinstance(op, Operation) or not op.has_trait(ConstantLike):
        return False
    constant = op.properties.get("value")  # poison has none
    return isinstance(constant, _NUMBERS) and not any(bits_in(constant))


def _ops() -> Iterator[type[MfmaOp]]:
    # A and B, C, the elements in a lane, the first chip, and how the name ends.
    blocked = [
        ("f32", "f32", "f32", 1, GFX908, "f32"),
        ("f16", "f16", "f32", 4, GFX908, "f16"),
        ("i8", "i8", "i32", 4, GFX908, "i8"),
        ("bf16", "bf16", "f32", 2, GFX908, "bf16"),
        ("bf16", "bf16", "f32", 4, GFX90A, "bf16.1k"),
    ]
    single = [
        ("i8", "i8", "i32", 8, GFX942, ".i8"),
        ("xf32", "xf32", "f32", 2, GFX942, ".xf32"),
        *((a, b, "f32", 8, GFX942, f".{a}.{b}") for a, b in product(OCP_FP8, repeat=2)),
        ("f16", "f16", "f32", 8, GFX950, ".f16"),
        ("bf16", "bf16", "f32", 8, GFX950, ".bf16"),
        ("i8", "i8", "i32", 16, GFX950, ".i8"),
        ("f8f6f4", "f8f6f4", "f32", 32, GFX950, ".f8f6f4"),
    ]
    # M and N, and K as a multiple of a lane's elements. A smaller K leaves room for more blocks.
    whole = [(32, 2), (16, 4)]
    for families, shapes in (
        (blocked, [*whole, (32, 1), (16, 1), (4, 1)]),
        (single, whole),
        ([("f64", "f64", "f64", 1, GFX90A, "f64")], [(16, 4), (4, 4)]),
    ):
        for (a, b, c, count, first, ending), (size, depth) in product(families, shapes):
            base, stem = (ScaledMfmaOp, "mfma.scale") if a == "f8f6f4" else (MfmaOp, "mfma")
            form = Form(a, b, c, size, count * depth)
            name = f"{stem}.{c}.{size}x{size}x{form.k}{ending}"
            yield define(base, name, FORM=form, COUNT=count, CHIPS=(first, GFX1000))


MFMA = tuple(_ops())
