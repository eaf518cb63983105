// PASS: -fold-memref-alias-ops
// MLIR-22: fails. The merged subview has a static offset, and keeps a type with a dynamic one.
func.func @f(%m: memref<8xi32>) -> memref<2xi32, strided<[1], offset: ?>> {
  %c1 = arith.constant 1 : index
  %a = memref.subview %m[%c1] [4] [1] : memref<8xi32> to memref<4xi32, strided<[1], offset: ?>>
  %b = memref.subview %a[1] [2] [1] : memref<4xi32, strided<[1], offset: ?>> to memref<2xi32, strided<[1], offset: ?>>
  return %b : memref<2xi32, strided<[1], offset: ?>>
}
