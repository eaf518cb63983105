"""Where the running threads are in their grid."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tilewright.interpreter.memory import View

Triple = tuple[int, ...]  # x, y, z


@dataclass(eq=False)
class Workgroup:
    grid: Triple = (1, 1, 1)
    block: Triple = (1, 1, 1)
    block_id: Triple = (0, 0, 0)
    wave_size: int = 32
    dynamic_memory: View | None = None
    # Asynchronous copies that have not arrived, in groups. The last group is still open.
    copies: list[list[Callable[[], None]]] = field(default_factory=lambda: [[]])

    def finish_copies(self, keep: int = 0) -> None:
        """Let all arrive but the newest `keep` groups."""
        while len(self.copies) > keep:
            for arrive in self.copies.pop(0):
                arrive()
