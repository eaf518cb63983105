"""The tiles of `sm_120a`'s kernels. docs/blackwell.md gives their reasons."""

from functools import partial

from tilewright.formats.record import Format
from tilewright.formats.tiles import Packing, Tiling
from tilewright.isa.nvidia.blackwell import SCALE_BYTES
from tilewright.isa.nvidia.mma_sync import LANES
from tilewright.kernels.gpu.schedule import Copies, Plan, Schedule, Sizes
from tilewright.runtime.signature import Linear
from tilewright.targets.nvidia import schedules as nvidia_schedules

_DEPTH = 128  # of a contract, in which each row's scales fill whole registers

# A tile has 8 rows, so that it serves as B or as half of A. Lane 4·group + member holds a register
# of consecutive k for either `half` of an instruction's K.
_ROWS = {"group": 8}
_SCALES = Tiling(_ROWS, {"block": SCALE_BYTES}, "group block")

# By the bits of an element in memory, and in a register. Where they differ, the elements of one
# register start at the same bit of their bytes, so that one shift moves all four.
_ELEMENTS = {
    (4, 4): Tiling(_ROWS, {"half": 2, "member": 4, "k": 8}, "half group member k"),
    (8, 8): Tiling(_ROWS, {"half": 2, "member": 4, "k": 4}, "half group member k"),
    (4, 8): Tiling(_ROWS, {"half": 2, "member": 4, "k": 4}, "group member k half"),
    (6, 8): Tiling(
        _ROWS, {"instruction": 2, "half": 2, "member": 4, "k": 4}, "group member k instruction half"
    ),
}


def plan(spec: Linear) -> Plan:
    """Three schedules, for few, some and many rows of x. A block has 99 KiB of shared memory."""
    x, w = spec.activations, spec.weights
    if not x.block_planes:
        return nvidia_schedules.plan("sm_80", spec)
    # With w as A, x can have just 8 rows.
    schedule = partial(
        Schedule, lanes=LANES, copies=Copies.CP_ASYNC, steps=1, weights_first=True, sum_padding=4
    )
    deepest = 4 if x.bits + w.bits <= 10 else 3
    schedules = [
        # With four warps along k, the scales of rows r and r + 8 would lie in the same banks.
        schedule(max_m=16, contract=Sizes(8, 16, _DEPTH), waves=Sizes(1, 2, 3), stages=4),
        schedule(max_m=256, contract=Sizes(32, 32, _DEPTH), waves=Sizes(2, 2, 1), stages=4),
        schedule(contract=Sizes(64, 32, _DEPTH), waves=Sizes(2, 4, 1), stages=deepest),
    ]
    return Plan(schedules, _packing(w, x), _packing(x, w))


def _packing(format: Format, other: Format) -> Packing:
    """Only fp4 by fp4 keeps two elements to a byte in registers."""
    in_register = 4 if format.bits == other.bits == 4 else 8
    return Packing(_ELEMENTS[format.bits, in_register], _SCALES)
