"""NVIDIA's `mma.sync`, in its `.row.col` forms.

None of these has been run on hardware here. docs/gpu-semantics.md says what they rest on.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

import ml_dtypes
import numpy as np

from tilewright.formats.dtypes import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    I8,
    I32,
    U8,
    DType,
)
from tilewright.isa.instruction import Evidence, Instruction, Operand, Place, Summation, transposed
from tilewright.isa.nvidia.accumulation import CHIPS, Accumulation

LANES = 32
TILE_ROWS, LANES_PER_ROW = 8, 4  # of the tile that one register of each lane makes up
# The chip whose arithmetic stands for a target. Nothing has been recorded on an sm_120.
NUMERICS = {"sm_80": "a100", "sm_90": "h100", "sm_90a": "h100", "sm_120a": "h100"}

I4 = np.dtype(ml_dtypes.int4)
# As PTX spells them. An f32 factor is read as tf32.
FACTOR_NAMES = {
    **{F16: "f16", BF16: "bf16", F32: "tf32", F64: "f64", E4M3: "e4m3", E5M2: "e5m2"},
    **{E2M3: "e2m3", E3M2: "e3m2", E2M1: "e2m1", I8: "s8", U8: "u8", I4: "s4"},
}
TOTAL_NAMES = {F16: "f16", F32: "f32", F64: "f64", I32: "s32"}
# Sums of fp8 were recorded only through `wgmma`, and say nothing about `mma.sync`.
_RECORDED_FACTORS = F16, BF16, F32


@cache
def in_tiles(rows: int, run: int) -> Place:
    """The layout of A and of C, and that of B's transpose.

    The matrix is cut into tiles of 8 rows, which are numbered down and then across. A lane holds
    `run` consecutive elements of each, and four consecutive lanes share a row.
    """
    down = rows // TILE_ROWS
    return lambda lane, i: (
        lane // LANES_PER_ROW + TILE_ROWS * (i // run % down),
        lane % LANES_PER_ROW * run + (LANES_PER_ROW * run * (i // run // down) + i % run),
    )


def _mma_syncs() -> Iterator[Instruction]:
    both = tuple(NUMERICS)
    # The factors' types, how many fill a register, the totals' types, M and K, and the chips.
    families: list[tuple[list[DType], int, list[DType], list[tuple[int, int]], tuple[str, ...]]] = [
        ([F16], 2, [F32, F16], [(16, 16), (16, 8)], both),
        ([BF16], 2, [F32], [(16, 16), (16, 8)], both),
        ([F32], 1, [F32], [(16, 8), (16, 4)], both),
        ([F64], 1, [F64], [(8, 4)], both),
        ([I8, U8], 4, [I32], [(16, 32), (16, 16), (8, 16)], both),
        ([I4], 8, [I32], [(16, 64), (16, 32), (8, 32)], both),
        ([E4M3, E5M2], 4, [F32], [(16, 32)], ("sm_90", "sm_90a", "sm_120a")),
    ]
    for factors, run, totals, sizes, chips in families:
        for a, b, c, (m, k) in product(factors, factors, totals, sizes):
            types = TOTAL_NAMES[c], FACTOR_NAMES[a], FACTOR_NAMES[b], TOTAL_NAMES[c]
            yield Instruction(
                f"mma.sync.aligned.m{m}n8k{k}.row.col.{'.'.join(types)}",
                shape=(m, 8, k),
                lanes=LANES,
                a=Operand(a, in_tiles(m, run)),
                b=Operand(b, transposed(in_tiles(8, run))),
                c=Operand(c, in_tiles(m, 2)),
                summation=Summation.TRUNCATING if a in _RECORDED_FACTORS else Summation.EXACT,
                evidence=Evidence.DOCUMENTATION,
                source="the source of NVIDIA's CUTLASS",
                chips=chips,
            )


INSTRUCTIONS = tuple(_mma_syncs())  # for each set of types, the largest comes first


def mma_syncs(a: DType, b: DType, c: DType) -> list[Instruction]:
    """Those for these element types, from the largest down."""
    return [x for x in INSTRUCTIONS if (x.a.element, x.b.element, x.c.element) == (a, b, c)]


def mma_sync(shape: tuple[int, ...], a: DType, b: DType, c: DType) -> Instruction | None:
    return next((each for each in mma_syncs(a, b, c) if each.shape == shape), None)


def accumulation_of(instruction: Instruction, numerics: str | None) -> Accumulation | None:
    """How that chip sums the products, where results were recorded."""
    if numerics is None or instruction.summation is not Summation.TRUNCATING:
        return None
    a, b = (FACTOR_NAMES[each.element] for each in (instruction.a, instruction.b))
    return replace(CHIPS[numerics][a], second_factor=b)
