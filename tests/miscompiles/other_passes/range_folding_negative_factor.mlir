// PASS: -scf-for-loop-range-folding
// ARGUMENTS: 7
func.func @f(%m: memref<index>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %minus = arith.constant -1 : index
  scf.for %i = %c0 to %c4 step %c1 {
    %j = arith.muli %i, %minus : index
    memref.store %j, %m[] : memref<index>
  }
  return
}
