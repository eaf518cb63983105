// PASS: -scf-parallel-loop-tiling="parallel-loop-tile-sizes=2 no-min-max-bounds"
// ARGUMENTS: 0; 1
func.func @f(%m: memref<7xi32>, %x: i32) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c7 = arith.constant 7 : index
  scf.parallel (%i) = (%c0) to (%c7) step (%c3) {
    memref.store %x, %m[%i] : memref<7xi32>
  }
  return
}
