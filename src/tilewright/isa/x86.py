"""x86's dot products and table look-ups."""

import numpy as np

from tilewright.formats.dtypes import BF16, F32, I8, I32, U8, DType
from tilewright.isa.instruction import Evidence, Instruction, Location, Operand, Summation
from tilewright.isa.lookup import Lookup

_I16 = np.dtype(np.int16)
_RUN_ON_HARDWARE = "avx2", "avxvnni", "avx512bw", "avx512vnni", "avx512bf16"
# The types of A, B and C, whether it adds to C, and how it sums.
_KINDS: dict[str, tuple[DType, DType, DType, bool, Summation]] = {
    "vpmaddubsw": (U8, I8, _I16, False, Summation.SATURATING),
    "vpmaddwd": (_I16, _I16, I32, False, Summation.EXACT),
    "vpdpbusd": (U8, I8, I32, True, Summation.EXACT),
    "vpdpwssd": (_I16, _I16, I32, True, Summation.EXACT),
    "vdpbf16ps": (BF16, BF16, F32, True, Summation.IN_TURN),
}


def _dot_product(name: str, register_bits: int, feature: str, intrinsic: str) -> Instruction:
    is_run = feature in _RUN_ON_HARDWARE
    *elements, accumulates, summation = _KINDS[name]
    a, b, c = (Operand(element, Location.VECTOR) for element in elements)
    return Instruction(
        name,
        shape=(1, 1, c.bits // a.bits),
        lanes=register_bits // c.bits,
        a=a,
        b=b,
        c=c,
        accumulates=accumulates,
        summation=summation,
        evidence=Evidence.HARDWARE if is_run else Evidence.DOCUMENTATION,
        source="an AMD Zen 5, and any CPU that has it and runs the tests" if is_run else "Intel",
        chips=(feature,),
        intrinsic=f"llvm.x86.{intrinsic}",
    )


DOT_PRODUCTS = (  # for each feature, those of bytes come first
    _dot_product("vpmaddubsw", 256, "avx2", "avx2.pmadd.ub.sw"),
    _dot_product("vpmaddwd", 256, "avx2", "avx2.pmadd.wd"),
    _dot_product("vpdpbusd", 256, "avxvnni", "avx512.vpdpbusd.256"),
    _dot_product("vpdpwssd", 256, "avxvnni", "avx512.vpdpwssd.256"),
    _dot_product("vpmaddubsw", 512, "avx512bw", "avx512.pmaddubs.w.512"),
    _dot_product("vpmaddwd", 512, "avx512bw", "avx512.pmaddw.d.512"),
    _dot_product("vpdpbusd", 512, "avx512vnni", "avx512.vpdpbusd.512"),
    _dot_product("vpdpwssd", 512, "avx512vnni", "avx512.vpdpwssd.512"),
    _dot_product("vdpbf16ps", 512, "avx512bf16", "avx512bf16.dpbf16ps.512"),
)

BYTE_SHUFFLES = {  # by the bits of a register
    128: Lookup("llvm.x86.ssse3.pshuf.b.128", bits=8, lanes=16, reach=16, zero_from=128),
    256: Lookup("llvm.x86.avx2.pshuf.b", bits=8, lanes=32, reach=16, zero_from=128),
    512: Lookup("llvm.x86.avx512.pshuf.b.512", bits=8, lanes=64, reach=16, zero_from=128),
}
PERMUTES = (
    Lookup("llvm.x86.avx512.permvar.si.512", bits=32, lanes=16, reach=16),
    Lookup("llvm.x86.avx512.vpermi2var.hi.512", bits=16, lanes=32, reach=64),
    Lookup("llvm.x86.avx512.vpermi2var.qi.512", bits=8, lanes=64, reach=128),  # needs VBMI
)
