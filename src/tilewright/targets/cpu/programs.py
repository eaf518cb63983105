"""What a CPU target needs for a user's IR, beyond what its kernels do."""

from dataclasses import replace

from tilewright.codegen import c_library
from tilewright.targets.cpu.host import expand_float_extensions, vector_passes
from tilewright.targets.cpu.vector_units import VectorUnit
from tilewright.targets.target import Target
from tilewright.transforms.arith.compound import ExpandArithmetic, IndexToArith
from tilewright.transforms.arith.float_truncation import ExpandFloatTruncation
from tilewright.transforms.arith.narrow_floats import ComputeWider
from tilewright.transforms.generic.affine_lowering import LowerAffine
from tilewright.transforms.generic.memory_loops import CopyToLoops, ExpandRealloc
from tilewright.transforms.generic.parallel_loops import ForallToFor, ParallelToFor
from tilewright.transforms.generic.supported_types import check_types
from tilewright.transforms.linalg.passes import cpu_linalg_passes
from tilewright.transforms.rewrite import Pass, ignore_remark, rewriting
from tilewright.transforms.vector.loops import VectorsToLoops

LOOP_PASSES = (
    rewriting("lower-affine", LowerAffine()),
    rewriting("lower-parallel-loops", ParallelToFor(), ForallToFor()),
)


def general_passes(unit: VectorUnit, loops: VectorsToLoops | None = None) -> list[Pass]:
    """The kernels' rewrites come first, and general ones take what they decline."""
    passes = [
        *vector_passes(unit),
        rewriting("expand-to-loops", loops or VectorsToLoops(), CopyToLoops(), ExpandRealloc()),
        rewriting("expand-arithmetic", IndexToArith(), ExpandArithmetic()),
        rewriting("widen-narrow-floats", ComputeWider(), ExpandFloatTruncation(unit.converts_f16)),
        expand_float_extensions(unit),
    ]
    return [
        each if each.name == "lower-contractions" else _without_remarks(each) for each in passes
    ]


def _without_remarks(step: Pass) -> Pass:
    """It looks for a kernel's patterns, and would say of nearly every op that it is none."""
    return Pass(step.name, lambda root, remark: step.run(root, ignore_remark))


def for_programs(target: Target, *, unit: VectorUnit) -> Target:
    passes = [
        *cpu_linalg_passes(unit.schedule.lanes),
        Pass("check-types", check_types),
        *LOOP_PASSES,
        *general_passes(unit),
    ]
    handlers = {**target.backend.handlers, **c_library.HANDLERS}
    backend = replace(target.backend, handlers=handlers, is_kernel=False)
    return replace(target, passes=passes, backend=backend)
