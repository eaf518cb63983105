"""GPU programs: their manifests, and their launches through a stand-in for the driver."""

import ctypes
import gc
import json
import re
from functools import cache

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.runtime.gpu_signature import Launch, TensorMap

from support import cuda_driver, linalg_layers as layers, oracles
from support.cuda_tensors import OnDevice, lend_to_torch

STREAM = 0x5EA0
# A scaled batch of products, then a sum over each row.
BATCH = """
func.func @f(%x: tensor<?x3x8xf16>, %w: tensor<?x8x5xf16>, %scale: f32, %sums: memref<?x3xf32>)
    -> tensor<?x3x5xf32> {
  %c0 = arith.constant 0 : index
  %b = tensor.dim %x, %c0 : tensor<?x3x8xf16>
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%b) : tensor<?x3x5xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x3x5xf32>) -> tensor<?x3x5xf32>
  %p = linalg.batch_matmul ins(%x, %w : tensor<?x3x8xf16>, tensor<?x8x5xf16>)
      outs(%zeros : tensor<?x3x5xf32>) -> tensor<?x3x5xf32>
  %s = linalg.fill ins(%scale : f32) outs(%empty : tensor<?x3x5xf32>) -> tensor<?x3x5xf32>
  %y = arith.mulf %p, %s : tensor<?x3x5xf32>
  %m = bufferization.to_buffer %y read_only : tensor<?x3x5xf32> to memref<?x3x5xf32>
  linalg.reduce { arith.addf } ins(%m : memref<?x3x5xf32>) outs(%sums : memref<?x3xf32>)
      dimensions = [2]
  return %y : tensor<?x3x5xf32>
}"""
X, W = (
    np.random.default_rng(0).integers(-3, 4, s).astype(np.float16) for s in ((2, 3, 8), (2, 8, 5))
)
Y = X.astype(np.float32) @ W * np.float32(-0.5)

compiled = cache(lambda target: tw.compile(BATCH, target=target))


class Driver(cuda_driver.Driver):
    """Decodes each launch by its PTX, and has the emulator of `program` run it."""

    def cuLaunchKernel(self, function, *rest):
        *sizes, shared_memory, stream, parameters, _ = rest
        ptx, entry = self._objects[function]
        assert min(sizes) > 0 and shared_memory <= self._limits[function]
        declared = re.search(rf"entry {entry}\((.*?)\)", ptx, re.S)[1].split(",")
        words, maps = [], []
        for index, parameter in enumerate(declared):
            word = ctypes.c_int64.from_address(parameters[index]).value
            if ".b8" in parameter:
                address, *fields = self._objects[word]
                maps.append(
                    TensorMap("xw"[[w.ctypes.data for w in words[:2]].index(address)], *fields)
                )
            else:
                words.append(self._bytes(word) if ".ptr" in parameter else word)
        launch = Launch(entry, tuple(sizes[:3]), tuple(sizes[3:]), shared_memory, tuple(maps))
        self.program._call(None, True).new_gpu().run(launch, words)
        self.launches.append((entry, stream))
        self._busy.add(("launch", stream))


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(cuda_driver, "Driver", Driver)
    with cuda_driver.installed() as mock:
        yield mock
        gc.collect()
        assert not mock.memory


@pytest.mark.first_tier("sm_80")
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_numpy_arrays_go_to_the_device_and_back(gpu, target):
    gpu.program, sums = compiled(target), np.ones((2, 3), np.float32)
    np.testing.assert_array_equal(gpu.program(X, W, -0.5, sums), Y, strict=True)
    np.testing.assert_array_equal(sums, 1 + Y.sum(2))
    kinds = [re.match("[a-z]+", entry)[0] for entry, _ in gpu.launches]
    assert kinds.count("linear") == len(X) and kinds[0] == kinds[-1] == "kernel"


def test_cuda_tensors_stay_there_on_their_stream(gpu, monkeypatch):
    lend_to_torch(gpu, monkeypatch, STREAM)
    gpu.program = compiled("sm_80")
    x, w, sums = (
        torch.tensor(each).as_subclass(OnDevice) for each in (X, W, np.ones((3, 2), "f4"))
    )
    y = gpu.program(x, w.float(), -0.5, sums.T)
    assert y.is_cuda and torch.equal(y.cpu(), torch.tensor(Y))
    np.testing.assert_array_equal(sums.cpu().T, 1 + Y.sum(2))
    assert {stream for _, stream in gpu.launches} == {STREAM}
    assert not {"cuMemAlloc", "cuStreamSynchronize", "cuCtxSynchronize"} & {*gpu.calls}


def test_nothing_is_launched_for_arrays_that_do_not_fit_or_are_empty(gpu):
    with pytest.raises(tw.Error, match="compared 2 with 1"):
        compiled("sm_80")(X, W[:1], 1.0, np.ones((2, 3), np.float32))
    assert "cuMemAlloc" not in gpu.calls
    gpu.program = compiled("sm_80")
    assert gpu.program(X[:0], W[:0], 1.0, np.ones((0, 3), np.float32)).shape == (0, 3, 5)
    assert not any(entry.startswith("linear") for entry, _ in gpu.launches)


@pytest.mark.exhaustive
def test_ptxas_takes_the_whole_program(tmp_path):
    (tmp_path / "f.ptx").write_text(compiled("sm_80").emit("asm"))
    oracles.run("ptxas", "-arch=sm_80", "-O1", tmp_path / "f.ptx", "-o", tmp_path / "f.cubin")


def test_the_manifest_and_the_header_give_the_launches_in_order():
    program = tw.compile(layers.layer("f16"), target="gfx942")
    manifest, header = json.loads(program.emit("manifest")), program.emit("header")
    ((plan,), (kernel,), (linear,)) = (manifest[key] for key in ("programs", "kernels", "linears"))
    assert [each["name"] for each in plan["arguments"]] == ["arg0", "arg0_size0", "arg1", "arg2"]
    assert [next(iter(step)) for step in plan["steps"]] == [
        "allocate",
        "launch",
        "allocate",
        "linear",
        "free",
    ]
    step = plan["steps"][3]
    assert (step["linear"], step["m"], step["n"], step["k"]) == (
        linear["entry"],
        "arg0_size0",
        47,
        160,
    )
    assert [a["name"] for a in step["arguments"]] == [a["name"] for a in linear["arguments"]]
    assert plan["results"] == [{"buffer": "buffer1", "shape": ["arg0_size0", 47]}]
    assert re.findall(r"launch (\w+)\(", header) == [kernel["entry"], linear["entry"]]
    oracles.run("cc", "-Wall", "-Werror", "-fsyntax-only", "-xc", "-", stdin=header)


LOOP = """
func.func @f(%x: tensor<4x4xf32>, %n: index) -> tensor<4x4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %w = arith.constant dense<[[1., 0., 2., 0.], [0., 1., 0., 0.],
                             [3., 0., 0., 1.], [0., 2., 0., 1.]]> : tensor<4x4xf32>
  %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %x) -> tensor<4x4xf32> {
    %p = linalg.matmul ins(%t, %w : tensor<4x4xf32>, tensor<4x4xf32>)
        outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
    scf.yield %p : tensor<4x4xf32>
  }
  return %y : tensor<4x4xf32>
}"""


def test_a_loop_of_constant_length_is_written_out():
    x = X[0, :, :4].astype(np.float32)[[0, 1, 2, 0]]
    found = tw.compile(LOOP, target="gfx942")(x, 0, emulate=True)
    np.testing.assert_array_equal(found, tw.run(LOOP, x, 0, entry="f"))
    with pytest.raises(tw.Error, match=r"^<string>:8:8: error: .*bounds that are constants"):
        tw.compile(LOOP.replace("to %c3", "to %n"), target="gfx942").emit("manifest")


def test_a_negative_size_is_refused():
    text = """func.func @f(%n: index, %x: f32) -> tensor<?xf32> {
      %y = tensor.splat %x[%n] : tensor<?xf32>
      return %y : tensor<?xf32>
    }"""
    with pytest.raises(tw.Error, match="needs sizes that are not negative"):
        tw.compile(text, target="sm_80")(-1, 0.0, emulate=True)


@pytest.mark.parametrize(
    "body",
    [
        """%x = memref.load %m[%i] : memref<?xf32>
        %y = arith.addf %x, %by : f32
        memref.store %y, %m[%i] : memref<?xf32>""",
        """%c1 = arith.constant 1 : index
        gpu.launch blocks(%bx, %by_, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
                   threads(%tx, %ty, %tz) in (%sx = %i, %sy = %c1, %sz = %c1) {
          %j = arith.addi %tx, %i : index
          %x = memref.load %m[%j] : memref<?xf32>
          %y = arith.addf %x, %by : f32
          memref.store %y, %m[%j] : memref<?xf32>
          gpu.terminator
        }""",
    ],
    ids=["one wave", "a launch"],
)
def test_programs_without_linalg_are_called_too(gpu, body):
    text = f"func.func @f(%m: memref<?xf32>, %i: index, %by: f32) {{\n{body}\nreturn\n}}"
    gpu.program, m = tw.compile(text, target="sm_90"), np.zeros(3, np.float32)
    gpu.program(m, 1, 2.5)
    assert m.tolist() == [0, 2.5, 0]
