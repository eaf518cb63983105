"""Warpgroups of four warps, and the products that `wgmma` makes for one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import races
from tilewright.interpreter.core.clocks import Unit
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import kind_of_operand
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.shapes import transposed
from tilewright.interpreter.core.values import Value, rearranged
from tilewright.interpreter.gpu import shared_window
from tilewright.interpreter.gpu.matrix_product import multiply_accumulate
from tilewright.isa.instruction import Instruction, Operand, Summation
from tilewright.isa.nvidia.descriptors import BASE_OFFSET, Descriptor
from tilewright.isa.nvidia.hopper import WARPGROUP
from tilewright.isa.nvidia.mma_sync import LANES, accumulation_of


@dataclass(frozen=True, eq=False)
class Warpgroup:
    m: Machine
    lanes: slice  # of the running threads' values
    waves: Array
    unit: Unit  # its tensor cores, whose reads end together for all four warps

    def own(self, value: Value) -> Value:
        """[128, *shape]."""
        shape = (self.m.threads, *value.shape)
        return rearranged(lambda array: np.broadcast_to(array, shape)[self.lanes], value)

    def descriptor(self, value: Value) -> int:
        bits = self.own(Value(self.m.known(value, "a descriptor"), value.kind)).data
        if (bits != bits[0]).any():
            raise Undefined("the threads of a warpgroup give different descriptors")
        return int(bits[0]) % 2**64

    def factor(
        self, bits: int, operand: Operand, rows: int, k: int, *, is_mn_major: bool = False
    ) -> Value:
        """[1, rows, k], from workgroup memory. It is in use until the next group is waited for."""
        if bits & BASE_OFFSET:
            raise Unsupported("a descriptor with a base offset cannot be run")
        descriptor, size = Descriptor.from_bits(bits), operand.element.itemsize
        if is_mn_major:
            addresses = descriptor.mn_major_addresses(k, rows * size)[:, ::size].T
        else:
            addresses = descriptor.addresses(rows, k * size)[:, ::size]
        view, positions = shared_window.elements_at(self.m, addresses, kind_of_operand(operand))
        self.m.spend(HEAVY * positions.size, steps=4 * HEAVY)
        with races.watch(self.m, view.buffer).by_unit(self.unit, self.waves):
            return view.read(positions, None)

    def multiply(self, instruction: Instruction, a: Value, b: Value, c: Value) -> Value:
        """a [1, M, K] @ b [1, N, K]ᵀ + c [1, M, N]."""
        numerics = self.m.options.numerics
        if numerics not in (None, "h100") and instruction.summation is Summation.TRUNCATING:
            raise Unsupported(f"the {numerics} has no wgmma")
        accumulation = accumulation_of(instruction, numerics)
        return multiply_accumulate(self.m, a, transposed(b, (1, 0)), c, accumulation)

    def commit(self) -> None:
        self.unit.groups.append(self.m.workgroup.clocks.now)

    def wait(self, unfinished: int) -> None:
        self.m.workgroup.clocks.see_groups(self.waves, self.unit, unfinished)


def active(m: Machine) -> list[Warpgroup]:
    """Each takes part in a warpgroup's op whole or not at all."""
    if m.workgroup.wave_size != LANES:
        raise Unsupported(f"this op needs waves of {LANES} lanes, but others need 64")
    found = []
    for number, count in zip(
        *np.unique(m.active_threads() // WARPGROUP, return_counts=True), strict=True
    ):
        if count != WARPGROUP:
            raise Undefined(f"only {count} of the {WARPGROUP} threads of a warpgroup reach this op")
        found.append(_warpgroup(m, int(number)))
    return found


def _warpgroup(m: Machine, number: int) -> Warpgroup:
    first, clocks = number * WARPGROUP, m.workgroup.clocks
    waves = m.waves.start + np.arange(first // LANES, (first + WARPGROUP) // LANES)
    name = f"its group of wgmma by waves {waves[0]} to {waves[-1]}"
    unit = m.workgroup.shared(name, lambda: clocks.new_unit(name))
    return Warpgroup(m, slice(first, first + WARPGROUP), waves, unit)


def by_warpgroup(m: Machine, compute: Callable[[Warpgroup], Value]) -> Value:
    """[threads, *shape], from what each active warpgroup computes for its own 128."""
    groups = active(m)
    parts = [compute(each) for each in groups]

    def placed(*arrays: Array) -> Array:
        whole = np.zeros((m.threads, *arrays[0].shape[1:]), arrays[0].dtype)
        for group, array in zip(groups, arrays, strict=True):
            whole[group.lanes] = array
        return whole

    return rearranged(placed, *parts)


def to_matrix(instruction: Instruction, role: str, fragments: Value) -> Value:
    """[1, rows, columns], from [128, count]."""
    return rearranged(lambda array: instruction.layouts[role].to_matrix(array)[None], fragments)


def to_lanes(instruction: Instruction, sums: Sequence[Value]) -> Value:
    """[128, count], from the [1, 64, N] of each instruction down a taller matrix."""
    layout = instruction.layouts["c"]
    return rearranged(lambda *tiles: np.hstack([layout.to_lanes(each[0]) for each in tiles]), *sums)
