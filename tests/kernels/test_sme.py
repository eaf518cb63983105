"""SME kernels, as machine code under QEMU and in the interpreter."""

import re
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import BF16
from tilewright.formats.weights import panels_of
from tilewright.ir.printing import to_text
from tilewright.isa.arm.sme import outer_product
from tilewright.kernels.sme.packing import BLOCK_COLUMNS, BLOCK_ROWS, BLOCK_WORDS
from tilewright.runtime.signature import Linear
from tilewright.targets.catalog import find_target
from tilewright.targets.convention import Call
from tilewright.targets.sme.target import sme_target
from tilewright.targets.target import lowered_entry

from support.layers import Layer
from support.listing import Listing
from support.number_formats import MX, every_code
from support.oracles import ROOT, mlir_opt
from support.qemu import QemuKernel

LENGTHS = 128, 512, 2048
INSTRUCTIONS = {  # by the formats of the weights and of x
    ("f32", "f32"): "fmopa.s",
    ("f16", "f16"): "fmopa.h",
    ("bf16", "bf16"): "bfmopa.h",
    ("i8", "i8"): "smopa.b",
    ("u8", "u8"): "umopa.b",
    ("u8", "i8"): "sumopa.b",
    ("i8", "u8"): "usmopa.b",
    **{(format, "bf16"): "bfmopa.h" for format in MX},
}
WIDTHS = [("f32", "f32"), ("f16", "f16"), ("mxfp4", "bf16"), ("u8", "i8")]
KERNELS = [*(("sme", *pair) for pair in INSTRUCTIONS), *(("sme2", *pair) for pair in WIDTHS[1::2])]


class Built:
    def __init__(self, target, spec):
        self.target, self.spec = target, spec
        self.machine_code = QemuKernel(spec, target.object(spec))
        self.listing = Listing(self.machine_code.executable)

    def __call__(self, layer, **options):
        return self.machine_code(layer.inputs, *layer.shape, **options)

    def emulate(self, layer, **options):
        y = np.empty(layer.shape[:2], self.spec.accumulator)
        call = Call(self.spec, layer.x, panels_of(layer.w), layer.bias, y)
        lowered = partial(lowered_entry, self.target)
        replace(self.target.convention, **options).emulate(lowered, call)
        return y

    def assert_same_bits_everywhere(self, layer):
        # Four tiles just cover y, so that the interpreter uses them all.
        y = self.emulate(layer, vscale=16 if max(layer.shape[:2]) > 64 else 8)
        for bits in LENGTHS:
            found = self(layer, vector_bits=bits)
            assert_array_equal(found.view(np.uint32), y.view(np.uint32), f"at {bits} bits")
        return y


@cache
def built(name, weights, activations):
    """Those for sme2 have no bias, so that both starts are tested."""
    spec = Linear(FORMATS[weights], FORMATS[activations], bias=name == "sme")
    return Built(find_target(name), spec)


@pytest.mark.parametrize("name", ["sme", "sme2"])
def test_these_are_all_the_pairs(name):
    operands = find_target(name).operands
    assert {(w, x) for w in operands for x in operands[w]} == set(INSTRUCTIONS)


@pytest.mark.first_tier("*sme-f32-f32", "*sme-mxfp4-bf16", "*sme-u8-i8", "*sme2-f16-f16")
@pytest.mark.parametrize("key", KERNELS, ids="-".join)
class TestEveryKernel:
    @pytest.mark.parametrize("shape", [(128, 128, 32), (33, 47, 160)], ids=["whole", "ragged"])
    def test_it_matches_float64_and_the_interpreter(self, key, shape):
        kernel = built(*key)
        layer = Layer.random(kernel.spec, *shape)
        layer.assert_matches(kernel.assert_same_bits_everywhere(layer))

    def test_the_main_loop_only_loads_and_multiplies(self, key):
        kernel = built(*key)
        name, size = INSTRUCTIONS[key[1:]].split(".")
        assert outer_product(kernel.spec.activations, kernel.spec.weights).name == name
        on_vectors = [
            line for line in kernel.listing.loop_around("mopa") if re.search(r"\bz\d", line)
        ]
        loads = [line for line in on_vectors if line.startswith("ld")]
        products = [re.fullmatch(rf"{name}\sza(\d)\.s, .*\.{size}", line) for line in on_vectors]
        assert sorted(product[1] for product in products if product) == list("0123")
        assert (len(loads), len(on_vectors)) == (4, 8)

    def test_no_sve_outside_streaming_mode(self, key):
        built(*key).listing.assert_no_sve_outside_streaming_mode()


@pytest.mark.first_tier("128-*", "2048-mxfp4-*")
@pytest.mark.parametrize("pair", WIDTHS, ids="-".join)
@pytest.mark.parametrize("bits", LENGTHS)
def test_awkward_shapes_stay_within_their_buffers(pair, bits):
    kernel = built("sme", *pair)
    depth = BLOCK_WORDS * 4 // kernel.spec.activations.element.itemsize
    shapes = [(0, 5, 3), (5, 0, 3), (5, 19, 0), (1, 1, 1), (9, 17, 2 * depth + 3)]
    for index, shape in enumerate([*shapes, (BLOCK_ROWS + 1, BLOCK_COLUMNS + 3, 7)]):
        layer = Layer.random(kernel.spec, *shape)
        layer.assert_matches(kernel(layer, vector_bits=bits, at_end=index % 2 == (bits == 512)))


@pytest.mark.parametrize("shape", [(70, 33, 9), (5, 100, 9)])
def test_each_thread_writes_only_its_partition(shape):
    kernel = built("sme", "f32", "f32")
    layer = Layer.random(kernel.spec, *shape)
    layer.x = np.concatenate([layer.x] * 60, axis=1)  # two blocks of K, so y is read back
    layer.w = tw.quantize(np.concatenate([layer.w.elements] * 60, axis=1), "f32")
    assert_array_equal(kernel(layer, threads=3, vector_bits=2048), kernel(layer))
    junk = np.full(shape[:2], np.nan, np.float32)
    written = []
    for thread in range(3):
        y, workspace = junk.copy(), np.zeros(2**19, np.float32)
        arguments = *layer.inputs.values(), y, workspace, *layer.shape, thread, 3
        kernel.machine_code.executable(*arguments, vector_bits=2048)
        written.append(~np.isnan(y))
    assert all(map(np.any, written))
    assert (np.sum(written, axis=0) == 1).all()


@pytest.mark.parametrize("vscale", [1, 4])
def test_the_interpreter_gives_the_same_bits_at_any_length(vscale):
    kernel = built("sme", "f16", "f16")
    layer = Layer.random(kernel.spec, 9, 19, 13)
    assert_array_equal(kernel.emulate(layer, vscale=vscale), kernel(layer))


@pytest.mark.first_tier("f32", "f16")
@pytest.mark.parametrize("weights", ["f32", "f16", "bf16", "mxfp8_e5m2"])
def test_nan_and_inf_spoil_only_their_row_or_column(weights):
    """K is odd, so that an infinity shares its word with padding."""
    kernel = built("sme", weights, "bf16" if weights in MX else weights)
    layer = Layer.random(kernel.spec, 5, 19, 35)
    matrix = np.abs(layer.w.dequantize()) + 1
    layer.x[0, 34], layer.x[1, 0], layer.x[4, 33] = np.inf, np.nan, -np.inf
    matrix[18, 34], matrix[3, 1] = -np.inf, np.nan
    layer.w = tw.quantize(matrix, weights)
    y = kernel.assert_same_bits_everywhere(layer)
    layer.assert_matches(y)
    assert np.isposinf(y[0, :3]).all()


def decoded(w):
    kernel = built("sme", w.format, "bf16")
    return kernel(Layer(kernel.spec, np.ones((1, 1), BF16), w, np.zeros(w.shape[0], np.float32)))[0]


@pytest.mark.first_tier("mxfp4", "mxfp8_e5m2")
@pytest.mark.parametrize("format", MX)
def test_every_element_and_scale_decodes_exactly_unless_subnormal(format):
    w, values = every_code(format)
    assert_array_equal(decoded(w), values)
    codes, scales = np.indices((len(values), 256), np.uint8).reshape(2, -1, 1)
    w = tw.Weights.from_parts(format, codes, scales)
    exact = w.dequantize()[:, 0]
    assert_array_equal(decoded(w), np.where(np.abs(exact) < 2.0**-126, 0, exact))


def test_bf16_rounds_to_odd_and_flushes():
    kernel = built("sme", "bf16", "bf16")
    x = np.array([[1, 2.0**-30], [2.0**-127, 0], [2.0**-100, 0]], BF16)
    w = tw.quantize([[1, 1], [2.0**100, 0], [2.0**-27, 0]], "bf16")
    y = kernel.assert_same_bits_everywhere(Layer(kernel.spec, x, w, np.zeros(3, np.float32)))
    assert y.diagonal().tolist() == [1 + 2.0**-23, 0, 0]


def test_a_fixed_shape():
    spec = Linear(FORMATS["f16"], FORMATS["f16"], shape=(33, 47, 5), name="fixed")
    layer = Layer.random(spec, *spec.shape)
    layer.assert_matches(
        QemuKernel(spec, find_target("sme").object(spec))(layer.inputs, *spec.shape)
    )


@pytest.mark.first_tier("u8-i8")
@pytest.mark.parametrize("pair", WIDTHS[1:], ids="-".join)
def test_the_docs_count_the_main_loop_with_fusion_on_and_off(pair):
    fused = built("sme", *pair)
    unfused = Built(sme_target(sme2=False, fuse=False), fused.spec)
    layer = Layer.random(fused.spec, 9, 19, 35)
    layer.assert_matches(unfused(layer))
    loops = fused.listing.loop_around("mopa"), unfused.listing.loop_around("mopa")
    products = [sum("mopa" in line for line in loop) for loop in loops]
    ways = outer_product(fused.spec.activations, fused.spec.weights).k
    assert products == [4, 4 * ways]
    row = f"| {products[0]} of {len(loops[0])} | {products[1]} of {len(loops[1])} |"
    assert f"| `{pair[0]}` | `{pair[1]}` | {ways} {row}" in (ROOT / "docs/sme.md").read_text()


def test_mlir_reads_every_stage():
    target = find_target("sme")
    module = target.build(Linear(FORMATS["mxfp4"], FORMATS["bf16"], bias=True))
    stages = [to_text(module)]
    stages += [to_text(replace(target, passes=[each]).lower(module)) for each in target.passes]
    assert "vector.outerproduct" in stages[0]
    mlir_opt("\n// -----\n".join(dict.fromkeys(stages)), "--split-input-file")
