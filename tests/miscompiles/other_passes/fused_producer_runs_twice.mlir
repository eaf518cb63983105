// PASS: -affine-loop-fusion=maximal
// ARGUMENTS: 1; 0
func.func @f(%a: memref<2xi32>, %b: memref<2x2xi32>) {
  affine.for %i = 0 to 2 {
    %x = affine.load %a[%i] : memref<2xi32>
    %y = arith.addi %x, %x : i32
    affine.store %y, %a[%i] : memref<2xi32>
  }
  affine.for %j = 0 to 2 {
    affine.for %i = 0 to 2 {
      %p = affine.load %a[%i] : memref<2xi32>
      affine.store %p, %b[%j, %i] : memref<2x2xi32>
    }
  }
  return
}
