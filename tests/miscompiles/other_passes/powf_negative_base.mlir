// PASS: -math-expand-ops
// ARGUMENTS: -2.0
func.func @f(%x: f32) -> f32 {
  %five = arith.constant 5.0 : f32
  %r = math.powf %x, %five : f32
  return %r : f32
}
