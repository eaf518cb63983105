// PASS: -convert-vector-to-gpu
// MLIR-22: fails. The sum that is a factor is given the role "COp".
func.func @f(%m: memref<16x16xf16>, %pad: f16) {
  %c0 = arith.constant 0 : index
  %x = vector.transfer_read %m[%c0, %c0], %pad {in_bounds = [true, true]} : memref<16x16xf16>, vector<16x16xf16>
  %a = arith.addf %x, %x : vector<16x16xf16>
  %b = arith.constant dense<2.0> : vector<16x16xf16>
  %c = arith.constant dense<0.0> : vector<16x16xf16>
  %d = vector.contract {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"]} %a, %b, %c : vector<16x16xf16>, vector<16x16xf16> into vector<16x16xf16>
  vector.transfer_write %d, %m[%c0, %c0] {in_bounds = [true, true]} : vector<16x16xf16>, memref<16x16xf16>
  return
}
