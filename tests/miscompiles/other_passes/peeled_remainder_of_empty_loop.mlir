// PASS: -scf-for-loop-peeling
// ARGUMENTS: 7; 0
func.func @f(%m: memref<index>, %n: index) {
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  scf.for %i = %c5 to %n step %c4 {
    memref.store %i, %m[] : memref<index>
  }
  return
}
