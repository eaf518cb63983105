"""The `vector` dialect."""

from tilewright.interpreter.ops.vector import (
    contraction,
    elements,
    masks,
    memory,
    output,
    reductions,
    reshaping,
    slices,
    transfers,
)

__all__ = [
    "contraction",
    "elements",
    "masks",
    "memory",
    "output",
    "reductions",
    "reshaping",
    "slices",
    "transfers",
]
