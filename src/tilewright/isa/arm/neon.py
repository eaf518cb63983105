"""NEON's integer dot products and its table look-up. None has been run on hardware."""

from tilewright.formats.dtypes import I8, I32, U8
from tilewright.isa.instruction import Evidence, Instruction, Location, Operand
from tilewright.isa.lookup import Lookup

DOT_PRODUCTS = tuple(
    Instruction(
        name,
        shape=(1, 1, 4),
        lanes=4,
        a=Operand(element, Location.VECTOR),
        b=Operand(element, Location.VECTOR),
        c=Operand(I32, Location.VECTOR),
        evidence=Evidence.EMULATOR,
        source="QEMU 10.2",
        chips=("dotprod",),
        intrinsic=f"llvm.aarch64.neon.{name}",
    )
    for name, element in (("sdot", I8), ("udot", U8))
)

BYTE_SHUFFLE = Lookup("llvm.aarch64.neon.tbl1", bits=8, lanes=16, reach=16, zero_from=16)
