import numpy as np
import pytest

import tilewright as tw

from support.running import expect_fault

A = np.arange(24, dtype=np.int32).reshape(4, 6)
T = "tensor<?x?xi32>"


def program(body, result):
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 2, 4))
    return f"""func.func @main(%a: {T}, %x: i32) -> {result} {{
        {constants}{body}
        return %r : {result}
    }}"""


def changed(key, values):
    array = A.copy()
    array[key] = values
    return array


ROW = f"%s = tensor.extract_slice %a[%c1, 1][1, %c2][1, 3] : {T} to tensor<?xi32>\n"
SUM = """{
    ^body(%i: index, %j: index):
    %sum = arith.addi %i, %j : index
    %e = arith.index_cast %sum : index to i32
    tensor.yield %e : i32
}"""
PADDED = np.indices((7, 8)).sum(0)
PADDED[1:5, 2:] = A
CASES = [
    (f"%r = tensor.generate %c2, %c4 {SUM} : {T}", T, np.indices((2, 4)).sum(0)),
    (f"%r = tensor.generate %c2, %c0 {SUM} : {T}", T, np.zeros((2, 0))),
    (f"%r = tensor.pad %a low[1, %c2] high[%c2, 0] {SUM} : {T} to {T}", T, PADDED),
    (f"%r = tensor.extract %a[%c1, %c2] : {T}", "i32", A[1, 2]),
    (f"%r = tensor.insert %x into %a[%c1, %c2] : {T}", T, changed((1, 2), -1)),
    (f"%r = tensor.dim %a, %c1 : {T}", "index", 6),
    (f"%u = tensor.cast %a : {T} to tensor<*xi32>\n%r = tensor.rank %u : tensor<*xi32>",
     "index", 2),
    ("%r = tensor.splat %x[%c2] : tensor<?x3xi32>", "tensor<?x3xi32>", np.full((2, 3), -1)),
    ("%r = tensor.from_elements %c1, %c2 : tensor<2x1xindex>", "tensor<2x1xindex>", [[1], [2]]),
    ("%r = tensor.empty(%c0) : tensor<?xi32>", "tensor<?xi32>", []),
    (ROW.replace("%s", "%r"), "tensor<?xi32>", A[1, 1::3]),
    (f"%r = tensor.extract_slice %a[1, 2][%c0, %c2][1, 1] : {T} to {T}", T, A[:0, :2]),
    (ROW + f"%r = tensor.insert_slice %s into %a[0, %c4][%c2, 1][2, 1] : tensor<?xi32> into {T}",
     T, changed(np.s_[::2, 4], A[1, 1::3])),
    (f"%r = tensor.collapse_shape %a [[0, 1]] : {T} into tensor<?xi32>",
     "tensor<?xi32>", A.ravel()),
    ("%r = tensor.expand_shape %a [[0], [1, 2]] output_shape [%c4, %c2, 3]"
     f" : {T} into tensor<?x?x3xi32>", "tensor<?x?x3xi32>", A.reshape(4, 2, 3)),
    (ROW + f"""%r = scf.forall (%i) in (3) shared_outs(%out = %a) -> {T} {{
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %s into %out[%i, 0][1, %c2][1, 1] : tensor<?xi32> into {T}
        }} }}""", T, changed(np.s_[:3, :2], A[1, 1::3])),
    ("""%v = arith.constant dense<[1, 2]> : vector<2xi32>
        %t = tensor.from_elements %v, %v, %v : tensor<3xvector<2xi32>>
        %r = tensor.extract %t[%c2] : tensor<3xvector<2xi32>>""", "vector<2xi32>", [1, 2]),
]  # fmt: skip


@pytest.mark.parametrize(("body", "result", "expected"), CASES)
def test_against_numpy(body, result, expected):
    found = tw.run(program(body, result), A, -1)
    assert (found.shape, found.tolist()) == (np.shape(expected), np.asarray(expected).tolist())


FAULTS = [
    (f"%r = tensor.insert %x into %a[%c4, %c2] : {T}", T, "out of bounds"),
    (f"%r = tensor.extract_slice %a[1, 0][%c4, %c1][1, 1] : {T} to {T}", T, "out of bounds"),
    (f"%r = tensor.insert_slice %a into %a[0, 0][%c1, %c1][1, 1] : {T} into {T}", T, "cannot fill"),
    (f"%r = tensor.cast %a : {T} to tensor<3x?xi32>", "tensor<3x?xi32>", "cannot have type"),
    (f"%r = tensor.empty(%c1, %c1) : {T}", T, "depends on an uninitialized element"),
]


@pytest.mark.parametrize(("body", "result", "message"), FAULTS)
def test_faults(body, result, message):
    expect_fault(program(body, result), message, A, -1)


def single_op(op, *types):
    """The operands are %0, %1 and so on. The last type is the result's."""
    *inputs, result = (f"tensor<{each}>" for each in types)
    arguments = ", ".join(f"%{i}: {type}" for i, type in enumerate(inputs))
    return f"""func.func @main({arguments}) -> {result} {{
      %r = tensor.{op} : ({", ".join(inputs)}) -> {result}
      return %r : {result}
    }}"""


def test_reshape():
    text = single_op("reshape %0(%1)", "?xi8", "2xi32", "?x2xi8")
    assert tw.run(text, [1, 2, 3, 4], [2, 2]).tolist() == [[1, 2], [3, 4]]
    expect_fault(text, "cannot be reshaped to [3, 2]", [1, 2, 3, 4], [3, 2])
    expect_fault(text, "cannot have type", [1, 2, 3, 4], [1, 4])


def test_concat():
    text = single_op("concat dim(1) %0, %1", "?x?xi8", "?x1xi8", "?x?xi8")
    assert tw.run(text, [[1, 2], [3, 4]], [[5], [6]]).tolist() == [[1, 2, 5], [3, 4, 6]]
    expect_fault(text, "dimension 0 do not fit", [[1, 2]], [[5], [6]])


def test_bitcast():
    text = single_op("bitcast %0", "?xf32", "?xi32").replace(
        "(tensor<?xf32>) ->", "tensor<?xf32> to"
    )
    assert tw.run(text, [1.0]).tolist() == [0x3F800000]


@pytest.mark.parametrize("slices", ["2x3", "2x1x3x1"])
def test_gather_and_scatter(slices):
    cube, at = np.arange(24, dtype=np.int32).reshape(2, 3, 4), [[1, 0], [0, 3]]
    types = f"{slices}xi32", "2x3x4xi32", "2x2xindex"
    gather = single_op("gather %0[%1] gather_dims([0, 2])", *types[1:], types[0])
    found = tw.run(gather, cube, at)
    assert found.reshape(2, 3).tolist() == [cube[1, :, 0].tolist(), cube[0, :, 3].tolist()]
    expect_fault(gather, "out of bounds", cube, [[2, 0], [0, 3]])
    scatter = single_op("scatter %0 into %1[%2] scatter_dims([0, 2]) unique", *types, types[1])
    expected = cube.copy()
    expected[[1, 0], :, [0, 3]] *= -1
    assert (tw.run(scatter, -found, cube, at) == expected).all()
    expect_fault(scatter, "not unique", found, cube, [[1, 2], [1, 2]])
