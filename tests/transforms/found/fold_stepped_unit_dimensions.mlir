// PASS: -fold-memref-alias-ops
// MLIR-22: crashes, in SubViewOp::getDroppedDims. The kept dimension of size 1 has a step of 2.
func.func @f(%m: memref<2x2x2xi32>, %i: index) -> i32 {
  %c0 = arith.constant 0 : index
  %v = memref.subview %m[0, 0, 0] [1, 2, 1] [1, 1, 2] : memref<2x2x2xi32> to memref<2x1xi32, strided<[2, 2]>>
  %r = memref.load %v[%i, %c0] : memref<2x1xi32, strided<[2, 2]>>
  return %r : i32
}
