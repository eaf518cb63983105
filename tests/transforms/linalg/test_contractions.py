"""Contractions in any spelling reach the kernels of `tw.linear`, and keep their meaning."""

import json
import re
import warnings

import numpy as np
import pytest

import tilewright as tw

from support import linalg_layers as layers, oracles
from support.contraction_spellings import spelling
from support.linalg_layers import numbers

FP4 = "f4E2M1FN"


@pytest.fixture(autouse=True)
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", tw.PerformanceWarning)
        yield


def called(program, target, *arrays):
    return program(*arrays, emulate=target != "host")


def outlined(text, target="host"):
    return tw.compile(text, target=target).emit("mlir", stage="outline-contractions")


def assert_as_interpreted(text, *arrays, target="host"):
    found = called(tw.compile(text, target=target), target, *arrays)
    np.testing.assert_array_equal(found, tw.run(text, *arrays, entry="f"), strict=True)


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.first_tier("host-f32*", "gfx1250*", "sme-*")
@pytest.mark.parametrize(
    ("target", "element", "instruction"),
    [
        ("host", "f32", ""),
        ("host", "i8", ""),
        ("sm_80", "f16", "mma.sync"),
        ("sm_90a", "bf16", "wgmma"),
        ("sm_120a", "f8E4M3FN", r"mma.sync\S*e4m3"),
        ("gfx942", "f32", "v_mfma"),
        ("gfx950", "i8", "v_mfma"),
        ("gfx1250", "f16", "v_wmma"),
        ("sme", "f16", "fmopa"),
    ],
)
def test_a_layer_holds_the_matrix_instruction_and_matches_float64(target, element, instruction):
    text, (arguments, expected) = layers.layer(element), layers.layer_case(element)
    program = tw.compile(text, target=target)
    np.testing.assert_allclose(called(program, target, *arguments), expected, rtol=1e-5, atol=3e-5)
    assert not re.search(r"linalg\.(matmul|fill)|math\.exp", outlined(text, target))
    assert not instruction or re.search(instruction, program.emit("asm"))


def test_a_layer_has_the_bits_of_tw_linear():
    program = tw.compile(layers.layer("f32"))
    for m in 33, 0:
        (x, w, bias), _ = layers.layer_case("f32", m)
        np.testing.assert_array_equal(
            program(x, w, bias), tw.linear(x, w.T, bias=bias, epilogue="silu")
        )


@pytest.mark.first_tier("gfx950*")
@pytest.mark.parametrize(
    ("target", "x", "w", "k", "instruction"),
    [
        ("gfx950", FP4, "f6E3M2FN", 160, r"v_mfma_scale.*op_sel:\[1,1"),
        ("gfx1250", FP4, FP4, 160, "v_cvt_scale_pk"),
        ("sm_120a", "f8E4M3FN", FP4, 75, "block_scale"),
        ("sme", "bf16", "f6E2M3FN", 75, "bfmopa"),
        ("host", "f8E5M2", FP4, 75, ""),
    ],
)
def test_block_scales_reach_the_kernel(target, x, w, k, instruction):
    program = tw.compile(layers.scaled(x, w, k=k), target=target)
    arguments, expected = layers.scaled_case(x, w, k=k)
    np.testing.assert_allclose(called(program, target, *arguments), expected, rtol=1e-5, atol=2e-5)
    assert not instruction or re.search(instruction, program.emit("asm"))


@pytest.mark.parametrize("seed", range(40))
def test_any_spelling_is_outlined_whole(seed):
    left = outlined(spelling(seed).text)
    assert left.count("func.call") == 1
    assert not re.search(r"reduction|arith\.(mul|add|sub)f|trunc|select", left)


@pytest.mark.first_tier("host-1")
@pytest.mark.parametrize(
    ("target", "seed"), [("host", 1), ("host", 7), ("sm_80", 41), ("gfx942", 63), ("sme", 82)]
)
def test_any_spelling_keeps_its_meaning(target, seed):
    case = spelling(seed, ("f16", "bf16", "i8"))
    assert_as_interpreted(case.text, *case.arrays, target=target)


DEQUANTIZED = """
func.func @f(%x: tensor<5x64xbf16>, %w: tensor<3x2x32xf4E2M1FN>, %s: tensor<3x2xf8E8M0FNU>)
    -> tensor<5x3xf32> {
  %empty = tensor.empty() : tensor<3x2x32xbf16>
  %blocks = linalg.generic {
      indexing_maps = [affine_map<(n, b, k) -> (n, b, k)>, affine_map<(n, b, k) -> (n, b)>,
                       affine_map<(n, b, k) -> (n, b, k)>],
      iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%w, %s : tensor<3x2x32xf4E2M1FN>, tensor<3x2xf8E8M0FNU>)
      outs(%empty : tensor<3x2x32xbf16>) {
  ^bb0(%element: f4E2M1FN, %scale: f8E8M0FNU, %unused: bf16):
    %value = arith.scaling_extf %element, %scale : f4E2M1FN, f8E8M0FNU to bf16
    linalg.yield %value : bf16
  } -> tensor<3x2x32xbf16>
  %rows = tensor.collapse_shape %blocks [[0], [1, 2]] : tensor<3x2x32xbf16> into tensor<3x64xbf16>
  %zeros = arith.constant dense<0.0> : tensor<5x3xf32>
  %y = linalg.contract indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
      affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%x, %rows : tensor<5x64xbf16>, tensor<3x64xbf16>)
      outs(%zeros : tensor<5x3xf32>) -> tensor<5x3xf32>
  return %y : tensor<5x3xf32>
}"""


def linears(text, target):
    return json.loads(tw.compile(text, target=target).emit("manifest"))["linears"]


def test_weights_that_another_op_decodes_stay_packed():
    assert [each["weights"] for each in linears(DEQUANTIZED, "gfx1250")] == ["mxfp4"]
    arrays = (
        whole(5, 64, dtype=layers.DTYPES["bf16"]),
        numbers(FP4, 3, 2, 32),
        numbers("f8E8M0FNU", 3, 2),
    )
    assert_as_interpreted(DEQUANTIZED, *arrays, target="gfx1250")


@pytest.mark.parametrize(
    "text",
    [
        layers.scaled(FP4, FP4).replace("floordiv 32", "floordiv 16").replace("x5xf8", "x10xf8"),
        DEQUANTIZED.replace("bf16", "f16"),
    ],
    ids=["blocks of 16", "f16 may overflow"],
)
def test_scales_that_no_format_has_are_applied_first(text):
    assert [each["weights"][:2] for each in linears(text, "gfx950")] != ["mx"]


def matmul(x, w, y, after="", result=None):
    """`after` makes %z from %y."""
    x, w, y = f"tensor<4x6x{x}>", f"tensor<6x5x{w}>", f"tensor<4x5x{y}>"
    return f"""func.func @f(%x: {x}, %w: {w}, %c: {y}) -> ({result or y}) {{
      %y = linalg.matmul ins(%x, %w : {x}, {w}) outs(%c : {y}) -> {y}
      {after or f"return %y : {y}"}
    }}"""


@pytest.mark.parametrize(
    ("target", "types", "reason"),
    [
        ("host", "f16 f16 f16", "it sums in f16"),
        ("host", "i32 i32 i32", "multiplies i32 by i32"),
        ("sme", "f64 f64 f64", "it sums in f64"),
        ("sm_90", "f32 f32 f32", "sm_90 has no kernel that multiplies f32 by f32 exactly"),
        ("sm_80", "f16 bf16 f32", "f16 by bf16"),
    ],
)
def test_what_a_kernel_would_change_is_left_to_loops_with_a_warning(target, types, reason):
    text = matmul(*types.split())
    with pytest.warns(tw.PerformanceWarning, match=f"^<string>:2:12: warning: .*{reason}") as said:
        program = tw.compile(text, target=target)
    assert [each.filename for each in said] == [__file__]
    arrays = [9 * whole(*shape, dtype=np.int32) + 20 for shape in ((4, 6), (6, 5), (4, 5))]
    np.testing.assert_array_equal(program(*arrays, emulate=True), tw.run(text, *arrays, entry="f"))


@pytest.mark.parametrize(("target", "weights"), [("sm_90", "fp8_e4m3"), ("sm_90a", "bf16")])
def test_fp8_is_widened_where_its_sums_would_be_short(target, weights):
    (kernel,) = linears(matmul("f8E4M3FN", "f8E4M3FN", "f32"), target)
    assert kernel["weights"] == weights


def with_body(body):
    return f"""func.func @f(%x: {T}, %w: tensor<5x5xf32>) -> {T} {{
      %y = linalg.generic {{iterator_types = ["parallel", "parallel", "reduction"],
          indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (4 - k, n)>,
                           affine_map<(m, n, k) -> (m, n)>]}}
          ins(%x, %w : {T}, tensor<5x5xf32>) outs(%x : {T}) {{
      ^bb0(%a: f32, %b: f32, %sum: f32):
        %p = arith.mulf %a, %b : f32
        {body}
        linalg.yield %r : f32
      }} -> {T}
      return %y : {T}
    }}"""


@pytest.mark.parametrize(
    ("body", "is_taken"),
    [
        ("%r = arith.subf %sum, %p : f32", True),
        ("%r = math.fma %b, %a, %sum : f32", True),
        ("%r = arith.subf %p, %sum : f32", False),
        ("%r = arith.maximumf %sum, %p : f32", False),
        ("%r = math.fma %sum, %a, %sum : f32", False),
    ],
)
def test_only_a_sum_of_products_is_taken(body, is_taken):
    assert ("func.call" in outlined(with_body(body))) == is_taken
    assert_as_interpreted(with_body(body), whole(4, 5), whole(5, 5), target="gfx942")


def test_a_third_factor_is_not_written_out():
    with pytest.warns(tw.PerformanceWarning, match="joins rows with columns"):
        assert "func.call" not in outlined(with_body("%r = math.fma %p, %a, %sum : f32"))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            """%cut = arith.truncf %p : f32 to f16
            %term = arith.extf %cut : f16 to f32
            %r = arith.addf %sum, %term : f32""",
            "is converted",
        ),
        (
            """%0 = scf.execute_region -> f32 { scf.yield %a : f32 }
            %r = math.fma %0, %b, %sum : f32""",
            "has regions",
        ),
    ],
)
def test_a_product_in_an_unread_form_gets_a_warning(body, reason):
    with pytest.warns(tw.PerformanceWarning, match=reason):
        assert "func.call" not in outlined(with_body(body))


def test_two_outputs_get_a_warning_only_if_rows_meet_columns():
    def sums(row):
        return f"""func.func @f(%x: {T}, %y: tensor<4x4xf32>) -> tensor<4x4xf32> {{
          %r:2 = linalg.generic {{iterator_types = ["parallel", "parallel", "reduction"],
              indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> ({row}, k)>,
                               affine_map<(m, n, k) -> (m, n)>, affine_map<(m, n, k) -> (m, n)>]}}
              ins(%x, %x : {T}, {T}) outs(%y, %y : tensor<4x4xf32>, tensor<4x4xf32>) {{
          ^bb0(%a: f32, %b: f32, %first: f32, %second: f32):
            %p = arith.mulf %a, %b : f32
            %0 = arith.addf %first, %p : f32
            %1 = arith.addf %second, %a : f32
            linalg.yield %0, %1 : f32, f32
          }} -> (tensor<4x4xf32>, tensor<4x4xf32>)
          return %r#0 : tensor<4x4xf32>
        }}"""

    assert "func.call" not in outlined(sums("m"))
    with pytest.warns(tw.PerformanceWarning, match="several outputs"):
        outlined(sums("n"))


def test_a_vector_may_be_a_row_of_a_matrix():
    text = f"""func.func @f(%x: {T}, %y: tensor<4xf32>) -> tensor<4xf32> {{
      %r = linalg.generic {{iterator_types = ["parallel", "reduction"],
          indexing_maps = [affine_map<(n, k) -> (2, k)>, affine_map<(n, k) -> (n, k)>,
                           affine_map<(n, k) -> (n)>]}}
          ins(%x, %x : {T}, {T}) outs(%y : tensor<4xf32>) {{
      ^bb0(%a: f32, %b: f32, %sum: f32):
        %0 = math.fma %a, %b, %sum : f32
        linalg.yield %0 : f32
      }} -> tensor<4xf32>
      return %r : tensor<4xf32>
    }}"""
    assert "func.call" in outlined(text)
    assert_as_interpreted(text, whole(4, 5), whole(4))


def test_the_products_and_their_sum_may_be_two_ops():
    text = f"""!p = tensor<4x5x4xf32>
    !y = tensor<4x4xf32>
    func.func @f(%x: {T}, %y: !y) -> !y {{
      %e = tensor.empty() : !p
      %a = linalg.broadcast ins(%x : {T}) outs(%e : !p) dimensions = [2]
      %b = linalg.transpose ins(%a : !p) outs(%e : !p) permutation = [2, 1, 0]
      %p = linalg.mul ins(%a, %b : !p, !p) outs(%e : !p) -> !p
      %r = linalg.reduce {{arith.addf}} ins(%p : !p) outs(%y : !y) dimensions = [1]
      return %r : !y
    }}"""
    assert "func.call" in outlined(text) and "linalg.mul" not in outlined(text)
    assert_as_interpreted(text, whole(4, 5), whole(4, 4))


def test_a_product_in_device_code_gets_a_warning():
    text = """!m = memref<4x4xf32>
    gpu.module @kernels {
      gpu.func @f(%x: !m, %y: !m) kernel {
        linalg.matmul ins(%x, %x : !m, !m) outs(%y : !m)
        gpu.return
      }
    }"""
    with pytest.warns(tw.PerformanceWarning, match="^<string>:4:9: .*each thread runs it alone"):
        tw.compile(text, target="gfx942")


def test_factors_that_a_call_widens_get_no_warning():
    text = """!h = tensor<4x4xf16>
    !f = tensor<4x4xf32>
    func.func private @widened(%x: !h) -> !f {
      %y = arith.extf %x : !h to !f
      return %y : !f
    }
    func.func @f(%x: !h, %y: !f) -> !f {
      %a = func.call @widened(%x) : (!h) -> !f
      %r = linalg.matmul ins(%a, %a : !f, !f) outs(%y : !f) -> !f
      return %r : !f
    }"""
    assert [each["weights"] for each in linears(text, "sm_80")] == ["f16"]


def test_narrow_integer_sums_wrap():
    text = matmul("i8", "i8", "i8")
    assert "linalg.matmul" not in outlined(text)
    assert_as_interpreted(text, *(numbers("i8", *shape) for shape in ((4, 6), (6, 5), (4, 5))))


T = "tensor<4x5xf32>"
AFTER = {
    "the sums are needed too": (
        f"%z = arith.negf %y : {T}\nreturn %y, %z : {T}, {T}", f"{T}, {T}", "arith.negf",
    ),
    "no kernel has the op": (
        f"%n = arith.negf %y : {T}\n%z = math.floor %n : {T}\nreturn %z : {T}", T, "math.floor",
    ),
    "two paths that meet": (
        f"""%a = arith.negf %y : {T}
        %b = math.absf %y : {T}
        %z = arith.mulf %a, %b : {T}
        return %z : {T}""", T, "",
    ),
    "a reshape between": (
        f"""%e = tensor.expand_shape %y [[0, 1], [2]] output_shape [2, 2, 5]
            : {T} into tensor<2x2x5xf32>
        %z = arith.mulf %e, %e : tensor<2x2x5xf32>
        return %z : tensor<2x2x5xf32>""", "tensor<2x2x5xf32>", "",
    ),
}  # fmt: skip


@pytest.mark.first_tier("a reshape*")
@pytest.mark.parametrize("case", AFTER)
def test_consumers_are_fused_where_they_can_be(case):
    after, result, left = AFTER[case]
    text = matmul("f32", "f32", "f32", after, result)
    assert "".join(re.findall(r"arith\.\w+f\b|math\.\w+", outlined(text))) == left
    assert_as_interpreted(text, whole(4, 6), whole(6, 5), whole(4, 5))


def test_a_convolution_is_a_product_of_its_windows():
    x, w, y = "tensor<2x7x9x3xf32>", "tensor<3x2x3x4xf32>", "tensor<2x3x4x4xf32>"
    text = f"""func.func @f(%x: {x}, %w: {w}, %c: {y}) -> {y} {{
      %y = linalg.conv_2d_nhwc_hwcf {{strides = dense<2> : tensor<2xi64>}}
          ins(%x, %w : {x}, {w}) outs(%c : {y}) -> {y}
      return %y : {y}
    }}"""
    assert "linalg.conv" not in outlined(text)
    assert_as_interpreted(text, whole(2, 7, 9, 3), whole(3, 2, 3, 4), whole(2, 3, 4, 4))


@pytest.mark.parametrize(
    ("target", "stage", "before", "after"),
    [
        ("sm_80", "convert-vector-to-gpu", "vector.contract", "nvgpu.mma.sync"),
        ("sme", "arm-sme-outer-product-fusion", "arm_sme.outerproduct", "arm_sme.fmopa_2way"),
    ],
)
def test_stages_show_the_kernels_and_are_valid_mlir(target, stage, before, after):
    text = tw.compile(layers.layer("f16", m=4), target=target).emit("mlir", stage=stage)
    assert after in text and before not in text
    oracles.mlir_opt(text)
