"""Hopper's `wgmma`, which four warps run together, and its spelling in PTX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, islice, product

from tilewright.formats.dtypes import BF16, E4M3, E5M2, F16, F32, I8, I32, U8, DType
from tilewright.isa.instruction import Evidence, Instruction, Location, Operand, Place, Summation
from tilewright.isa.nvidia.mma_sync import FACTOR_NAMES, LANES, TOTAL_NAMES, in_tiles

WARPGROUP = 4 * LANES
_WARP_ROWS = 16
_DEPTH_BYTES = 32  # of each row of A, in one instruction
A_REGISTERS = 4

# The factors that go together, their totals' type, and PTX's last operands: the signs of A and B,
# and whether each is transposed.
_FAMILIES: list[tuple[list[DType], DType, str]] = [
    ([F16], F32, ", 1, 1, 0, 0"),
    ([BF16], F32, ", 1, 1, 0, 0"),
    ([E4M3, E5M2], F32, ", 1, 1"),
    ([I8, U8], I32, ""),
]
_PAIRS = {
    pair: (total, options)
    for factors, total, options in _FAMILIES
    for pair in product(factors, factors)
}


@cache
def _by_warp(run: int) -> Place:
    """Each warp holds 16 rows, as it would for `mma.sync`."""

    def place(lane: int, i: int) -> tuple[int, int]:
        row, column = in_tiles(_WARP_ROWS, run)(lane % LANES, i)
        return lane // LANES * _WARP_ROWS + row, column

    return place


@cache
def wgmma(n: int, a: DType, b: DType, *, a_in_registers: bool) -> Instruction:
    """B is always in shared memory. Both factors lie there in rows along K."""
    total, k = _PAIRS[a, b][0], _DEPTH_BYTES // a.itemsize
    types = TOTAL_NAMES[total], FACTOR_NAMES[a], FACTOR_NAMES[b]
    return Instruction(
        f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{'.'.join(types)}",
        shape=(4 * _WARP_ROWS, n, k),
        lanes=WARPGROUP,
        a=Operand(a, _by_warp(4 // a.itemsize) if a_in_registers else Location.SHARED_MEMORY),
        b=Operand(b, Location.SHARED_MEMORY),
        c=Operand(total, _by_warp(2)),
        summation=Summation.TRUNCATING if total == F32 else Summation.EXACT,
        evidence=Evidence.DOCUMENTATION,
        source="the source of NVIDIA's CUTLASS",
        chips=("sm_90a",),
    )


@cache
def instructions() -> tuple[Instruction, ...]:
    """Those whose N is a power of two, from the largest down."""
    return tuple(
        wgmma(n, a, b, a_in_registers=in_registers)
        for n, (a, b), in_registers in product((256, 128, 64, 32, 16, 8), _PAIRS, (False, True))
    )


@dataclass(frozen=True)
class Batch:
    """`steps` of one instruction into the same sums, from the fence before them to the wait after.

    LLVM has no intrinsic for `wgmma`. As one piece of inline PTX, nothing can be moved in between,
    where the registers are not to be touched.

    The operands are the sums, unless they start at zero, and then A and B of each step: an i64
    descriptor for a factor in shared memory, or four i32. The results are the sums.
    """

    instruction: Instruction
    steps: int
    from_zero: bool

    @property
    def sums(self) -> int:
        return self.instruction.layouts["c"].count

    @property
    def constraints(self) -> str:
        results = ["=f" if self.instruction.c.element == F32 else "=r"] * self.sums
        tied = [] if self.from_zero else map(str, range(self.sums))
        a = "l" if self.instruction.a.is_in_shared_memory else "r" * A_REGISTERS
        return ",".join([*results, *tied, *(a + "l") * self.steps, "~{memory}"])

    @property
    def ptx(self) -> str:
        each, numbers = self.instruction, count(self.sums * (1 if self.from_zero else 2))
        options = _PAIRS[each.a.element, each.b.element][1]
        if not each.a.is_in_shared_memory:  # then only B can be transposed
            options = options.removesuffix(", 0")
        lines = ["wgmma.fence.sync.aligned;"]
        for step in range(self.steps):
            if each.a.is_in_shared_memory:
                a = f"${next(numbers)}"
            else:
                a = _registers([*islice(numbers, A_REGISTERS)])
            keeps_sums = int(step > 0 or not self.from_zero)
            operands = f"{_registers(range(self.sums))}, {a}, ${next(numbers)}, {keeps_sums}"
            lines.append(f"{each.name} {operands}{options};")
        lines += ["wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"]
        return "\n".join(lines)


def batch_of(ptx: str, constraints: str) -> Batch | None:
    """The batch whose inline assembly is exactly this, if there is one."""
    names = re.findall(r"^wgmma\.mma_async\S+", ptx, re.MULTILINE)
    candidates = (
        Batch(each, len(names), from_zero)
        for each in instructions()
        if each.name in names[:1]
        for from_zero in (False, True)
    )
    return next((b for b in candidates if (b.ptx, b.constraints) == (ptx, constraints)), None)


def _registers(numbers: Sequence[int]) -> str:
    return "{" + ", ".join(f"${number}" for number in numbers) + "}"
