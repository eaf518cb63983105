"""The kinds of CPU that have kernels of their own, and the instructions that those use."""

from dataclasses import dataclass, replace
from functools import partial

from tilewright.codegen.machine import Machine
from tilewright.isa import x86
from tilewright.isa.arm import neon
from tilewright.isa.instruction import Instruction
from tilewright.isa.lookup import Lookup
from tilewright.kernels.cpu.schedule import Schedule


@dataclass(frozen=True)
class VectorUnit:
    name: str
    schedule: Schedule
    architecture: str | None = None
    features: tuple[str, ...] = ()  # as LLVM spells them
    converts_f16: bool = False
    byte_shuffle: Lookup | None = None
    has_permutes: bool = False  # of bytes and words, across two whole registers

    def extended(self, name: str, feature: str) -> "VectorUnit":
        """With the dot products of one more feature, in place of its own."""
        schedule = replace(self.schedule, dot_products=_dot_products(feature))
        features = *self.features, feature
        return replace(self, name=f"{self.name} {name}", schedule=schedule, features=features)


def _dot_products(feature: str) -> tuple[Instruction, ...]:
    return tuple(each for each in (*x86.DOT_PRODUCTS, *neon.DOT_PRODUCTS) if feature in each.chips)


_X86 = partial(Schedule, has_fma=True, widens_f16_from_memory=True)

AVX512 = VectorUnit(
    "AVX-512",
    _X86(16, 32, dot_products=_dot_products("avx512bw")),
    "x86_64",
    ("avx512f", "avx512bw", "avx512vl", "fma", "f16c"),
    converts_f16=True,
    byte_shuffle=x86.BYTE_SHUFFLES[512],
)
AVX2 = VectorUnit(
    "AVX2",
    _X86(8, 16, dot_products=_dot_products("avx2")),
    "x86_64",
    ("avx2", "fma", "f16c"),
    converts_f16=True,
    byte_shuffle=x86.BYTE_SHUFFLES[256],
)
NEON = VectorUnit(
    "NEON",
    Schedule(4, 32, has_fma=True),
    "aarch64",  # which always has it
    converts_f16=True,
    byte_shuffle=neon.BYTE_SHUFFLE,
)
PORTABLE = VectorUnit("portable", Schedule(4, 16))

_VNNI = AVX512.extended("VNNI", "avx512vnni")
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
    AVX2.extended("VNNI", "avxvnni"),
    AVX2,
    NEON.extended("DotProd", "dotprod"),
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
