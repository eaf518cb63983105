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
    # MLIR's passes disagree on whether a vector may run past the end of a row, and on whether the
    # index of a row matters if all of it is masked off. By default the first may, and it does.
    is_strict: bool = False  # then no vector may
    is_lenient: bool = False  # then the index does not matter
    check_accesses: bool = False  # as NVIDIA's chips do: for alignment, and for bank conflicts
