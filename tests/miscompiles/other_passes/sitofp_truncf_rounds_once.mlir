// PASS: -canonicalize
// ARGUMENTS: 1
func.func @f(%x: i8) -> i32 {
  %tie = arith.constant 0x1000001000000000 : i64
  %low = arith.extui %x : i8 to i64
  %n = arith.ori %tie, %low : i64
  %wide = arith.sitofp %n : i64 to f64
  %narrow = arith.truncf %wide : f64 to f32
  %r = arith.bitcast %narrow : f32 to i32
  return %r : i32
}
