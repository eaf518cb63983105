"""The records of CPU instructions, held to their evidence: this CPU for x86, and QEMU for Arm."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.api.compile import Program
from tilewright.codegen.machine import Machine
from tilewright.interpreter.numerics.cpu_intrinsics import INTRINSICS, signature
from tilewright.ir import types
from tilewright.isa import x86
from tilewright.isa.arm import neon
from tilewright.isa.arm.sme import OUTER_PRODUCTS
from tilewright.isa.catalog import CPU, INSTRUCTIONS
from tilewright.isa.instruction import Evidence
from tilewright.targets.cpu.host import cpu_target, host
from tilewright.targets.cpu.vector_units import best_unit

from support.native import Compiled
from support.qemu import Executable
from support.sme_runs import assert_runs_as_interpreted

X86_FEATURES = {
    **{dot: dot.chips[0] for dot in x86.DOT_PRODUCTS},
    **dict(zip(x86.BYTE_SHUFFLES.values(), ("ssse3", "avx2", "avx512bw"), strict=True)),
    **dict(zip(x86.PERMUTES, ("avx512f", "avx512bw", "avx512vbmi"), strict=True)),
}


def function(record):
    *inputs, result = map(str, signature(record))
    names = [f"%a{i}" for i in range(len(inputs))]
    parameters = ", ".join(f"{name}: {type}" for name, type in zip(names, inputs, strict=True))
    call = f'llvm.call_intrinsic "{record.intrinsic}"({", ".join(names)})'
    return f"""func.func @f({parameters}) -> {result} {{
        %r = {call} : ({", ".join(inputs)}) -> {result}
        return %r : {result}
    }}"""


def dtype_of(type):
    if not types.is_integer(type):
        return types.FLOAT_DTYPES[types.element_of(type)]
    return np.dtype(f"i{types.bits_of(type) // 8}")


def trials(record):
    """Operands from the whole range, from its ends, and small enough to index a table."""
    random = np.random.default_rng(0)

    def operand(type, trial):
        dtype, shape = dtype_of(type), types.shape_of(type)
        if not types.is_integer(type):  # about 1, about the subnormals, and about the largest
            powers = random.integers(-4, 4, shape) + random.choice(
                [0, 0, -126, -63, 63][: 1 + trial % 5], shape
            )
            return np.ldexp(random.standard_normal(shape), powers).astype(dtype)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if trial % 3 == 0:
            return random.choice([low, low, -1, high], shape).astype(dtype)
        low, high = (low, high) if trial % 3 == 1 else (-4, 24)
        return random.integers(low, high, shape, dtype, endpoint=True)

    return ([operand(type, trial) for type in signature(record)[:-1]] for trial in range(18))


def test_every_record_names_its_evidence():
    assert all(record.source and record.chips for record in INSTRUCTIONS)
    tested_here = {
        Evidence.HARDWARE: {*x86.DOT_PRODUCTS},
        Evidence.EMULATOR: {*neon.DOT_PRODUCTS, *OUTER_PRODUCTS.values()},
    }
    assert set().union(*tested_here.values()) == set(CPU)
    for evidence, records in tested_here.items():
        assert {each for each in INSTRUCTIONS if each.evidence is evidence} == records


@pytest.mark.parametrize("record", X86_FEATURES, ids=lambda record: record.intrinsic)
def test_this_cpu_agrees(record):
    if f"+{X86_FEATURES[record]}" not in host().machine.features.split(","):
        pytest.skip(f"this CPU lacks {X86_FEATURES[record]}")
    compiled = Compiled(function(record))
    for operands in trials(record):
        compiled.assert_as_interpreted("f", *operands)


@pytest.mark.parametrize(
    "record", [*neon.DOT_PRODUCTS, neon.BYTE_SHUFFLE], ids=lambda record: record.intrinsic
)
def test_qemu_agrees_on_neon(record):
    text = function(record)
    program = program_for(text, "aarch64", "+neon,+dotprod,+i8mm,+bf16")
    executable = Executable(program.emit("obj"), entry="f")
    for operands in trials(record):
        expected = tw.run(text, *operands, entry="f")
        found = np.zeros_like(expected)
        executable(*operands, found)
        np.testing.assert_array_equal(found, expected)


def program_for(text, architecture, features):
    machine = Machine(f"{architecture}-unknown-linux-gnu", "generic", features)
    target = cpu_target(machine, best_unit(machine))
    return Program(text, "test.mlir", target.programs)


@pytest.mark.parametrize(
    "record", [*x86.DOT_PRODUCTS, *neon.DOT_PRODUCTS], ids=lambda record: record.intrinsic
)
def test_llvm_selects_the_instruction_given_only_its_feature(record):
    architecture = "aarch64" if record in neon.DOT_PRODUCTS else "x86_64"
    program = program_for(function(record), architecture, f"+{record.chips[0]}")
    assert record.name in program.emit("asm").split()


@pytest.mark.parametrize(
    "record", OUTER_PRODUCTS.values(), ids=lambda record: f"{record.name}-{record.a.element}"
)
def test_qemu_agrees_on_sme(record):
    """On types and layout through NumPy, and on rounding through the interpreter."""
    (m, n, k), element = record.shape, types.from_dtype(record.a.element)
    row = f"vector<[{m * k}]x{element}>"
    tile = f"vector<[{m}]x[{n}]x{types.from_dtype(record.c.element)}>"
    op = "outerproduct" if k == 1 else f"{record.name.removeprefix('b')}_{k}way"
    text = f"""func.func @f(%a: {row}, %b: {row}, %c: {tile}) -> {tile} {{
        %r = arm_sme.{op} %a, %b acc(%c) : {row}, {row} {f"into {tile}" * (k > 1)}
        return %r : {tile}
    }}"""
    assert record.name in tw.compile(text, target="sme").emit("asm").split()
    executable = assert_runs_as_interpreted(text, stages=[None], vscales=[4], specials=0.2)

    random = np.random.default_rng(0)
    a, b, c = (
        random.integers(-100, 100, shape).astype(operand.element)
        for operand, shape in ((record.a, (m, k)), (record.b, (n, k)), (record.c, (m, n)))
    )
    found = np.zeros_like(c)
    executable(a, b, c, found, vector_bits=128)
    np.testing.assert_array_equal(found, a.astype(float) @ b.astype(float).T + c)


@pytest.mark.parametrize(
    "name, operands, expected",
    [
        ("x86.avx512.pmaddubs.w.512", [-1, -128], -(2**15)),
        ("x86.avx512.pmaddw.d.512", [-(2**15), -(2**15)], -(2**31)),
        ("x86.avx512.vpdpbusd.256", [-(2**31), -1, -128], 2**31 - 4 * 255 * 128),
        ("x86.avx512.vpdpwssd.512", [2**31 - 1, -3, -5], -(2**31) + 29),
        ("aarch64.neon.sdot", [1, -1, -128], 1 + 4 * 128),
        ("aarch64.neon.udot", [1, -1, -128], 1 + 4 * 255 * 128),
    ],
)
def test_signs_saturation_and_wrapping_on_other_cpus(name, operands, expected):
    record = INTRINSICS[f"llvm.{name}"]
    vectors = [
        np.full(types.shape_of(type), number, dtype_of(type))
        for number, type in zip(operands, signature(record)[:-1], strict=True)
    ]
    assert set(tw.run(function(record), *vectors, entry="f").tolist()) == {expected}
