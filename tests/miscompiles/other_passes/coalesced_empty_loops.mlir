// PASS: -affine-loop-coalescing
// ARGUMENTS: 7; 1
func.func @f(%m: memref<index>, %n: index) {
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  scf.for %i = %c3 to %n step %c1 {
    scf.for %j = %c3 to %n step %c1 {
      memref.store %n, %m[] : memref<index>
    }
  }
  return
}
