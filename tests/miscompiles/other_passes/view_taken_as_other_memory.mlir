// PASS: -affine-loop-invariant-code-motion
// ARGUMENTS: 1
func.func @f(%m: memref<4xi32>) {
  %view = memref.cast %m : memref<4xi32> to memref<?xi32>
  affine.for %i = 0 to 4 {
    %x = affine.load %view[0] : memref<?xi32>
    %y = arith.addi %x, %x : i32
    affine.store %y, %m[%i] : memref<4xi32>
  }
  return
}
