"""AMD's GPUs: gfx942, gfx950 and gfx1250."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from tilewright.codegen.amd.errata import ENTRY_LISTING, NO_DUAL_ISSUE
from tilewright.codegen.amd.intrinsics import amd_backend
from tilewright.codegen.amd.linker import link
from tilewright.codegen.machine import Machine
from tilewright.formats.catalog import MX_FORMATS
from tilewright.isa.amd.matrix_cores import CHIPS
from tilewright.targets.amd.schedules import plan
from tilewright.targets.gpu.convention import GpuConvention
from tilewright.targets.target import Target, lazy
from tilewright.transforms.amd.lds_barriers import UseLdsBarrier
from tilewright.transforms.amd.matrix_cores import matrix_cores
from tilewright.transforms.amd.scale_packing import PackScales
from tilewright.transforms.amd.to_rocdl import convert_amdgpu_to_rocdl
from tilewright.transforms.arith.transcendental import expand_math
from tilewright.transforms.generic.affine_lowering import LowerAffine
from tilewright.transforms.generic.alias_folding import fold_memref_alias_ops
from tilewright.transforms.generic.cse import cse
from tilewright.transforms.gpu.distribution.contracts import distribute_contracts
from tilewright.transforms.rewrite import rewriting

_MX_FLOATS = [name for name, format in MX_FORMATS.items() if not format.has_integer_elements]
_PLAIN = {name: [name] for name in ("f16", "bf16", "i8")}
_OPERANDS: dict[str, Mapping[str, Sequence[str]]] = {
    "gfx942": _PLAIN,
    "gfx950": _PLAIN | {name: [*dict.fromkeys([name, *_MX_FLOATS])] for name in _MX_FLOATS},
    "gfx1250": {name: ["bf16"] for name in _MX_FLOATS},
}
_F32 = {"f32": ["f32"]}
_PROGRAM_OPERANDS = {"gfx942": _F32, "gfx950": _F32, "gfx1250": {"f16": ["f16"], "bf16": ["bf16"]}}


@cache
def amd(chip: str) -> Target:
    convention = GpuConvention(plan=partial(plan, chip))
    machine = Machine("amdgcn-amd-amdhsa", chip, "")
    if chip == "gfx1250":
        machine = replace(machine, options=(NO_DUAL_ISSUE,), listings=(ENTRY_LISTING,))
    return Target(
        name=chip,
        description=f"AMD {chip}",
        operands=_OPERANDS[chip],
        program_operands=_PROGRAM_OPERANDS[chip],
        build=convention.build,
        passes=[
            distribute_contracts(matrix_cores(chip)),
            fold_memref_alias_ops(),
            rewriting("lower-affine", LowerAffine()),
            rewriting("use-lds-barriers", UseLdsBarrier()),
            rewriting("pack-scales", PackScales()),
            convert_amdgpu_to_rocdl(chipset=chip),
            expand_math(),
            cse(),
        ],
        backend=amd_backend(CHIPS[chip]),
        machine=machine,
        for_programs=lazy("amd.programs:for_programs"),
        convention=convention,
        linked={"hsaco": link},
        has_16_bit_factors=chip == "gfx1250",
    )
