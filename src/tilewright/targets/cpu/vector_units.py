"""The kinds of CPU that have kernels of their own, and the instructions that those use."""

from dataclasses import dataclass, replace

import numpy as np

from tilewright.codegen.machine import Machine
from tilewright.formats.catalog import I8, U8
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.transforms.cpu.dot_products import DotProduct
from tilewright.transforms.cpu.fp4_lookup import ByteShuffle

_SHORTS = np.dtype(np.int16), np.dtype(np.int16)


@dataclass(frozen=True)
class VectorUnit:
    name: str
    schedule: Schedule
    architecture: str | None = None
    features: tuple[str, ...] = ()  # as LLVM spells them
    converts_f16: bool = False
    byte_shuffle: ByteShuffle | None = None
    has_permutes: bool = False  # of bytes and words, across two whole registers

    def extended(self, name: str, feature: str, *dots: DotProduct) -> "VectorUnit":
        schedule = replace(self.schedule, dot_products=dots)
        features = *self.features, feature
        return replace(self, name=f"{self.name} {name}", schedule=schedule, features=features)


def _multiply_adds(lanes: int, of_bytes: str, of_shorts: str) -> tuple[DotProduct, ...]:
    shorts = DotProduct(f"llvm.x86.{of_shorts}", lanes, _SHORTS)
    return DotProduct(f"llvm.x86.{of_bytes}", lanes, (U8, I8), completed_by=shorts), shorts


def _vnni(lanes: int) -> list[DotProduct]:
    return [
        DotProduct(f"llvm.x86.avx512.{name}.{32 * lanes}", lanes, fields, accumulates=True)
        for name, fields in (("vpdpbusd", (U8, I8)), ("vpdpwssd", _SHORTS))
    ]


AVX512 = VectorUnit(
    "AVX-512",
    Schedule(
        16,
        32,
        has_fma=True,
        dot_products=_multiply_adds(16, "avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
        widens_f16_from_memory=True,
    ),
    "x86_64",
    ("avx512f", "avx512bw", "avx512vl", "fma", "f16c"),
    converts_f16=True,
    byte_shuffle=ByteShuffle("llvm.x86.avx512.pshuf.b.512", 64),
)
AVX2 = VectorUnit(
    "AVX2",
    Schedule(
        8,
        16,
        has_fma=True,
        dot_products=_multiply_adds(8, "avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
        widens_f16_from_memory=True,
    ),
    "x86_64",
    ("avx2", "fma", "f16c"),
    converts_f16=True,
    byte_shuffle=ByteShuffle("llvm.x86.avx2.pshuf.b", 32),
)
NEON = VectorUnit(
    "NEON",
    Schedule(4, 32, has_fma=True),
    "aarch64",  # which always has it
    converts_f16=True,
    byte_shuffle=ByteShuffle("llvm.aarch64.neon.tbl1", 16),
)
PORTABLE = VectorUnit("portable", Schedule(4, 16))

_VNNI = AVX512.extended("VNNI", "avx512vnni", *_vnni(16))
_VBMI = replace(
    _VNNI,
    name=f"{_VNNI.name} VBMI",
    schedule=replace(_VNNI.schedule, widens_f16_from_memory=False),
    features=(*_VNNI.features, "avx512vbmi"),
    has_permutes=True,
)

VECTOR_UNITS = (  # best first
    _VBMI,
    _VNNI,
    AVX512,
    AVX2.extended("VNNI", "avxvnni", *_vnni(8)),
    AVX2,
    NEON.extended(
        "DotProd",
        "dotprod",
        DotProduct("llvm.aarch64.neon.sdot", 4, (I8, I8), accumulates=True),
        DotProduct("llvm.aarch64.neon.udot", 4, (U8, U8), accumulates=True),
    ),
    NEON,
    PORTABLE,
)


def best_unit(machine: Machine) -> VectorUnit:
    features = machine.features.split(",")
    return next(
        unit
        for unit in VECTOR_UNITS
        if unit.architecture in (None, machine.architecture)
        and all(f"+{feature}" in features for feature in unit.features)
    )
