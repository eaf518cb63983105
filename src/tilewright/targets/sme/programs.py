"""What the SME targets need for a user's IR: the passes for scalable vectors, then the CPU's."""

from dataclasses import replace
from functools import partial

from tilewright.codegen import c_library
from tilewright.codegen.sme import intrinsics as sme
from tilewright.targets.cpu.programs import LOOP_PASSES, general_passes
from tilewright.targets.cpu.vector_units import NEON
from tilewright.targets.target import Target
from tilewright.transforms.generic.supported_types import check_types
from tilewright.transforms.linalg.passes import cpu_linalg_passes
from tilewright.transforms.rewrite import Pass
from tilewright.transforms.sme.contracts import contracts_to_outer_products
from tilewright.transforms.sme.fallbacks import CallForEachLane, LoopsOverLanes, type_objection
from tilewright.transforms.sme.pipeline import sme_passes


def for_programs(target: Target, *, sme2: bool) -> Target:
    # Streaming mode has no NEON, so none of its own instructions may be chosen.
    unit = replace(NEON, byte_shuffle=None)
    fallbacks = LoopsOverLanes(scalable=True), CallForEachLane(c_library.FUNCTIONS)
    passes = [
        *cpu_linalg_passes(unit.schedule.lanes),
        contracts_to_outer_products(),
        Pass("check-types", partial(check_types, of_scalable=type_objection, machine="SME")),
        *LOOP_PASSES,
        *sme_passes(sme2=sme2, fallbacks=fallbacks),
        *general_passes(unit, LoopsOverLanes(scalable=False)),
    ]
    backend = replace(sme.backend(sme2=sme2, more=c_library.HANDLERS), is_kernel=False)
    return replace(target, passes=passes, backend=backend)
