"""The block-scaled `mma.sync` of `sm_120a`.

None of these has been run on hardware here. docs/blackwell.md says what they rest on.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from types import MappingProxyType

import numpy as np

from tilewright.formats.catalog import E2M1, E2M3, E3M2, E4M3, E5M2, E8M0, F32, DType
from tilewright.isa.instruction import Evidence, Instruction, Layout, Operand, Place, transposed
from tilewright.isa.nvidia.mma_sync import FACTOR_NAMES, LANES, LANES_PER_ROW, TILE_ROWS, in_tiles

SCALE_NAMES = {E8M0: "ue8m0", E4M3: "ue4m3"}  # the sign bit of an E4M3 scale must be 0
SCALE_BYTES = 4  # in a scale register, of which the operand `byte-id` selects some
# Of a row's four lanes, so many supply scales. The operand `thread-id` selects which.
SCALE_LANES = {"scale_a": 2, "scale_b": 1}


@dataclass(frozen=True)
class InBytes(Operand):
    """Each element has a byte to itself, in which zeros pad it."""

    first_bit: int


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledMma(Instruction):
    """There are fewer rows of scales than lanes, so several lanes hold each.

    The layouts of scales lead from a scale to the first of those, which `thread-id` 0 selects.
    """

    kind: str

    def __post_init__(self) -> None:
        assert self.scale_a and self.scale_b and self.block
        (m, n, k), (a, b, c) = self.shape, (self.a, self.b, self.c)
        unscaled = Instruction(
            self.name, shape=self.shape, lanes=self.lanes, a=a, b=b, c=c, evidence=self.evidence
        )
        count = k // self.block
        scales = {
            "scale_a": _repeating(self.scale_a.place, (m, count), count),
            "scale_b": _repeating(self.scale_b.place, (count, n), count),
        }
        object.__setattr__(self, "layouts", MappingProxyType({**unscaled.layouts, **scales}))


@cache
def _repeating(place: Place, shape: tuple[int, int], count: int) -> Layout:
    lane, i = np.indices((LANES, count))
    rows, columns = place(lane, i)
    _, first = np.unique(np.ravel_multi_index((rows, columns), shape), return_index=True)
    return Layout(rows, columns, *np.unravel_index(first.reshape(shape), lane.shape))


@cache
def _scales(role: str) -> Place:
    """Four lanes share rows r and r + 8 of a factor, and take turns to hold their scales."""
    return lambda lane, i: (lane // LANES_PER_ROW + lane % SCALE_LANES[role] * TILE_ROWS, i)


def _scaled_mmas() -> Iterator[ScaledMma]:
    # The factors' types, K, the length of a block, the scales' type, and by a factor's type the
    # bit at which it starts in a byte of its own.
    kinds: dict[str, tuple[list[DType], int, int, DType, dict[DType, int]]] = {
        "mxf4": ([E2M1], 64, 32, E8M0, {}),
        "mxf4nvf4": ([E2M1], 64, 16, E4M3, {}),
        "mxf8f6f4": ([E4M3, E5M2, E2M3, E3M2, E2M1], 32, 32, E8M0, {E2M3: 0, E3M2: 0, E2M1: 2}),
    }
    for kind, (factors, k, block, scale, first_bits) in kinds.items():
        run = k // (2 * LANES_PER_ROW)  # elements in a register
        places = in_tiles(16, run), transposed(in_tiles(8, run))
        scale_places = _scales("scale_a"), transposed(_scales("scale_b"))
        for pair in product(factors, factors):
            a, b = (
                InBytes(type, place, first_bits[type])
                if type in first_bits
                else Operand(type, place)
                for type, place in zip(pair, places, strict=True)
            )
            types = "f32", *(FACTOR_NAMES[type] for type in pair), "f32", SCALE_NAMES[scale]
            yield ScaledMma(
                f"mma.sync.aligned.m16n8k{k}.row.col.kind::{kind}.block_scale"
                f".scale_vec::{k // block}X.{'.'.join(types)}",
                kind=kind,
                shape=(16, 8, k),
                lanes=LANES,
                a=a,
                b=b,
                c=Operand(F32, in_tiles(16, 2)),
                block=block,
                scale_a=Operand(scale, scale_places[0]),
                scale_b=Operand(scale, scale_places[1]),
                evidence=Evidence.DOCUMENTATION,
                source="the source of NVIDIA's CUTLASS, and the PTX manual",
                chips=("sm_120a",),
            )


INSTRUCTIONS = tuple(_scaled_mmas())  # for fp4 by fp4, the deeper one comes first
