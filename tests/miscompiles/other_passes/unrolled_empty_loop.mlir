// PASS: -pass-pipeline=builtin.module(func.func(affine-loop-unroll{unroll-factor=4}))
// ARGUMENTS: 7; 0
func.func @f(%m: memref<index>, %n: index) {
  affine.for %i = 5 to %n {
    affine.store %i, %m[] : memref<index>
  }
  return
}
