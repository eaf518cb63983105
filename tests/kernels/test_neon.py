"""The host target's kernels for AArch64, as machine code under QEMU."""

from itertools import cycle, product

import pytest

from tilewright.codegen.machine import Machine
from tilewright.formats.catalog import FORMATS
from tilewright.runtime.signature import Linear, Storage
from tilewright.targets.cpu.host import cpu_target
from tilewright.targets.cpu.vector_units import best_unit

from support.layers import Layer
from support.qemu import QemuKernel

NEWEST = "+neon,+dotprod,+i8mm,+bf16"
AS_BYTES = "mxfp4", "nvfp4", "int8_g32", "int4_g32", "q4_k", "q6_k"


def neon(features):
    machine = Machine("aarch64-unknown-linux-gnu", "generic", features)
    return cpu_target(machine, best_unit(machine))


def cases():
    """Every format of weights with each way of summing. How x is read is apart, so takes turns."""
    floats, quantized = cycle(["f32", "f16", "bf16"]), cycle(["mxint8", "int8_g32", "int8_row"])
    for weights, supported in neon("+neon").operands.items():
        if "f32" in supported:
            yield "+neon", weights, next(floats), Storage.PANELS
        for features in "+neon", "+neon,+dotprod":
            xs = [x for x in supported if x in ("i8", "u8", "mxfp4")]
            xs += [next(quantized)] if "mxint8" in supported else []
            yield from ((features, weights, x, Storage.PANELS) for x in xs)
    for weights in "bf16", "mxfp4", "mxfp8_e5m2", "nvfp4", "fp8_e4m3":
        yield NEWEST, weights, "bf16", Storage.PANELS
    for weights, x in *product(["i8", "u8"], repeat=2), *product(AS_BYTES, ["int8_g32"]):
        yield NEWEST, weights, x, Storage.PANELS
    for storage in Storage.ROW_MAJOR, Storage.COLUMN_MAJOR:
        yield "+neon", "f32", "f32", storage
        yield "+neon,+dotprod", "i8", "u8", storage


@pytest.mark.first_tier(
    "+neon-mxfp4-*f[13]*",
    "+neon-u8-i8-*",
    "*dotprod-nvfp4-*",
    "*dotprod-*COLUMN_MAJOR",
    "*+bf16-mxfp4-*",
)
@pytest.mark.parametrize("features, weights, activations, storage", list(cases()))
def test_kernels_match_float64(features, weights, activations, storage):
    spec = Linear(FORMATS[weights], FORMATS[activations], bias=True, storage=storage)
    kernel = QemuKernel(spec, neon(features).object(spec))
    for m in 1, 6, 33:  # the register tiles of one, two and four rows, and the blocked schedule
        layer = Layer.random(spec, m, 47, 150)
        inputs = layer.inputs
        if storage is not Storage.PANELS:
            inputs["w"] = layer.w.elements if storage is Storage.ROW_MAJOR else layer.w.elements.T
        layer.assert_matches(kernel(inputs, *layer.shape, at_end=m != 6))


@pytest.mark.first_tier("i8-*")
@pytest.mark.parametrize(
    "weights, activations, instruction",
    [("i8", "i8", "smmla"), ("int8_g32", "int8_g32", "usmmla"), ("mxfp4", "bf16", "bfdot")],
)
def test_many_rows_take_the_widest_instruction(weights, activations, instruction):
    target = neon(NEWEST)
    module = target.build(Linear(FORMATS[weights], FORMATS[activations], rows=range(9, 99)))
    assert instruction in target.machine.assembly(target.llvm_ir(module)).split()
