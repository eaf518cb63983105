// PASS: -test-math-algebraic-simplification
// ARGUMENTS: 127
func.func @f(%x: i8) -> i8 {
  %n = arith.constant -2 : i8
  %r = math.ipowi %x, %n : i8
  return %r : i8
}
