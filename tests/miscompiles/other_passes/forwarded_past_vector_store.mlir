// PASS: -affine-scalrep
// ARGUMENTS: 0; 1; 2
func.func @f(%m: memref<2xi32>, %x: i32, %v: vector<2xi32>) -> i32 {
  affine.store %x, %m[1] : memref<2xi32>
  affine.vector_store %v, %m[0] : memref<2xi32>, vector<2xi32>
  %r = affine.load %m[1] : memref<2xi32>
  return %r : i32
}
