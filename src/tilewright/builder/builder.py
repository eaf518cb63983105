"""The whole builder."""

from tilewright.builder.control import ControlBuilder
from tilewright.builder.memory import MemoryBuilder
from tilewright.builder.vectors import VectorBuilder


class Builder(ControlBuilder, MemoryBuilder, VectorBuilder):
    """Writes `func`, `scf`, `arith`, `memref` and `vector` ops, and infers their types."""
