"""The CPU that this process runs on."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

from llvmlite import binding as llvm
from xdsl.dialects.builtin import f16, f32, f64
from xdsl.ir import Attribute

from tilewright.codegen.float_mode import SWITCHES
from tilewright.codegen.llvm_ir import HANDLERS
from tilewright.codegen.machine import Machine
from tilewright.codegen.writer import Backend
from tilewright.formats.catalog import FORMATS, PLAIN_FORMATS
from tilewright.kernels.cpu.linear import build_linear
from tilewright.runtime.cpu_caches import host_caches
from tilewright.runtime.cpu_features import host_features
from tilewright.runtime.signature import quantized_in_kernel
from tilewright.targets.cpu.vector_units import VectorUnit, best_unit
from tilewright.targets.target import Target, lazy
from tilewright.transforms.arith.float_extension import ExpandFloatExtension, MoveFieldsToF16
from tilewright.transforms.arith.float_truncation import ExpandFloatTruncation
from tilewright.transforms.arith.transcendental import expand_math
from tilewright.transforms.cpu.dot_products import ContractToDotProducts
from tilewright.transforms.cpu.float_tables import LookUpFloats
from tilewright.transforms.cpu.fp4_lookup import LookUpFp4, TabulateFp4
from tilewright.transforms.cpu.tile_products import (
    ContractToBf16DotProducts,
    ContractToMatrixProducts,
)
from tilewright.transforms.rewrite import Pass, Rewrite, rewriting
from tilewright.transforms.vector.contractions import ContractToMultiplyAdds
from tilewright.transforms.vector.packed_fields import ShiftFields
from tilewright.transforms.vector.rows import ComputeRow, LoadScalar, StoreRows
from tilewright.transforms.vector.transfers import SplitTransfers
from tilewright.transforms.vector.transposes import TransposeByQuads


def vector_passes(unit: VectorUnit, *kernels_only: Rewrite[Any, Any]) -> list[Pass]:
    """`kernels_only` are lowerings of contractions that would change what a user's IR means."""
    shuffle, schedule = unit.byte_shuffle, unit.schedule
    lookups = () if shuffle is None else (LookUpFp4(shuffle), TabulateFp4(shuffle))
    contractions = (
        ContractToDotProducts(schedule.dot_products),
        ContractToMatrixProducts(schedule.matrix_products),
        ContractToMultiplyAdds(schedule.has_fma),
    )
    return [
        rewriting("split-transfers", SplitTransfers()),
        rewriting("lower-contractions", *kernels_only, *contractions),
        rewriting("compute-by-rows", StoreRows(), ComputeRow(), LoadScalar()),
        rewriting("look-up-fp4", *[LookUpFloats()] * unit.has_permutes, *lookups),
        rewriting("unpack-fields", ShiftFields()),
        rewriting("move-fields-to-f16", MoveFieldsToF16()),
        rewriting("lower-transposes", TransposeByQuads()),
    ]


def epilogue_passes(unit: VectorUnit) -> list[Pass]:
    truncation = ExpandFloatTruncation(unit.converts_f16)
    return [expand_math(), rewriting("expand-float-truncations", truncation)]


def expand_float_extensions(unit: VectorUnit) -> Pass:
    """Comes last, since other passes match `arith.extf` or write it."""
    rewrite = ExpandFloatExtension(unit.converts_f16, unit.schedule.has_fma)
    return rewriting("expand-float-extensions", rewrite)


def cpu_target(machine: Machine, unit: VectorUnit) -> Target:
    schedule = unit.schedule
    floats: dict[Attribute, str] = {f32: "float", f64: "double"}
    if unit.converts_f16:
        floats[f16] = "half"
    tile = f"{schedule.tile_rows}x{schedule.tile_columns}"
    switch = SWITCHES.get(machine.architecture)
    dot = schedule.bf16_dot_product
    lowering = vector_passes(unit, *[ContractToBf16DotProducts(dot)] if dot else [])
    return Target(
        name="host",
        description=f"{machine.cpu}, {unit.name}, {tile} register tile",
        operands={
            name: [a.name for a in PLAIN_FORMATS.values() if a.is_integer == weights.is_integer]
            + list(quantized_in_kernel(weights))
            for name, weights in FORMATS.items()
        },
        build=partial(build_linear, schedule=schedule),
        passes=[
            *lowering,
            *epilogue_passes(unit),
            expand_float_extensions(unit),
        ],
        backend=Backend(HANDLERS, floats, is_kernel=True, switch_float_mode=switch),
        machine=machine,
        for_programs=lazy("cpu.programs:for_programs", unit=unit),
    )


@cache
def host() -> Target:
    return cpu_target(*host_cpu())


def host_cpu() -> tuple[Machine, VectorUnit]:
    machine = Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), host_features())
    unit = best_unit(machine)
    return machine, replace(unit, schedule=replace(unit.schedule, caches=host_caches()))
