"""A called program fails on just those accesses that the interpreter finds out of bounds."""

import itertools
import os
import sys

import numpy as np
import pytest

import tilewright as tw

M, V, MASK = "memref<?x5xf32>", "vector<4xf32>", "vector<4xi1>"
T, OFFSETS = "tensor<?x5xf32>", "vector<4xi32>"
ACCESSES = {
    "load": f"%v = vector.load %m[%i, %j] : {M}, {V}",
    "store": f"vector.store %zeros, %m[%i, %j] : {M}, {V}",
    "masked": f"%v = vector.maskedload %m[%i, %j], %mask, %zeros : {M}, {MASK}, {V} into {V}",
    "compress": f"vector.compressstore %m[%i, %j], %mask, %zeros : {M}, {MASK}, {V}",
    "gather": f"%v = vector.gather %m[%i, %j][%at], %mask, %zeros"
    f" : {M}, {OFFSETS}, {MASK}, {V} into {V}",
    "tensor gather": f"%v = vector.gather %t[%i, %j][%at], %mask, %zeros"
    f" : {T}, {OFFSETS}, {MASK}, {V} into {V}",
    "read": f"%v = vector.transfer_read %t[%i, %j], %zero : {T}, {V}",
    "in bounds": f"%v = vector.transfer_read %m[%i, %j], %zero {{in_bounds = [true]}} : {M}, {V}",
    "column": f"%v = vector.mask %mask {{ vector.transfer_read %m[%i, %j], %zero"
    " {in_bounds = [true], permutation_map = affine_map<(i, j) -> (i)>}"
    f" : {M}, {V} }} : {MASK} -> {V}",
    "view": f"""%r = memref.reinterpret_cast %m to offset: [%i], sizes: [4], strides: [%j]
        : {M} to memref<4xf32, strided<[?], offset: ?>>
      %v = vector.transfer_read %r[%c0], %zero : memref<4xf32, strided<[?], offset: ?>>, {V}""",
}
FAR = 1 << 40


def outcome(call, *arguments):
    try:
        return call(*arguments).tolist()
    except tw.Error:
        return None


@pytest.mark.first_tier("masked")
@pytest.mark.parametrize("name", ACCESSES)
def test_vector_accesses(name):
    text = f"""
    func.func @f(%m: {M}, %t: {T}, %i: index, %j: index, %mask: {MASK}) -> {V} {{
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %zeros = arith.constant dense<0.0> : {V}
      %at = arith.constant dense<[2, 7, 0, 3]> : {OFFSETS}
      {ACCESSES[name]}
      return {"%v" if "%v =" in ACCESSES[name] else "%zeros"} : {V}
    }}"""
    program, table = tw.compile(text), np.arange(15, dtype=np.float32).reshape(3, 5)
    masks = np.array(
        [[0, 1, 1, 0], [0, 0, 0, 0], [1, 0, 0, 1]][: 3 if "%mask" in ACCESSES[name] else 1], bool
    )
    failures = 0
    for i, j, mask in itertools.product((-FAR, 0, 2, FAR), (-FAR, 0, 1, 3, FAR), masks):
        expected = outcome(
            lambda *given: tw.run(text, *given, entry="f"), table.copy(), table, i, j, mask
        )
        found = outcome(program, table.copy(), table, i, j, mask)
        assert found == expected, (i, j, mask)
        failures += found is None
    assert 0 < failures < 20 * len(masks)


GATHER = """
func.func @f(%t: tensor<?xf32>, %at: tensor<2x1xindex>) -> (tensor<2x1xf32>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %twice = arith.addf %t, %t : tensor<?xf32>
  %some = tensor.gather %twice[%at] gather_dims([0])
      : (tensor<?xf32>, tensor<2x1xindex>) -> tensor<2x1xf32>
  %next = arith.addi %at, %at : tensor<2x1xindex>
  %y = tensor.scatter %some into %twice[%next] scatter_dims([0]) unique
      : (tensor<2x1xf32>, tensor<?xf32>, tensor<2x1xindex>) -> tensor<?xf32>
  return %some, %y : tensor<2x1xf32>, tensor<?xf32>
}"""


def test_gathers_and_scatters_of_tensors():
    program, t = tw.compile(GATHER), np.float32([1, 2, 3, 4, 5])
    assert program(t, np.array([[1], [2]]))[1].tolist() == [2, 4, 4, 8, 6]
    for index, line in (-1, 5), (FAR, 5), (3, 8):
        with pytest.raises(tw.Error, match=f":{line}:.* an index inside dimension 0"):
            program(t, np.array([[1], [index]]))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_failed_call_frees_its_buffers():
    def resident():
        with open("/proc/self/statm") as file:  # noqa: PTH123
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    program, t, sizes = tw.compile(GATHER), np.ones(1 << 20, np.float32), []
    for _ in range(40):
        with pytest.raises(tw.Error):
            program(t, np.array([[1], [-1]]))
        sizes.append(resident())
    assert sizes[-1] - sizes[5] < 8 * t.nbytes
