import re
from dataclasses import replace

import pytest

from tilewright.codegen.machine import Machine
from tilewright.formats.catalog import FORMATS
from tilewright.runtime.signature import Linear
from tilewright.targets.cpu.host import cpu_target
from tilewright.targets.cpu.vector_units import best_unit

X86, AVX2 = "x86_64-unknown-linux-gnu", "+avx2,+fma,+f16c"
MACHINES = {
    "AVX-512": Machine(X86, "skylake-avx512", f"{AVX2},+avx512f,+avx512bw,+avx512vl"),
    "AVX2": Machine(X86, "haswell", f"{AVX2},-avx512f"),
    "NEON": Machine("aarch64-unknown-linux-gnu", "generic", "+neon"),
    "portable": Machine(X86, "x86-64", "+sse2,-avx2"),
}


@pytest.mark.first_tier("AVX2-*", "NEON-*")
@pytest.mark.parametrize(
    "name, tile, instructions",
    [
        ("AVX-512", (14, 32), [r"vfmadd\w+\s.*%zmm", r"vpshufb\s.*%zmm"]),
        ("AVX2", (6, 16), [r"vfmadd\w+\s.*%ymm", r"vpshufb\s.*%ymm"]),
        ("NEON", (6, 16), [r"fmla\s+v\d+\.4s", r"tbl\s"]),
        ("portable", (2, 16), [r"mulps\s"]),
    ],
)
def test_features_choose_the_tile_and_the_instructions(name, tile, instructions):
    machine = MACHINES[name]
    unit = best_unit(machine)
    assert (unit.name, (unit.schedule.tile_rows, unit.schedule.tile_columns)) == (name, tile)
    target = cpu_target(machine, unit)
    module = target.build(Linear(FORMATS["nvfp4"], FORMATS["f16"], bias=True))
    assembly = machine.assembly(target.llvm_ir(module))
    module.verify()
    assert all(re.search(pattern, assembly) for pattern in instructions)
    callees = re.findall(r"^\s+(?:callq?|bl)\s+(\S+)", assembly, re.MULTILINE)
    assert all(f"\n{callee}:" in assembly for callee in callees), "objects need no library"


@pytest.mark.first_tier("mxfp4")
@pytest.mark.parametrize("format", ["f32", "mxfp4", "fp8_e4m3", "mxfp6_e2m3"])
def test_the_register_tile_does_not_spill(format):
    machine = Machine(X86, "znver3", AVX2)
    target = cpu_target(machine, best_unit(machine))
    assembly = machine.assembly(
        target.llvm_ir(target.build(Linear(FORMATS[format], FORMATS["f32"])))
    )
    (tile,) = (
        block for block in re.split(r"\tj\w+\s|\.LBB\w+:", assembly) if block.count("vfmadd") == 96
    )
    assert "%rsp" not in tile


@pytest.mark.first_tier("*-znver5")
@pytest.mark.parametrize("cpu", ["znver5", "sapphirerapids"])
@pytest.mark.parametrize("formats", [("mxfp4", "mxint8"), ("i8", "u8")])
def test_the_integer_microkernel_does_not_spill(cpu, formats):
    machine = Machine(X86, cpu, MACHINES["AVX-512"].features + ",+avx512vnni")
    target = cpu_target(machine, best_unit(machine))
    spec = Linear(*(FORMATS[name] for name in formats), rows=range(9, 99))
    blocks = re.split(r"\tj\w+\s|\.LBB\w+:", machine.assembly(target.llvm_ir(target.build(spec))))
    (tile,) = (block for block in blocks if block.count("vpdpbusd") == 96)
    assert not re.search(r"%zmm\d+, -?\d*\(", tile)  # it stores nothing


@pytest.mark.first_tier("*-i8-u8-*", "NEON-*-u8-u8-*")
@pytest.mark.parametrize(
    "name, feature, weights, activations, instruction",
    [
        ("AVX2", "", "mxfp4", "mxint8", r"vpmaddubsw\s.*%ymm"),
        ("AVX2", "", "i8", "u8", r"vpmaddwd\s.*%ymm"),
        ("AVX2", ",+avxvnni", "mxfp4", "mxfp4", r"vpdpbusd\s.*%ymm"),
        ("AVX2", ",+avxvnni", "i8", "i8", r"vpdpwssd\s.*%ymm"),
        ("AVX-512", "", "mxfp4", "mxint8", r"vpmaddubsw\s.*%zmm"),
        ("AVX-512", ",+avx512vnni", "i8", "u8", r"vpdpbusd\s.*%zmm"),
        ("AVX-512", ",+avx512vnni", "u8", "u8", r"vpdpwssd\s.*%zmm"),
        ("NEON", ",+dotprod", "mxfp4", "mxint8", r"sdot\s"),
        ("NEON", ",+dotprod", "u8", "u8", r"udot\s"),
    ],
)
def test_features_choose_the_dot_product(name, feature, weights, activations, instruction):
    machine = replace(MACHINES[name], features=MACHINES[name].features + feature)
    target = cpu_target(machine, best_unit(machine))
    module = target.build(Linear(FORMATS[weights], FORMATS[activations]))
    assert re.search(instruction, machine.assembly(target.llvm_ir(module)))


def test_apples_spelling_of_the_architecture():
    assert best_unit(Machine("arm64-apple-darwin24", "apple-m1", "")).name == "NEON"
