// PASS: -affine-fold-memref-alias-ops
// MLIR-22: fails. The sizes that it reads inside the loop are not valid in an affine index.
func.func @f(%m: memref<4x?xi32>, %x: i32) {
  %v = memref.collapse_shape %m [[0, 1]] : memref<4x?xi32> into memref<?xi32>
  affine.for %k = 0 to 4 {
    affine.store %x, %v[%k] : memref<?xi32>
  }
  return
}
