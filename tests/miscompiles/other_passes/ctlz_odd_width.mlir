// PASS: -math-expand-ops
// ARGUMENTS: 1
func.func @f(%x: i24) -> i24 {
  %r = math.ctlz %x : i24
  return %r : i24
}
