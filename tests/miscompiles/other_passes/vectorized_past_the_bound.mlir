// PASS: -affine-super-vectorize=virtual-vector-size=4
// ARGUMENTS: 0; 1
func.func @f(%m: memref<4xi32>, %x: i32) {
  affine.for %i = 0 to 3 {
    affine.store %x, %m[%i] : memref<4xi32>
  }
  return
}
