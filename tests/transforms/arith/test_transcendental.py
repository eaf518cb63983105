"""The expansions of exp, log, tanh, erf and erfc, as machine code against float64.

As a script, `python -m transforms.arith.test_transcendental` in tests/ tries every float32.
"""

import ctypes
import math
import sys
from dataclasses import replace
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.api.compile import Program, program_target
from tilewright.ir.printing import to_text
from tilewright.runtime.loader import LoadedObject
from tilewright.transforms.arith.transcendental import expand_math
from tilewright.transforms.rewrite import ignore_remark

from support.ir import read
from support.native import assert_same

ULPS = {
    "exp": 1.0,
    "log": 0.9,
    "tanh": 1.4,
    "erf": 1.4,
    "erfc": 4.7,
}  # as docs/kernels.md states them
ORACLES = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
}
LANES = 16


@cache
def compiled(name):
    text = f"""func.func @f(%x: memref<?xf32>) {{
        %c0 = arith.constant 0 : index
        %lanes = arith.constant {LANES} : index
        %size = memref.dim %x, %c0 : memref<?xf32>
        scf.for %i = %c0 to %size step %lanes {{
          %v = vector.load %x[%i] : memref<?xf32>, vector<{LANES}xf32>
          %r = math.{name} %v : vector<{LANES}xf32>
          vector.store %r, %x[%i] : memref<?xf32>, vector<{LANES}xf32>
        }}
        return }}"""
    host = program_target("host")
    target = replace(host, passes=[expand_math(), *host.passes])
    return LoadedObject(Program(text, "test.mlir", target).emit("obj"), "f", None)


def natively(name, x):
    y = np.pad(x, (0, -len(x) % LANES))
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    function(compiled(name).entry_address)(y.ctypes.data, len(y))
    return y[: len(x)]


@np.errstate(all="ignore")
def ulps(y, exact):
    """In steps of y's type at the exact value. A wrong NaN, inf or sign gives inf."""
    info, rounded = ml_dtypes.finfo(y.dtype), exact.astype(y.dtype).astype(np.float64)
    y, size = y.astype(np.float64), np.abs(exact).clip(float(info.tiny))
    errors = np.abs(y - exact) / np.ldexp(float(info.eps), np.frexp(size)[1] - 1)
    errors[(y == rounded) & np.isinf(y)] = 0
    errors[np.isnan(errors) | (np.signbit(y) != np.signbit(exact))] = np.inf
    errors[np.isnan(y) & np.isnan(exact)] = 0
    return errors


@np.errstate(all="ignore")
def worst_error(name, x, oracles=ORACLES):
    return ulps(natively(name, x), oracles[name](x.astype(np.float64))).max()


@pytest.mark.parametrize("name", ULPS)
def test_the_stated_accuracy(name):
    every_size = np.arange(0, 2**32, 40009).astype(np.uint32).view(np.float32)
    steep = np.linspace(-11, 11, 200_000, dtype=np.float32)
    # Where a formula changes, or the result leaves the normal or the finite numbers.
    edges = np.float32(
        [
            0.625,
            0.7071068,
            1,
            1.4142135,
            4,
            9.1945,
            10,
            10.055,
            10.1,
            87.33655,
            88.72284,
            103.972,
            104,
        ]
    )
    near_edges = (edges.view(np.int32)[:, None] + np.arange(-500, 500, dtype=np.int32)).view("f4")
    specials = np.float32([0, 1e-45, 1e-38, 3.4e38, np.inf, np.nan])
    positive = np.concatenate([near_edges.ravel(), specials])
    assert worst_error(name, np.concatenate([every_size, steep, positive, -positive])) <= ULPS[name]


def expanded(name, type):
    module = read(f"""func.func @main(%x: {type}) -> {type} {{
        %y = math.{name} %x : {type}
        return %y : {type} }}""")
    expand_math().run(module, ignore_remark)
    return to_text(module)


@pytest.mark.parametrize("name", ULPS)
def test_scalars_and_matrices_get_the_same_bits_in_the_interpreter(name):
    x = np.float32([-100, -9.5, -0.7, -0.0, 1e-40, 0.3, 2, 9.9, 88, 90, -np.inf, np.nan])
    y, text = natively(name, x), expanded(name, "vector<3x4xf32>")
    assert "math." not in text
    assert_same([tw.run(text, x.reshape(3, 4))], [y.reshape(3, 4)], name)
    assert_array_equal(tw.run(expanded(name, "f32"), x[2]), y[2])


@pytest.mark.parametrize("type, dtype", [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_narrow_floats_go_through_f32(type, dtype):
    x = np.linspace(-12, 12, 256).astype(dtype)
    y = tw.run(expanded("exp", f"vector<256x{type}>"), x)
    assert ulps(y, np.exp(x.astype(np.float64))).max() < 0.501


def test_f64_is_left():
    assert "math.exp" in expanded("exp", "f64")


def on_a_gpu(type):
    return f"""module attributes {{gpu.container_module}} {{ gpu.module @m {{
        gpu.func @k(%m: memref<2x{type}>) kernel {{
          %c0 = arith.constant 0 : index
          %x = vector.load %m[%c0] : memref<2x{type}>, vector<2x{type}>
          %a = math.exp %x : vector<2x{type}>
          %b = math.tanh %a : vector<2x{type}>
          %c = vector.extract %b[1] : {type} from vector<2x{type}>
          %d = math.erf %c : {type}
          %e = math.erfc %d : {type}
          memref.store %e, %m[%c0] : memref<2x{type}>
          gpu.return }} }} }}"""


@pytest.mark.first_tier("sm_80-f32")
@pytest.mark.parametrize("type", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("target", ["sm_80", "sm_120a", "gfx942", "gfx1250"])
def test_gpu_programs_call_nothing(target, type):
    assembly = tw.compile(on_a_gpu(type), target=target).emit("asm")
    assert "div" in assembly
    assert not any(call in assembly for call in ("call.uni", "s_swap", ".extern"))
    if target.startswith("sm"):  # `.rn` keeps ptxas from fusing
        assert not any(op in assembly for op in ("fma.", "mul.f32", "add.f32", "approx"))


def test_gpus_refuse_f64():
    with pytest.raises(tw.Error, match=r"math\.exp"):
        tw.compile(on_a_gpu("f64"), target="sm_80").emit("llvm")


def test_cpu_programs_keep_the_c_library():
    text = "func.func @f(%x: f32) -> f32 { %y = math.erf %x : f32  return %y : f32 }"
    assert "@erff" in tw.compile(text).emit("llvm")


def print_worst_errors():
    import torch  # whose erf is far faster than `math`'s

    def from_torch(name):
        return lambda x: getattr(torch, name)(torch.from_numpy(x)).numpy()

    oracles, at_once = {name: from_torch(name) for name in ULPS}, 2**16
    for name in sys.argv[1:] or ULPS:
        starts = range(0, 2**32, at_once)
        chunks = ((np.arange(at_once, dtype=np.uint32) + s).view(np.float32) for s in starts)
        print(name, max(worst_error(name, x, oracles) for x in chunks), flush=True)


if __name__ == "__main__":
    print_worst_errors()
