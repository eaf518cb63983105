// PASS: -affine-loop-tile=tile-size=2
// ARGUMENTS: [[1, 2, 3, 4], [0, 0, 0, 0], [0, 0, 0, 0]]
func.func @f(%m: memref<3x4xi32>) {
  affine.for %i = 1 to 3 {
    affine.for %j = 0 to 3 {
      %x = affine.load %m[%i - 1, %j + 1] : memref<3x4xi32>
      affine.store %x, %m[%i, %j] : memref<3x4xi32>
    }
  }
  return
}
