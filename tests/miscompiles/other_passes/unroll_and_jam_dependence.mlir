// PASS: -pass-pipeline=builtin.module(func.func(affine-loop-unroll-jam{unroll-jam-factor=2}))
// ARGUMENTS: [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
func.func @f(%m: memref<3x3xi32>) {
  affine.for %i = 1 to 3 {
    affine.for %j = 0 to 2 {
      %x = affine.load %m[%i - 1, %j + 1] : memref<3x3xi32>
      affine.store %x, %m[%i, %j] : memref<3x3xi32>
    }
  }
  return
}
