"""Layers written in linalg, and what they compute in float64."""

import ml_dtypes
import numpy as np

DTYPES = {
    **{"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "i8": np.int8},
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
    "f6E2M3FN": ml_dtypes.float6_e2m3fn,
    "f6E3M2FN": ml_dtypes.float6_e3m2fn,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
}

_SILU = """
    %one = arith.constant 1.0 : f32
    %negated = arith.negf %z : f32
    %power = math.exp %negated : f32
    %divisor = arith.addf %power, %one : f32
    %silu = arith.divf %z, %divisor : f32
    linalg.yield %silu : f32"""


def silu(z):
    with np.errstate(over="ignore"):
        return z / (1 + np.exp(-z))


def numbers(element, *shape, seed=0):
    rng = np.random.default_rng([seed, *shape])
    if element == "i8":
        return rng.integers(-128, 128, shape, np.int8)
    if element == "f8E8M0FNU":
        return (2.0 ** rng.integers(-4, 2, shape)).astype(DTYPES[element])
    return rng.standard_normal(shape).astype(DTYPES[element])


def layer(element, n=47, k=160, m="?"):
    """silu(x[m, k] @ w[k, n] + bias). Integers are summed in i32, and then scaled down."""
    sums, y = ("i32" if element == "i8" else "f32"), f"tensor<{m}x{n}xf32>"
    add = "%z = arith.addf %sum, %b : f32"
    if element == "i8":
        add = """%whole = arith.addi %sum, %b : i32
    %float = arith.sitofp %whole : i32 to f32
    %step = arith.constant 0x37800000 : f32
    %z = arith.mulf %float, %step : f32"""
    x, w, s = f"tensor<{m}x{k}x{element}>", f"tensor<{k}x{n}x{element}>", f"tensor<{m}x{n}x{sums}>"
    size = "%m" * (m == "?")
    return f"""
func.func @layer(%x: {x}, %w: {w}, %bias: tensor<{n}x{sums}>) -> {y} {{
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : {x}
  %zero = arith.constant {"0" if element == "i8" else "0.0"} : {sums}
  %empty = tensor.empty({size}) : {s}
  %zeros = linalg.fill ins(%zero : {sums}) outs(%empty : {s}) -> {s}
  %sums = linalg.matmul ins(%x, %w : {x}, {w}) outs(%zeros : {s}) -> {s}
  %out = tensor.empty({size}) : {y}
  %y = linalg.generic {{
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>,
                       affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}}
      ins(%sums, %bias : {s}, tensor<{n}x{sums}>) outs(%out : {y}) {{
  ^bb0(%sum: {sums}, %b: {sums}, %unused: f32):
    {add}{_SILU}
  }} -> {y}
  return %y : {y}
}}"""


def layer_case(element, m=33, n=47, k=160):
    """The arguments, and the result."""
    x, w, bias = numbers(element, m, k), numbers(element, k, n, seed=1), numbers("f32", n)
    bias = (bias * 1000).astype(np.int32) if element == "i8" else bias
    z = x.astype("f8") @ w.astype("f8") + bias
    return (x, w, bias), silu(z * 2.0**-16 if element == "i8" else z)


def scaled(x_element, w_element, n=47, k=160):
    """x[?, k] @ w[n, k].T, with a scale for each 32 of k. An x of 16 bits ignores its own."""
    blocks, y = -(-k // 32), f"tensor<?x{n}xf32>"
    x, w = f"tensor<?x{k}x{x_element}>", f"tensor<{n}x{k}x{w_element}>"
    types = f"{x}, tensor<?x{blocks}xf8E8M0FNU>, {w}, tensor<{n}x{blocks}xf8E8M0FNU>".split(", ")
    lhs = f"arith.scaling_extf %a, %sa : {x_element}, f8E8M0FNU to f32"
    if x_element in ("bf16", "f16"):
        lhs = f"arith.extf %a : {x_element} to f32"
    return f"""
func.func @scaled(%x: {x}, %xs: {types[1]}, %w: {w}, %ws: {types[3]}) -> {y} {{
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : {x}
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%m) : {y}
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : {y}) -> {y}
  %y = linalg.generic {{
      indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (i, k floordiv 32)>,
                       affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (j, k floordiv 32)>,
                       affine_map<(i, j, k) -> (i, j)>],
      iterator_types = ["parallel", "parallel", "reduction"]}}
      ins(%x, %xs, %w, %ws : {", ".join(types)}) outs(%zeros : {y}) {{
  ^bb0(%a: {x_element}, %sa: f8E8M0FNU, %b: {w_element}, %sb: f8E8M0FNU, %sum: f32):
    %lhs = {lhs}
    %rhs = arith.scaling_extf %b, %sb : {w_element}, f8E8M0FNU to f32
    %product = arith.mulf %lhs, %rhs : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  }} -> {y}
  return %y : {y}
}}"""


def scaled_case(x_element, w_element, m=33, n=47, k=160):
    x, w = numbers(x_element, m, k), numbers(w_element, n, k, seed=1)
    xs, ws = (numbers("f8E8M0FNU", rows, -(-k // 32)) for rows in (m, n))
    lhs, rhs = (a.astype("f8") * s.astype("f8").repeat(32, 1)[:, :k] for a, s in ((x, xs), (w, ws)))
    return (x, xs, w, ws), (x.astype("f8") if x.itemsize > 1 else lhs) @ rhs.T
