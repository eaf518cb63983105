"""The tiles of AMD's kernels. docs/amd.md gives their reasons."""

from functools import partial

from tilewright.formats.record import Format
from tilewright.formats.tiles import Packing, Tiling
from tilewright.isa.amd.matrix_cores import CHIPS
from tilewright.kernels.gpu.schedule import Copies, Plan, Schedule, Sizes
from tilewright.runtime.signature import Linear

_FEW_ROWS = 32
_ROWS = {"row": 16}


def plan(chip: str, spec: Linear) -> Plan:
    """Two schedules: one that splits K, for few rows of x, and one of 128×128 tiles."""
    x, w = spec.activations, spec.weights
    # With w as A, a lane's sums are neighbours in a row of y.
    schedule = partial(
        Schedule,
        lanes=CHIPS[chip].lanes,
        stages=2,
        copies=Copies.REGISTERS,
        weights_first=True,
        sum_padding=4,
    )
    few = partial(schedule, max_m=_FEW_ROWS)
    many = partial(schedule, waves=Sizes(2, 2, 1))
    if x.block_planes:  # each contract is deep enough for four scales to a lane
        schedules = [
            few(contract=Sizes(16, 16, 512), waves=Sizes(1, 2, 2), steps=1),
            many(contract=Sizes(64, 64, 256), steps=1),
        ]
        return Plan(schedules, _for_scaled_mfma(w), _for_scaled_mfma(x))
    depth = 512 // x.bits  # 64 bytes of each row of x
    if w.block_planes:
        schedules = [
            few(contract=Sizes(16, 16, 2 * depth), waves=Sizes(1, 2, 4), steps=2),
            many(contract=Sizes(64, 64, 2 * depth), steps=1),
        ]
        return Plan(schedules, _for_widening(w))
    # On gfx942 the sums of a tile fill all of LDS.
    roomy = {"steps": 1, "sum_padding": 0} if chip == "gfx942" else {"steps": 2}
    return Plan(
        [
            few(contract=Sizes(16, 16, depth), waves=Sizes(1, 2, 2), steps=4),
            many(contract=Sizes(64, 64, depth), **roomy),
        ]
    )


def _for_scaled_mfma(format: Format) -> Packing:
    """One layout for both shapes, in which 16 lanes read their runs of k side by side.

    Of eight blocks, a lane of 32x32x64 takes every second one, and finds its four scales in one
    word. A lane of 16x16x128 takes every fourth, and finds its two in half of that word.
    """
    run = 16 if format.bits == 8 else 32
    return Packing(
        Tiling(_ROWS, {"run": 128 // run, "element": run}, "run row element"),
        Tiling(_ROWS, {"fours": 2, "twos": 2, "ones": 2}, "ones row twos fours"),
    )


def _for_widening(format: Format) -> Packing:
    """A block is one WMMA, of which each `half` of the wave holds two runs of 8."""
    columns = {"block": 1 if format.bits == 8 else 2, "run": 2, "half": 2, "element": 8}
    return Packing(
        Tiling(_ROWS, columns, "half row block run element"),
        Tiling(_ROWS, {"block": 2}, "row block"),
    )
