// PASS: -fold-memref-alias-ops
// MLIR-22: wrong. The view is a column, and the folded load runs along a row.
func.func @f(%m: memref<4x4xi32, strided<[1, 4]>>, %k: vector<4xi1>, %others: vector<4xi32>) -> vector<4xi32> {
  %c0 = arith.constant 0 : index
  %v = memref.subview %m[0, 0] [4, 1] [1, 1] : memref<4x4xi32, strided<[1, 4]>> to memref<4xi32, strided<[1]>>
  %r = vector.maskedload %v[%c0], %k, %others : memref<4xi32, strided<[1]>>, vector<4xi1>, vector<4xi32> into vector<4xi32>
  return %r : vector<4xi32>
}
