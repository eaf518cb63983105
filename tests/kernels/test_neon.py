"""The host target's kernels for AArch64, as machine code under QEMU."""

from itertools import cycle

import pytest

from tilewright.codegen.machine import Machine
from tilewright.formats.catalog import FORMATS
from tilewright.runtime.signature import Linear, Storage
from tilewright.targets.cpu.host import cpu_target
from tilewright.targets.cpu.vector_units import best_unit

from support.layers import Layer
from support.qemu import QemuKernel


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
    for storage in Storage.ROW_MAJOR, Storage.COLUMN_MAJOR:
        yield "+neon", "f32", "f32", storage
        yield "+neon,+dotprod", "i8", "u8", storage


@pytest.mark.first_tier(
    "+neon-mxfp4-*f[13]*", "+neon-u8-i8-*", "*dotprod-nvfp4-*", "*dotprod-*COLUMN_MAJOR"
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
