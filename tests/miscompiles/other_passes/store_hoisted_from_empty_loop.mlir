// PASS: -affine-loop-invariant-code-motion
// ARGUMENTS: 0; 1; 0
func.func @f(%m: memref<i32>, %x: i32, %n: index) {
  affine.for %i = 0 to %n {
    affine.store %x, %m[] : memref<i32>
  }
  return
}
