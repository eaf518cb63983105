// PASS: -canonicalize
func.func @f(%a: vector<2xi32>, %b: vector<2xi32>, %c: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %m = vector.contract {indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>], iterator_types = ["reduction"], kind = #vector.kind<maxsi>} %a, %b, %zero : vector<2xi32>, vector<2xi32> into i32
  %r = arith.addi %m, %c : i32
  return %r : i32
}
