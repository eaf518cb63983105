// PASS: -fold-memref-alias-ops
// MLIR-22: fails. It loads a 2-D vector from the 1-D source.
func.func @f(%m: memref<8xi32>) -> vector<2x4xi32> {
  %c0 = arith.constant 0 : index
  %v = memref.expand_shape %m [[0, 1]] output_shape [2, 4] : memref<8xi32> into memref<2x4xi32>
  %r = vector.load %v[%c0, %c0] : memref<2x4xi32>, vector<2x4xi32>
  return %r : vector<2x4xi32>
}
