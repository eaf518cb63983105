"""The sizes that fit the CPU loop nest to a register file and its caches."""

from dataclasses import dataclass

from tilewright.formats.panels import PANEL
from tilewright.isa.instruction import Instruction
from tilewright.runtime.cpu_caches import Caches


@dataclass(frozen=True)
class Schedule:
    lanes: int  # 32-bit elements in a vector register
    registers: int
    has_fma: bool = False
    dot_products: tuple[Instruction, ...] = ()  # of integers, best first
    matrix_products: tuple[Instruction, ...] = ()  # of integers, for two rows at once
    bf16_dot_product: Instruction | None = None
    widens_f16_from_memory: bool = False  # faster than from a register
    caches: Caches = Caches()  # noqa: RUF009 (it is a tuple)

    @property
    def has_narrow_panels(self) -> bool:
        """Whether a panel's sums are one register, so that one alone would wait on its latency."""
        return self.lanes == PANEL

    @property
    def has_integer_tiles(self) -> bool:
        """Whether a dot product also accumulates into that register."""
        return self.has_narrow_panels and any(dot.accumulates for dot in self.dot_products)

    @property
    def column_groups(self) -> list[range]:
        """A panel in parts, of which eight words each fill half of the registers at most."""
        width = min(PANEL, self.lanes * self.registers // 16)
        return [range(start, start + width) for start in range(0, PANEL, width)]

    @property
    def tile_columns(self) -> int:
        """Two registers at least, so that each broadcast of x feeds two multiply-adds."""
        return max(PANEL, 2 * self.lanes)

    @property
    def tile_rows(self) -> int:
        """As many as fit beside one row of weights and two broadcasts."""
        per_row = self.tile_columns // self.lanes
        return (self.registers - per_row - 2) // per_row

    @property
    def tile_depth(self) -> int:
        """The k in one turn of a tile's loop, whose own instructions should not count."""
        return 8 if self.registers <= 16 else 4

    @property
    def block_depth(self) -> int:
        """A tile's rows of x stay in half of the L1 cache."""
        return min(self.caches.l1 // 2 // (4 * self.tile_rows) // 128 * 128, 512)

    @property
    def block_columns(self) -> int:
        """A block of widened weights takes half of the L2 cache, and leaves x room to be packed."""
        return min(self.caches.l2 // 2, 512 << 10) // (4 * self.block_depth) // 64 * 64
