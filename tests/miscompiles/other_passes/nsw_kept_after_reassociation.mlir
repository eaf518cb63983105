// PASS: -canonicalize
func.func @f(%x: i8) -> i8 {
  %k = arith.constant 100 : i8
  %a = arith.addi %x, %k overflow<nsw> : i8
  %r = arith.addi %a, %k overflow<nsw> : i8
  return %r : i8
}
