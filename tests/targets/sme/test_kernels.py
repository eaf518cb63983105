"""The targets sme and sme2, as users meet them."""

import json

import numpy as np
import pytest

import tilewright as tw
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import BF16
from tilewright.runtime.cpu_features import has_arm_feature
from tilewright.runtime.signature import Linear
from tilewright.targets.sme import target as sme

from support.float64 import assert_matches, normal, varied
from support.oracles import run
from support.qemu import Executable, QemuKernel, compile_c

C_PROGRAM = """
static float workspace[UP_PROJ_WORKSPACE_BYTES / sizeof(float)];

void layer(const uint16_t *x, const uint32_t *w, const uint8_t *scales, const float *bias,
           float *y) {
    for (int thread = 0; thread < 2; thread++)
        up_proj(x, w, scales, bias, y, workspace, 3, 47, 40, thread, 2);
}
"""


def test_the_object_links_into_a_c_program_and_gives_what_emulation_does(command, tmp_path):
    options = "--target sme --weights mxfp4 --bias --name up_proj"
    for kind in "obj", "header":
        assert command("kernel", *options.split(), "--emit", kind, "-o", kind)[0] == 0
    program = compile_c(f'#include "{tmp_path / "header"}"\n{C_PROGRAM}')
    x, w, bias = normal(3, 40).astype(BF16), tw.quantize(varied(47, 40), "mxfp4"), normal(47)
    y, packed = np.zeros((3, 47), np.float32), tw.kernel("sme", weights="mxfp4").pack(w)
    Executable(program, (tmp_path / "obj").read_bytes(), entry="layer")(x, *packed, bias, y)
    assert_matches(y, x, w, bias)
    np.testing.assert_array_equal(y, tw.linear(x, w, bias=bias, target="sme", emulate=True))


def test_the_manifest():
    manifest = json.loads(tw.kernel("sme2", weights="u8").emit("manifest"))
    assert (manifest["target"], manifest["activations"]) == ("sme2", "i8")
    assert manifest["triple"].startswith(("aarch64", "arm64"))


@pytest.mark.parametrize("weights, activations", [("nvfp4", None), ("f16", "f32"), ("i8", "bf16")])
def test_other_pairs_are_refused(weights, activations):
    with pytest.raises(tw.Error, match=r"sme has no kernel for .*(bf16|f16|u8)"):
        tw.kernel("sme", weights=weights, activations=activations)


@pytest.mark.parametrize("power, is_as_on_the_host", [(0, True), (-128, False)])
def test_verify_allows_for_flushed_weights(command, power, is_as_on_the_host):
    x, w = np.ldexp(normal(3, 32), 60), np.ldexp(normal(5, 32), power)
    np.save("x.npy", x)
    np.save("w.npy", w)
    options = "--weights mxfp4 --activations bf16 --target sme --emulate --verify -o y.npy"
    status, output, _ = command("linear", "x.npy", "w.npy", *options.split())
    assert (status, "matches float64" in output) == (0, True)
    on_host = tw.linear(x, tw.quantize(w, "mxfp4"), activations="bf16")
    assert np.allclose(np.load("y.npy"), on_host, rtol=1e-4, atol=0) == is_as_on_the_host


@pytest.mark.parametrize("target", ["sme", "sme2"])
def test_without_the_hardware_the_error_mentions_emulate(monkeypatch, target):
    monkeypatch.setattr(sme, "has_arm_feature", lambda name: False)
    with pytest.raises(tw.Error, match="emulate"):
        tw.linear(normal(2, 3), normal(4, 3), target=target)


def test_with_the_hardware_the_object_runs(monkeypatch):
    """Where there is none, QEMU stands in for the host's runtime."""

    def load(target, spec, compile):
        def call(buffers, m, n, k, threads):
            buffers["y"][...] = QemuKernel(spec, compile(spec))(buffers, m, n, k, threads)

        return call

    if not has_arm_feature("sme"):
        monkeypatch.setattr(sme, "has_arm_feature", lambda name: True)
        monkeypatch.setattr("tilewright.targets.target.load_kernel", load)
    x, w = normal(5, 40), normal(40, 70).T
    assert_matches(tw.linear(x, w, target="sme", threads=2), x, w)


@pytest.mark.parametrize("weights", ["mxfp6_e2m3", "u8"])
def test_an_object_for_macos_needs_no_library(monkeypatch, tmp_path, weights):
    monkeypatch.setattr(sme.llvm, "get_process_triple", lambda: "arm64-apple-darwin24.0.0")
    target = sme.sme_target.__wrapped__(sme2=True)
    spec = Linear(FORMATS[weights], target.activations_for(FORMATS[weights]))
    (tmp_path / "kernel.o").write_bytes(target.object(spec))
    symbols = run("llvm-nm-22", tmp_path / "kernel.o")
    assert " T _linear\n" in symbols
    assert " U " not in symbols
