// PASS: -scf-for-loop-peeling=peel-front
// ARGUMENTS: 7; 0
func.func @f(%m: memref<index>, %n: index) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  scf.for %i = %c0 to %n step %c4 {
    memref.store %i, %m[] : memref<index>
  }
  return
}
