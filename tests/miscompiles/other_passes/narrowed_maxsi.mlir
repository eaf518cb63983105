// PASS: -arith-int-range-narrowing=int-bitwidths-supported=8
// ARGUMENTS: -1; 0
func.func @f(%x: i8, %y: i8) -> i32 {
  %a = arith.extui %x : i8 to i32
  %b = arith.extui %y : i8 to i32
  %r = arith.maxsi %a, %b : i32
  return %r : i32
}
