"""The block-scaled `mma.sync` of `sm_120a`.

None of these has been run on hardware here. docs/blackwell.md says what they rest on.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product

from tilewright.formats.dtypes import E2M1, E2M3, E3M2, E4M3, E5M2, E8M0, F32, DType
from tilewright.isa.instruction import Evidence, Instruction, Operand, transposed
from tilewright.isa.nvidia.mma_sync import FACTOR_NAMES, LANES, LANES_PER_ROW, TILE_ROWS, in_tiles

SCALE_NAMES = {E8M0: "ue8m0", E4M3: "ue4m3"}  # the sign bit of an E4M3 scale must be 0
SCALE_BYTES = 4  # in a scale register, of which the operand `byte-id` selects some
# Of a row's four lanes, so many supply scales. The operand `thread-id` selects which.
SCALE_LANES = {"scale_a": 2, "scale_b": 1}


@cache
def _scales(role: str, element: DType) -> Operand:
    """The four lanes that hold rows r and r + 8 of a factor take turns to hold their scales.

    So several lanes hold each. A layout leads to the first, which `thread-id` 0 selects.
    """

    def place(lane: int, i: int) -> tuple[int, int]:
        return lane // LANES_PER_ROW + lane % SCALE_LANES[role] * TILE_ROWS, i

    copies = LANES_PER_ROW // SCALE_LANES[role]
    return Operand(element, place if role == "scale_a" else transposed(place), copies=copies)


def _scaled_mmas() -> Iterator[Instruction]:
    # The factors' types, K, the length of a block, the scales' type, and by a factor's type the
    # bit at which it starts in a byte of its own.
    kinds: dict[str, tuple[list[DType], int, int, DType, dict[DType, int]]] = {
        "mxf4": ([E2M1], 64, 32, E8M0, {}),
        "mxf4nvf4": ([E2M1], 64, 16, E4M3, {}),
        "mxf8f6f4": ([E4M3, E5M2, E2M3, E3M2, E2M1], 32, 32, E8M0, {E2M3: 0, E3M2: 0, E2M1: 2}),
    }
    for kind, (factors, k, block, scale, first_bits) in kinds.items():
        run = k // (2 * LANES_PER_ROW)  # elements in a register
        for a, b in product(factors, factors):
            types = ".".join(["f32", FACTOR_NAMES[a], FACTOR_NAMES[b], "f32", SCALE_NAMES[scale]])
            form, count = f"m16n8k{k}.row.col", k // block
            yield Instruction(
                f"mma.sync.aligned.{form}.kind::{kind}.block_scale.scale_vec::{count}X.{types}",
                shape=(16, 8, k),
                lanes=LANES,
                a=Operand(a, in_tiles(16, run), first_bits.get(a)),
                b=Operand(b, transposed(in_tiles(8, run)), first_bits.get(b)),
                c=Operand(F32, in_tiles(16, 2)),
                block=block,
                scale_a=_scales("scale_a", scale),
                scale_b=_scales("scale_b", scale),
                evidence=Evidence.DOCUMENTATION,
                source="the source of NVIDIA's CUTLASS, and the PTX manual",
                chips=("sm_120a",),
                intrinsic=f"llvm.nvvm.mma.block.scale.{form}.{kind}.scale.{count}x.{types}",
            )


INSTRUCTIONS = tuple(_scaled_mmas())  # for fp4 by fp4, the deeper one comes first
