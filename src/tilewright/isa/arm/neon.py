"""NEON's dot products, matrix products and table look-up. None has been run on hardware."""

from tilewright.formats.dtypes import BF16, F32, I8, I32, U8, DType
from tilewright.isa.instruction import Evidence, Instruction, Location, Operand, Summation
from tilewright.isa.lookup import Lookup


def _product(
    name: str, feature: str, shape: tuple[int, int, int], a: DType, b: DType
) -> Instruction:
    return Instruction(
        name,
        shape=shape,
        lanes=4 // (shape[0] * shape[1]),
        a=Operand(a, Location.VECTOR),
        b=Operand(b, Location.VECTOR),
        c=Operand(F32 if a == BF16 else I32, Location.VECTOR),
        summation=Summation.PAIRWISE_TO_ODD if a == BF16 else Summation.EXACT,
        evidence=Evidence.EMULATOR,
        source="QEMU 10.2",
        chips=(feature,),
        intrinsic=f"llvm.aarch64.neon.{name}",
    )


DOT_PRODUCTS = (
    _product("sdot", "dotprod", (1, 1, 4), I8, I8),
    _product("udot", "dotprod", (1, 1, 4), U8, U8),
    _product("usdot", "i8mm", (1, 1, 4), U8, I8),
    _product("smmla", "i8mm", (2, 2, 8), I8, I8),
    _product("ummla", "i8mm", (2, 2, 8), U8, U8),
    _product("usmmla", "i8mm", (2, 2, 8), U8, I8),
    _product("bfdot", "bf16", (1, 1, 2), BF16, BF16),
)

BYTE_SHUFFLE = Lookup("llvm.aarch64.neon.tbl1", bits=8, lanes=16, reach=16, zero_from=16)
