// PASS: -convert-vector-to-gpu
// MLIR-22: fails. It multiplies matrices of i32, which only an accumulator may hold.
func.func @f(%m: memref<16x16xi32>, %pad: i32) {
  %c0 = arith.constant 0 : index
  %a = vector.transfer_read %m[%c0, %c0], %pad {in_bounds = [true, true]} : memref<16x16xi32>, vector<16x16xi32>
  %b = arith.constant dense<2> : vector<16x16xi32>
  %c = arith.constant dense<0> : vector<16x16xi32>
  %d = vector.contract {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"]} %a, %b, %c : vector<16x16xi32>, vector<16x16xi32> into vector<16x16xi32>
  vector.transfer_write %d, %m[%c0, %c0] {in_bounds = [true, true]} : vector<16x16xi32>, memref<16x16xi32>
  return
}
