"""The CPU instructions that look up a table held in registers, which decode narrow floats."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Lookup:
    """Its operands are a table, the indices, and the table's second register if it has one.

    Each run of `reach` indices reads its own run of the table, by their low bits.
    """

    intrinsic: str
    bits: int  # of an index, and of an entry
    lanes: int
    reach: int
    zero_from: int | None = None  # from this index on, the result is 0

    @property
    def table_registers(self) -> int:
        return max(1, self.reach // self.lanes)
