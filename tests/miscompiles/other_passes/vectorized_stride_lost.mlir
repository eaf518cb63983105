// PASS: -affine-super-vectorize=virtual-vector-size=4
// ARGUMENTS: [0, 1, 2, 3, 4, 5, 6, 7]; 0
func.func @f(%a: memref<8xi32>, %b: memref<4xi32>) {
  affine.for %i = 0 to 4 {
    %x = affine.load %a[2 * %i] : memref<8xi32>
    affine.store %x, %b[%i] : memref<4xi32>
  }
  return
}
