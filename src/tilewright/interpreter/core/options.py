"""What can be chosen about a run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    vscale: int = 1
    numerics: str | None = None  # the chip whose accumulation tensor-core ops follow
    max_steps: int = 1_000_000
    max_memory: int = 1 << 30  # bytes
    bound_rounding: bool = False  # keep a bound on each element's rounding error
    backwards: bool = False  # the order of parallel loops
    # Where MLIR's passes disagree on what is undefined, a check holds AFTER to the kindest reading.
    is_strict: bool = False  # no vector may run past the end of a row
    is_lenient: bool = False  # a masked-off row may have any index, and an empty memref any offset
    check_accesses: bool = False  # as NVIDIA's chips do: for alignment, and for bank conflicts
