// PASS: -canonicalize
func.func @f(%zero: i32) -> tensor<2x2xi32> {
  %ones = arith.constant dense<1> : tensor<3xi32>
  %e = tensor.empty() : tensor<2x2xi32>
  %r = linalg.pack %ones padding_value(%zero : i32) inner_dims_pos = [0] inner_tiles = [2] into %e
      : tensor<3xi32> -> tensor<2x2xi32>
  return %r : tensor<2x2xi32>
}
