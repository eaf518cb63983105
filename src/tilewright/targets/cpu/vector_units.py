"""The kinds of CPU that have kernels of their own, and the instructions that those use."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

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

    def extended(self, name: str, *features: str, **schedule: Any) -> "VectorUnit":
        """With more features, and what they change in its schedule."""
        return replace(
            self,
            name=f"{self.name} {name}",
            schedule=replace(self.schedule, **schedule),
            features=(*self.features, *features),
        )


def _instructions(feature: str) -> list[Instruction]:
    return [each for each in (*x86.DOT_PRODUCTS, *neon.DOT_PRODUCTS) if feature in each.chips]


def _dot_products(feature: str) -> tuple[Instruction, ...]:
    return tuple(each for each in _instructions(feature) if each.shape[0] == 1)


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

_VNNI = AVX512.extended("VNNI", "avx512vnni", dot_products=_dot_products("avx512vnni"))
_VBMI = replace(
    _VNNI.extended("VBMI", "avx512vbmi", widens_f16_from_memory=False), has_permutes=True
)
_DOT = NEON.extended("DotProd", "dotprod", dot_products=_dot_products("dotprod"))

VECTOR_UNITS = (  # best first
    # Only AMD's CPUs have SSE4a. On Intel's, `vdpbf16ps` is not known to beat two FMAs.
    _VBMI.extended("BF16", "avx512bf16", "sse4a", bf16_dot_product=_instructions("avx512bf16")[0]),
    _VBMI,
    _VNNI,
    AVX512,
    AVX2.extended("VNNI", "avxvnni", dot_products=_dot_products("avxvnni")),
    AVX2,
    _DOT.extended(
        "I8MM BF16",
        "i8mm",
        "bf16",
        dot_products=_dot_products("dotprod") + _dot_products("i8mm"),
        matrix_products=tuple(each for each in _instructions("i8mm") if each.shape[0] > 1),
        bf16_dot_product=_instructions("bf16")[0],
    ),
    _DOT,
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
