"""What GPU targets share for a user's IR."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tilewright.codegen.writer import Backend
from tilewright.targets.cpu.programs import LOOP_PASSES, general_passes
from tilewright.targets.cpu.vector_units import PORTABLE
from tilewright.targets.target import Target
from tilewright.transforms.arith.transcendental import expand_math
from tilewright.transforms.generic.affine_lowering import LowerAffine
from tilewright.transforms.generic.alias_folding import fold_memref_alias_ops
from tilewright.transforms.generic.supported_types import check_types
from tilewright.transforms.gpu.outlining import outline_kernels
from tilewright.transforms.gpu.reductions import ReduceByShuffles
from tilewright.transforms.linalg.passes import gpu_linalg_passes
from tilewright.transforms.rewrite import Pass, rewriting

# A thread computes on vectors as a CPU does that has no vector instructions of its own.
_THREAD = replace(PORTABLE, converts_f16=True)


def for_programs(
    target: Target, matrix_passes: Sequence[Pass], *, lanes: int, backend: Backend | None = None
) -> Target:
    """`matrix_passes` bring in the vendor's instructions. Each thread does what they leave."""
    backend = replace(backend or target.backend, is_kernel=False)
    check = partial(check_types, machine="a GPU", own=("llvm.struct", *backend.types))
    passes = [
        *gpu_linalg_passes(lanes),
        outline_kernels(lanes),
        Pass("check-types", check),
        *LOOP_PASSES,
        *matrix_passes,
        fold_memref_alias_ops(),
        rewriting("lower-indices", LowerAffine()),
        rewriting("expand-reductions", ReduceByShuffles(lanes)),
        # Unrolled, one tile's contract is 100,000 instructions, which take minutes to assemble.
        *(each for each in general_passes(_THREAD) if each.name != "lower-contractions"),
        expand_math(),
    ]
    return replace(target, passes=passes, backend=backend)
