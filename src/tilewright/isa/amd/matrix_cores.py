"""AMD's matrix instructions: MFMA on gfx942 and gfx950, and WMMA on gfx1250.

None of these has been run on hardware here. docs/instructions.md says what each rests on.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tilewright.formats.dtypes import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    E8M0,
    F16,
    F32,
    I8,
    I32,
    DType,
)
from tilewright.isa.amd.chipset import GFX942, GFX950, GFX1250, Chipset
from tilewright.isa.instruction import Evidence, Instruction, Operand, Place, transposed

MFMA_LANES, WMMA_LANES = 64, 32


class Chip(NamedTuple):
    chipset: Chipset
    lanes: int
    lds_bytes: int  # the most that one workgroup can have


CHIPS = {
    "gfx942": Chip(GFX942, MFMA_LANES, 64 * 1024),
    "gfx950": Chip(GFX950, MFMA_LANES, 160 * 1024),
    "gfx1250": Chip(GFX1250, WMMA_LANES, 320 * 1024),
}

_E4M3_FNUZ, _E5M2_FNUZ = np.dtype(ml_dtypes.float8_e4m3fnuz), np.dtype(ml_dtypes.float8_e5m2fnuz)
_NAMES = {
    **{F32: "f32", F16: "f16", BF16: "bf16", I32: "i32", I8: "i8"},
    **{E4M3: "fp8", E5M2: "bf8", _E4M3_FNUZ: "fp8", _E5M2_FNUZ: "bf8"},
}

_TABLE = Evidence.VENDOR_TABLE, "AMD's matrix instruction calculator"
_READ = Evidence.DOCUMENTATION, "the sources of AMD's rocjitsu and hip-fpsan"
_READ_WMMA = Evidence.DOCUMENTATION, "the sources of AMD's rocjitsu, and of Triton"


@cache
def _by_rows(rows: int, lanes: int, run: int) -> Place:
    """A lane stays in one row. The lanes of a row take turns at `run` consecutive columns."""
    per_row = lanes // rows
    return lambda lane, i: (lane % rows, run * (lane // rows + per_row * (i // run)) + i % run)


def _by_columns(columns: int, lanes: int, run: int) -> Place:
    return transposed(_by_rows(columns, lanes, run))


def _mfma(
    name: str, size: int, k: int, a: DType, b: DType, basis: tuple[Evidence, str], **rest: Any
) -> Instruction:
    def run(element: DType) -> int:
        # A lane's k are consecutive, except that 32 values of fp8 come as two runs of 16.
        count = size * k // MFMA_LANES
        return min(count, 16) if element in (E4M3, E5M2) else count

    return Instruction(
        name,
        shape=(size, size, k),
        lanes=MFMA_LANES,
        a=Operand(a, _by_rows(size, MFMA_LANES, run(a))),
        b=Operand(b, _by_columns(size, MFMA_LANES, run(b))),
        c=Operand(I32 if a == I8 else F32, _by_columns(size, MFMA_LANES, 4)),
        evidence=basis[0],
        source=basis[1],
        **rest,
    )


def _plain_mfmas() -> Iterator[Instruction]:
    both, gfx942, gfx950 = ("gfx942", "gfx950"), ("gfx942",), ("gfx950",)
    # The element types, K at 16x16, the chips, and the evidence. K is half as much at 32x32.
    families: list[tuple[list[DType], int, tuple[str, ...], tuple[Evidence, str]]] = [
        ([F32], 4, both, _READ),
        ([F16], 16, both, _TABLE),
        ([BF16], 16, both, _TABLE),
        ([I8], 32, both, _TABLE),
        ([_E4M3_FNUZ, _E5M2_FNUZ], 32, gfx942, _TABLE),
        ([E4M3, E5M2], 32, gfx950, _READ),
        ([F16], 32, gfx950, _READ),
        ([BF16], 32, gfx950, _READ),
        ([I8], 64, gfx950, _READ),
    ]
    for elements, depth, chips, basis in families:
        for size, a, b in product((16, 32), elements, elements):
            k, total = depth * 16 // size, _NAMES[I32 if a == I8 else F32]
            inputs = f"{_NAMES[a]}_{_NAMES[b]}" if len(elements) > 1 else _NAMES[a]
            name = f"v_mfma_{total}_{size}x{size}x{k}_{inputs}"
            yield _mfma(name, size, k, a, b, basis, chips=chips)


def _f8f6f4_mfmas() -> Iterator[Instruction]:
    """Fields of the instruction choose its element types, so 25 records share each name."""
    elements, chips = (E4M3, E5M2, E2M3, E3M2, E2M1), ("gfx950",)
    for (size, k), a, b in product(((16, 128), (32, 64)), elements, elements):
        ending = f"f32_{size}x{size}x{k}_f8f6f4"
        yield _mfma(f"v_mfma_{ending}", size, k, a, b, _READ, chips=chips)
        yield _mfma(
            f"v_mfma_scale_{ending}",
            *(size, k, a, b, _READ),
            chips=chips,
            block=32,
            scale_a=Operand(E8M0, _by_rows(size, MFMA_LANES, 1)),
            scale_b=Operand(E8M0, _by_columns(size, MFMA_LANES, 1)),
        )


def _wmma(element: DType, total: DType) -> Instruction:
    return Instruction(
        f"v_wmma_{_NAMES[total]}_16x16x32_{_NAMES[element]}",
        shape=(16, 16, 32),
        lanes=WMMA_LANES,
        a=Operand(element, _by_rows(16, WMMA_LANES, 8)),
        b=Operand(element, _by_columns(16, WMMA_LANES, 8)),
        c=Operand(total, _by_columns(16, WMMA_LANES, 8)),
        evidence=_READ_WMMA[0],
        source=_READ_WMMA[1],
        chips=("gfx1250",),
    )


MFMA = (*_plain_mfmas(), *_f8f6f4_mfmas())
WMMA = tuple(_wmma(element, total) for element in (F16, BF16) for total in (F32, element))
INSTRUCTIONS = MFMA + WMMA
