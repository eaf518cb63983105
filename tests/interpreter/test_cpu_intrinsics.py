"""The meanings of the CPU's intrinsics, beside the instructions themselves."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.interpreter.numerics.cpu_intrinsics import INTRINSICS
from tilewright.targets.cpu.host import host
from tilewright.targets.cpu.vector_units import VECTOR_UNITS, best_unit
from tilewright.transforms.cpu.float_tables import PERMUTES

from support.native import Compiled


def function(name):
    intrinsic = INTRINSICS[name]
    *inputs, result = (
        f"vector<{intrinsic.register_bits // bits}xi{bits}>" for bits in intrinsic.element_bits
    )
    names = [f"%a{i}" for i in range(len(inputs))]
    parameters = ", ".join(f"{name}: {type}" for name, type in zip(names, inputs, strict=True))
    return f"""func.func @main({parameters}) -> {result} {{
        %r = llvm.call_intrinsic "{name}"({", ".join(names)}) : ({", ".join(inputs)}) -> {result}
        return %r : {result}
    }}"""


def intrinsics_of(unit):
    used = [*unit.schedule.dot_products, unit.byte_shuffle]
    used += [dot.completed_by for dot in unit.schedule.dot_products]
    permutes = PERMUTES.values() if unit.has_permutes else ()
    return {*(each.intrinsic for each in used if each is not None), *permutes}


def test_every_intrinsic_that_a_kernel_calls_has_a_meaning():
    assert set().union(*map(intrinsics_of, VECTOR_UNITS)) <= set(INTRINSICS)


@pytest.mark.parametrize("name", sorted(intrinsics_of(best_unit(host().machine))))
def test_this_cpu_agrees(name):
    compiled, intrinsic = Compiled(function(name)), INTRINSICS[name]
    random = np.random.default_rng(0)

    def operand(bits, trial):
        dtype, size = np.dtype(f"i{bits // 8}"), intrinsic.register_bits // bits
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if trial % 2:
            return random.choice([low, low, -1, high], size).astype(dtype)
        return random.integers(low, high, size, dtype, endpoint=True)

    for trial in range(12):
        operands = (operand(bits, trial) for bits in intrinsic.element_bits[:-1])
        compiled.assert_as_interpreted("main", *operands)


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
    intrinsic = INTRINSICS[f"llvm.{name}"]
    vectors = [
        np.full(intrinsic.register_bits // bits, number, f"i{bits // 8}")
        for number, bits in zip(operands, intrinsic.element_bits[:-1], strict=True)
    ]
    assert set(tw.run(function(f"llvm.{name}"), *vectors).tolist()) == {expected}
