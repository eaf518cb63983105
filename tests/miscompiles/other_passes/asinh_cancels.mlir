// PASS: -math-expand-ops
// ARGUMENTS: -10000.0
func.func @f(%x: f32) -> f32 {
  %r = math.asinh %x : f32
  return %r : f32
}
