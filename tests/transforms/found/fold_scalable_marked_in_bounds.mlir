// PASS: -fold-memref-alias-ops
// MLIR-22: wrong. A fold of the read, which -canonicalize has too, forgets vscale and sets
// in_bounds. From vscale 2 on, the read passes the end of the memref instead of padding.
func.func @f(%m: memref<4xi32>, %pad: i32) -> vector<[4]xi32> {
  %c0 = arith.constant 0 : index
  %r = vector.transfer_read %m[%c0], %pad : memref<4xi32>, vector<[4]xi32>
  return %r : vector<[4]xi32>
}
