import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

from support.running import expect_fault, main


def identity(type):
    return f"func.func @main(%a: {type}) -> {type} {{ return %a : {type} }}"


def doubling(type):
    """Of a 2 by 3 memref."""
    return f"""func.func @main(%a: {type}) {{
        affine.parallel (%i, %j) = (0, 0) to (2, 3) {{
          %x = affine.load %a[%i, %j] : {type}
          %y = arith.addi %x, %x : i16
          affine.store %y, %a[%i, %j] : {type}
        }}
        return
    }}"""


@pytest.mark.parametrize(
    ("type", "given", "expected"),
    [
        ("f32", 0.1, np.float32(0.1)),
        ("f64", 3, np.float64(3)),
        ("f64", 2**70, np.float64(2**70)),
        ("bf16", 1 + 2**-8 + 2**-40, ml_dtypes.bfloat16(1 + 2**-7)),
        ("tf32", np.float32(1 + 2**-12), np.float32(1)),
        ("i1", True, np.True_),
        ("i4", 15, np.int8(-1)),
        ("i64", 2**64 - 1, np.int64(-1)),
        ("ui4", 15, np.uint8(15)),
        ("index", np.uint8(200), np.int64(200)),
        ("vector<f16>", 2, np.array(2, np.float16)),
        ("vector<[1]xi8>", [1], np.int8([1])),
        ("vector<2xi4>", np.array([-8, 7], ml_dtypes.int4), np.int8([-8, 7])),
        ("tensor<?x1xf8E5M2>", [[1.5]], np.array([[1.5]], ml_dtypes.float8_e5m2)),
        ("tensor<*xi32>", [], np.int32([])),
        ("memref<f32>", np.array(1, np.float32), np.array(1, np.float32)),
        ("memref<*xi1>", np.array([True, False])[::-1], np.array([False, True])),
        ("memref<?xi4>", np.array([15], ml_dtypes.uint4), np.int8([-1])),
        ("memref<1xf4E2M1FN>", np.uint8([7]), np.array([6], ml_dtypes.float4_e2m1fn)),
        ("memref<0x?xbf16>", np.ones((0, 2), "bfloat16"), np.ones((0, 2), "bfloat16")),
        ("memref<1xvector<2xi8>>", np.uint8([[255, 1]]), np.int8([[-1, 1]])),
    ],
)
def test_values_in_and_out(type, given, expected):
    found = tw.run(identity(type), given)
    assert (found.__class__, found.dtype) == (expected.__class__, expected.dtype)
    assert (found.shape, found.tolist()) == (expected.shape, expected.tolist())


def test_results_are_none_one_or_a_tuple():
    text = "func.func @two(%a: i8) -> (i8, i8) { return %a, %a : i8, i8 }"
    assert tw.run(main("")) is None
    assert tw.run(text, 3, entry="two") == (3, 3)


@pytest.mark.parametrize("dtype", ["<i2", ">i2", "<u2"])
@pytest.mark.parametrize(
    "layout",
    ["", ", strided<[?, ?], offset: ?>", ", strided<[?, 2], offset: 5>", ", strided<[1, 2]>"],
)
def test_a_memref_of_any_strides_is_changed_in_place(layout, dtype):
    for pick in (
        lambda whole: whole.reshape(-1)[3:9].reshape(2, 3),
        lambda whole: whole[:3, 1:3].T,
        lambda whole: whole[3::-2, ::-2],
        lambda whole: whole[1:3, ::2],
    ):
        whole, expected = (np.arange(-9, 15).astype(dtype).reshape(4, 6) for _ in range(2))
        pick(expected)[...] *= 2
        tw.run(doubling(f"memref<?x3xi16{layout}>"), pick(whole))
        assert whole.tolist() == expected.tolist()


def test_a_wave_takes_and_gives_a_value_for_each_lane():
    text = """func.func @main(%own: index, %common: index) -> (index, index) {
        %lane = gpu.lane_id
        %sum = arith.addi %own, %lane : index
        return %sum, %common : index, index
    }"""
    sums, common = tw.run(text, np.arange(32), 5)
    assert (sums.tolist(), common.tolist()) == (list(range(0, 64, 2)), [5] * 32)


def test_arguments_may_alias():
    text = """func.func @main(%a: memref<2xi8>, %b: memref<2xi8>, %x: i8) -> i8 {
        affine.store %x, %a[1] : memref<2xi8>
        %y = affine.load %b[0] : memref<2xi8>
        return %y : i8
    }"""
    array = np.zeros(3, np.int8)
    assert tw.run(text, array[:2], array[1:], 7) == 7


def test_a_copy_that_did_not_change_is_not_written_back():
    text = """func.func @main(%a: memref<1xi8>, %b: memref<2xi8>, %x: i8) {
        affine.store %x, %a[0] : memref<1xi8>
        return
    }"""
    array = np.zeros(3, np.int8)
    tw.run(text, array[:1], array[::2], 7)
    assert array.tolist() == [7, 0, 0]


def test_a_read_only_array_can_only_be_read():
    array = np.broadcast_to(np.int16(1), (2, 3))
    assert tw.run(identity("memref<2x3xi16>"), array).tolist() == array.tolist()
    expect_fault(doubling("memref<2x3xi16>"), "constant", array)


def test_nothing_undefined_comes_out():
    text = """func.func @main(%a: memref<f32>) -> f32 {
        %fresh = memref.alloc() : memref<f32>
        %x = memref.load %fresh[] : memref<f32>
        // memref.store %x, %a[] : memref<f32>
        return %x : f32
    }"""
    array, cause = np.ones((), np.float32), "uninitialized memory from memref.alloc at line 2"
    assert expect_fault(text, f"result 0 depends on {cause}", array).diagnostic.position.line == 5
    expect_fault(text.replace("//", ""), f"argument 0 of @main depends on {cause}", array)


def test_output_goes_to_stdout_even_before_an_error(capsys):
    with pytest.raises(tw.Error, match="unreachable"):
        tw.run(main('vector.print str "hello"\nscf.execute_region { ub.unreachable }'))
    assert capsys.readouterr().out == "hello"


@pytest.mark.parametrize(
    ("type", "given", "message"),
    [
        ("i8", 256, "256 does not fit"),
        ("i64", 2**64, "does not fit"),
        ("i8", 1.0, "values of dtype float64"),
        ("f32", "1", "not str"),
        ("f32", None, "not NoneType"),
        ("f32", 1j, "values of dtype"),
        ("f32", [1], r"shape \(1,\)"),
        ("vector<2xf32>", [[1], 2], "cannot be read as a NumPy array"),
        ("memref<1xf32>", [1.0], "must be a NumPy array"),
        ("memref<1xf32>", np.ones(1), "needs dtype float32, not float64"),
        ("memref<1xi32>", np.ones(1, np.int64), "needs dtype int32"),
        ("memref<?x2xf64>", np.ones((2, 3)), r"shape \(2, 3\)"),
        ("memref<1xi4>", np.int8([16]), "16 does not fit"),
        ("complex<f32>", 1, "cannot be run"),
        ("(i8) -> ()", 1, "cannot be run"),
    ],
)
def test_wrong_arguments(type, given, message):
    with pytest.raises(tw.Error, match=message):
        tw.run(f"func.func @main(%a: {type}) {{ return }}", given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entry": "other"}, "no function @other: choose the entry from main"),
        ({"vscale": 0}, "vscale must be a positive integer"),
        ({"max_steps": 1.5}, "max_steps must be"),
        ({"max_memory": True}, "max_memory must be"),
        ({"numerics": "v100"}, "choose from a100, h100"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(tw.Error, match=message):
        tw.run(main(""), **options)


def test_wrong_calls():
    with pytest.raises(tw.Error, match=r"@main takes \(i8\), but was given 0"):
        tw.run(identity("i8"))
    with pytest.raises(tw.Error, match="must be MLIR text"):
        tw.run(b"")


def test_a_tensor_keeps_its_value_when_its_array_is_written_as_a_memref():
    text = """
    func.func @main(%t: tensor<1xf32>, %m: memref<1xf32>) -> tensor<1xf32> {
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      memref.store %zero, %m[%c0] : memref<1xf32>
      return %t : tensor<1xf32>
    }"""
    array = np.float32([5])
    assert (tw.run(text, array, array).tolist(), array.tolist()) == ([5], [0])
