"""Results do not depend on the calling thread's float mode, which stays as it was."""

import ctypes
import platform
from contextlib import contextmanager

import numpy as np
import pytest

import tilewright as tw
from tilewright.api import host
from tilewright.formats.catalog import FORMATS as CATALOG

from support.float64 import normal
from support.number_formats import FORMATS
from support.oracles import run

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="sets MXCSR"
)

MODES = {"flush to zero": 0x9FC0, "round upward": 0x5F80, "flush and truncate": 0xFFC0}
_LIBC, _STATUS_FLAGS = ctypes.CDLL(None), 0x3F


def mxcsr(new=None):
    """Through the last word of the C library's fenv_t."""
    environment = (ctypes.c_uint32 * 8)()
    _LIBC.fegetenv(environment)
    old = environment[7]
    if new is not None:
        environment[7] = new
        _LIBC.fesetenv(environment)
    return old & ~_STATUS_FLAGS


@contextmanager
def in_mode(mode):
    before = mxcsr(mode)
    try:
        yield
    finally:
        assert mxcsr(before) == mode


def assert_alike_in_every_mode(compute):
    def bits():
        result = compute()
        return result.tobytes() if isinstance(result, np.ndarray) else result

    found = {}
    for name, mode in MODES.items():  # first, so that what is cached is made in such a mode
        with in_mode(mode):
            found[name] = bits()
    expected = bits()
    assert [name for name in MODES if found[name] != expected] == []


def awkward(rows, k):
    """float64 rows of zeros, of float32's subnormals, of its least normals, and ordinary ones."""
    factors = np.resize([0, 1e-41, 3e-38, 1, 1e20], rows)
    return normal(rows, k).astype(np.float64) / 3 * factors[:, None]


@pytest.mark.parametrize("format", FORMATS)
def test_quantizing(format):
    matrix = awkward(5, 64)

    def parts():
        w = tw.quantize(matrix, format)
        return w.elements.tobytes(), w.scales is None or w.scales.tobytes(), w.global_scale

    assert_alike_in_every_mode(parts)


@pytest.mark.parametrize("activations", [None, "mxint8", "nvfp4"])
@pytest.mark.parametrize("m", [5, 40])
def test_kernels_on_every_thread(m, activations):
    x, w = awkward(m, 1024), tw.quantize(awkward(2048, 1024), "mxfp4")
    assert_alike_in_every_mode(lambda: tw.linear(x, w, activations=activations))


def test_compiling_and_emulating(monkeypatch):
    x, w = awkward(5, 32), tw.quantize(awkward(5, 32), "mxfp4")
    assert_alike_in_every_mode(lambda: tw.linear(x, w, emulate=True))
    monkeypatch.setattr(host, "load_kernel", lambda target, spec, compile: compile(spec))
    assert_alike_in_every_mode(
        lambda: host._kernel.__wrapped__(CATALOG["mxfp4"], CATALOG["mxint8"], 0, None, 0, "PANELS")
    )


def test_interpreting():
    text = """func.func @main(%x: f32) -> f32 {
        %tiny = arith.constant 1.0e-40 : f32
        %y = arith.mulf %x, %tiny : f32
        return %y : f32 }"""
    assert_alike_in_every_mode(lambda: np.asarray(tw.run(text, 0.7)))


def test_an_error_leaves_the_mode_as_it_was():
    with in_mode(MODES["flush to zero"]), pytest.raises(tw.Error):
        tw.quantize(np.ones(3), "mxfp4")


def test_a_kernel_in_a_c_program(tmp_path):
    kernel = tw.kernel(weights="f32", shape=(1, 1, 1))
    (tmp_path / "k.o").write_bytes(kernel.emit("obj"))
    (tmp_path / "k.h").write_text(kernel.emit("header"))
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include <xmmintrin.h>
        #include "k.h"
        _Alignas(64) float x[1] = {0x1p-140f}, y[1], workspace[LINEAR_WORKSPACE_BYTES / 4];
        _Alignas(64) uint32_t w[32 * 16] = {0x71800000};  /* 2^100 */
        int main(void) {
            _mm_setcsr(0x9FC0);
            linear(x, w, y, workspace, 0, 1);
            unsigned mode = _mm_getcsr();
            printf("%a %x", y[0], mode);
        }""")
    run("cc", tmp_path / "main.c", tmp_path / "k.o", "-o", tmp_path / "main")
    assert run(tmp_path / "main") == "0x1p-40 9fc0"


def test_arm_kernels_clear_fpcr_and_restore_it():
    assembly = tw.kernel("sme", weights="f32").emit("asm").lower()
    assert assembly.count("msr\tfpcr, xzr") == 1
    assert assembly.count("msr\tfpcr") >= 2
