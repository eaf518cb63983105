// PASS: -arith-expand=include-f8e8m0
func.func @f(%x: f8E8M0FNU) -> f32 {
  %r = arith.extf %x : f8E8M0FNU to f32
  return %r : f32
}
