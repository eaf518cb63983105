// PASS: -scf-parallel-loop-fusion
// ARGUMENTS: 0; 1
func.func @f(%a: memref<4xi32>, %x: i32) -> memref<4xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %t = memref.alloc() : memref<4xi32>
  %r = memref.alloc() : memref<4xi32>
  memref.copy %a, %t : memref<4xi32> to memref<4xi32>
  scf.parallel (%i) = (%c0) to (%c4) step (%c1) {
    memref.store %x, %t[%i] : memref<4xi32>
  }
  scf.parallel (%i) = (%c0) to (%c4) step (%c1) {
    %v = vector.load %t[%c3] : memref<4xi32>, vector<1xi32>
    vector.store %v, %r[%i] : memref<4xi32>, vector<1xi32>
  }
  return %r : memref<4xi32>
}
