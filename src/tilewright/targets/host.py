"""The CPU that this process runs on."""

from dataclasses import dataclass
from functools import cache, partial

from llvmlite import binding as llvm
from xdsl.dialects.builtin import f16, f32, f64
from xdsl.ir import Attribute

from tilewright.codegen.llvm_ir import HANDLERS
from tilewright.codegen.machine import Machine
from tilewright.codegen.writer import Backend
from tilewright.formats.catalog import FORMATS, PLAIN_FORMATS
from tilewright.kernels.cpu.linear import build_linear
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.targets.target import Target
from tilewright.transforms.cpu.contractions import ContractToMultiplyAdds
from tilewright.transforms.cpu.float_extension import ExpandFloatExtension
from tilewright.transforms.cpu.fp4_lookup import ByteShuffle, LookUpFp4
from tilewright.transforms.cpu.packed_fields import ShiftFields
from tilewright.transforms.cpu.rows import ComputeRow, LoadScalar, StoreRows
from tilewright.transforms.cpu.transfers import SplitTransfers
from tilewright.transforms.cpu.transposes import TransposeByQuads
from tilewright.transforms.rewrite import rewriting


@dataclass(frozen=True)
class VectorUnit:
    name: str
    schedule: Schedule
    architecture: str = ""  # how its triple starts
    features: tuple[str, ...] = ()  # as LLVM spells them
    has_fma: bool = False
    converts_f16: bool = False
    byte_shuffle: ByteShuffle | None = None


AVX512 = VectorUnit(
    "AVX-512",
    Schedule(lanes=16, registers=32),
    "x86_64",
    ("avx512f", "avx512bw", "avx512vl", "fma", "f16c"),
    has_fma=True,
    converts_f16=True,
    byte_shuffle=ByteShuffle("llvm.x86.avx512.pshuf.b.512", 64),
)
AVX2 = VectorUnit(
    "AVX2",
    Schedule(lanes=8, registers=16),
    "x86_64",
    ("avx2", "fma", "f16c"),
    has_fma=True,
    converts_f16=True,
    byte_shuffle=ByteShuffle("llvm.x86.avx2.pshuf.b", 32),
)
NEON = VectorUnit(
    "NEON",
    Schedule(lanes=4, registers=32),
    "aarch64",  # which always has it
    has_fma=True,
    converts_f16=True,
    byte_shuffle=ByteShuffle("llvm.aarch64.neon.tbl1", 16),
)
PORTABLE = VectorUnit("portable", Schedule(lanes=4, registers=16))
VECTOR_UNITS = (AVX512, AVX2, NEON, PORTABLE)  # best first


def best_unit(machine: Machine) -> VectorUnit:
    triple, features = machine.triple.replace("arm64", "aarch64"), machine.features.split(",")
    return next(
        unit
        for unit in VECTOR_UNITS
        if triple.startswith(unit.architecture) and all(f"+{f}" in features for f in unit.features)
    )


def cpu_target(machine: Machine, unit: VectorUnit) -> Target:
    lookups = [] if unit.byte_shuffle is None else [LookUpFp4(unit.byte_shuffle)]
    floats: dict[Attribute, str] = {f32: "float", f64: "double"}
    if unit.converts_f16:
        floats[f16] = "half"
    tile = f"{unit.schedule.tile_rows}x{unit.schedule.tile_columns}"
    return Target(
        name="host",
        description=f"{machine.cpu}, {unit.name}, {tile} register tile",
        operands={
            name: [a.name for a in PLAIN_FORMATS.values() if a.is_integer == weights.is_integer]
            for name, weights in FORMATS.items()
        },
        build=partial(build_linear, schedule=unit.schedule),
        passes=[
            rewriting("split-transfers", SplitTransfers()),
            rewriting("lower-contractions", ContractToMultiplyAdds(unit.has_fma)),
            rewriting("compute-by-rows", StoreRows(), ComputeRow(), LoadScalar()),
            rewriting("look-up-fp4", *lookups),
            rewriting("unpack-fields", ShiftFields()),
            rewriting("lower-transposes", TransposeByQuads()),
            rewriting("expand-float-extensions", ExpandFloatExtension(unit.converts_f16)),
        ],
        backend=Backend(HANDLERS, floats, is_kernel=True),
        machine=machine,
        for_programs=partial(_for_programs, converts_f16=unit.converts_f16),
    )


def _for_programs(target: Target, *, converts_f16: bool) -> Target:
    from tilewright.targets.host_programs import for_programs

    return for_programs(target, converts_f16=converts_f16)


@cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    machine = Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    return cpu_target(machine, best_unit(machine))
