"""The tiles of NVIDIA's kernels."""

from functools import partial
from math import prod
from typing import Any

from tilewright.formats.tiles import Packing, Tiling, is_tiled
from tilewright.isa.nvidia.hopper import WARPGROUP
from tilewright.isa.nvidia.mma_sync import LANES
from tilewright.kernels.gpu.factors import scales_sums
from tilewright.kernels.gpu.schedule import Copies, Plan, Schedule, Sizes
from tilewright.runtime.signature import Linear

# A tile is 32 k of 16 rows, which is the A of two instructions. Lane 4·group + member holds a
# `pair` of consecutive k in each register, for the `upper` or lower 8 rows and either `half` of k.
_ROWS = {"upper": 2, "group": 8}
_COLUMNS = {"instruction": 2, "half": 2, "member": 4, "pair": 2}
_TILE_DEPTH = prod(_COLUMNS.values())
_SCALES = Tiling(_ROWS, {}, "group upper")

# By the bits of an element. Where they divide 16, a pair lies 16 bits apart, as it will in bf16.
_PACKINGS = {
    bits: Packing(Tiling(_ROWS, _COLUMNS, f"group member {order}"), _SCALES)
    for bits, order in {
        4: "instruction pair half upper",
        6: "instruction half upper pair",
        8: "instruction half pair upper",
    }.items()
}
# Beside fp8, nothing is decoded. A tile is the A of one instruction, with four k in each register.
_FP8_TILE = Tiling(_ROWS, {"half": 2, "member": 4, "k": 4}, "group member half upper k")

# As A, decoded weights need no moves between registers, and x can have just 8 rows.
# `wgmma` takes no other factor from registers.
_AS_A: dict[str, Any] = {"weights_first": True, "sum_padding": 4}
_RING_BYTES = 192 << 10  # for elements, which leaves an H100 room for scales and sums


def plan(chip: str, spec: Linear) -> Plan:
    """Three schedules, for few, some and many rows of x. docs/nvidia.md gives their reasons."""
    weights = spec.weights
    if scales_sums(spec):
        few, general = _block_by_block(spec)
        with_tma = _block_by_block_with_tma(spec) if chip == "sm_90a" else []
        is_decoded = spec.activations.bits == 16
        tiles = _PACKINGS[weights.bits] if is_decoded else Packing(_FP8_TILE, _SCALES)
        return Plan([few, *with_tma, general], tiles)
    schedule = partial(Schedule, lanes=LANES, copies=Copies.CP_ASYNC)
    # `steps` contracts of this depth take 128 bytes of each row of x.
    depth, steps, packing = 256 // spec.activations.bits, 4, None
    if not is_tiled(weights):
        few = schedule(
            max_m=16, contract=Sizes(16, 16, depth), waves=Sizes(1, 2, 4), steps=2, stages=4
        )
    else:
        schedule = partial(schedule, **_AS_A)
        depth, steps, packing = _TILE_DEPTH, 2, _PACKINGS[weights.bits]
        long, stages = (4, 3) if weights.bits == 4 else (2, 4)
        few = schedule(
            max_m=16, contract=Sizes(8, 16, depth), waves=Sizes(1, 2, 4), steps=long, stages=stages
        )
    some = schedule(
        max_m=256, contract=Sizes(32, 32, depth), waves=Sizes(2, 2, 1), steps=steps, stages=4
    )
    # ptxas widens fp8 fragments to f16 for an H100, and needs registers for that.
    many = partial(schedule, contract=Sizes(64, 64 if weights.row_factor is None else 32, depth))
    if chip != "sm_80":
        general = many(waves=Sizes(2, 4, 1), steps=steps, stages=3)
        if chip == "sm_90":
            return Plan([few, some, general], packing)
        return Plan([few, *_with_tma(spec), general], packing)
    # Later chips run sm_80's code too, and some give a block only 99 KiB.
    return Plan([few, some, many(waves=Sizes(2, 2, 1), steps=steps // 2, stages=4)], packing)


def _block_by_block(spec: Linear) -> list[Schedule]:
    """A contract is one block deep. Its own sums take registers too, so no tile is large."""
    schedule = partial(Schedule, lanes=LANES, copies=Copies.CP_ASYNC, stages=3, **_AS_A)
    block = spec.weights.block
    steps = max(512 // spec.weights.bits // block, 1)  # for 64 bytes of each row of w
    # Left to itself, ptxas spills a group's offsets to make room for a fourth block.
    # The other formats' larger tiles would spill if they had to make room for a third.
    few = partial(schedule, max_m=16, blocks=3 if spec.is_grouped else 1)
    many = partial(few, max_m=None) if spec.weights.name == "int8_g32" else schedule
    return [
        few(contract=Sizes(8, 16, block), waves=Sizes(1, 2, 4), steps=steps),
        many(contract=Sizes(64, 16, block), waves=Sizes(1, 4, 1), steps=steps),
    ]


def _block_by_block_with_tma(spec: Linear) -> list[Schedule]:
    """Two warpgroups, so that one multiplies while the other decodes and scales."""
    block = spec.weights.block
    # ptxas overlaps the steps of a stage, and has no registers for more than two.
    steps = min(128 // block, 2)
    stage_bytes = 128 * steps * block * (spec.activations.bits + spec.weights.bits) // 8
    schedule = partial(Schedule, lanes=WARPGROUP, copies=Copies.TMA, **_AS_A)
    schedule = partial(schedule, steps=steps, stages=min(_RING_BYTES // stage_bytes, 8))
    some = partial(schedule, max_m=128, slabs=2)
    many = partial(schedule, slabs=4, trades_registers=True)
    return [
        some(contract=Sizes(64, 64, block), waves=Sizes(1, 1, 2)),
        many(contract=Sizes(128, 64, block), waves=Sizes(1, 2, 1)),
    ]


def _with_tma(spec: Linear) -> list[Schedule]:
    """A contract takes 128 bytes of each row of x, which is one swizzled row."""
    depth = 1024 // spec.activations.bits
    schedule = partial(Schedule, lanes=WARPGROUP, copies=Copies.TMA, steps=1)
    some, more = partial(schedule, max_m=128, blocks=2), partial(schedule, max_m=1024)
    many = partial(schedule, stages=4, trades_registers=True)
    if not is_tiled(spec.weights):
        return [
            some(contract=Sizes(64, 64, depth), waves=Sizes(1, 1, 1), stages=5),
            more(contract=Sizes(64, 128, depth), waves=Sizes(2, 1, 1), stages=5, slabs=2),
            many(contract=Sizes(64, 256, depth), waves=Sizes(2, 1, 1), slabs=8),
        ]
    return [
        some(contract=Sizes(64, 64, depth), waves=Sizes(1, 1, 1), stages=6, **_AS_A),
        more(contract=Sizes(128, 64, depth), waves=Sizes(1, 2, 1), stages=6, slabs=2, **_AS_A),
        many(contract=Sizes(256, 64, depth), waves=Sizes(1, 2, 1), slabs=4, **_AS_A),
    ]
