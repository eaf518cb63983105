// PASS: -canonicalize
// ARGUMENTS: 300
func.func @f(%x: index) -> index {
  %narrow = arith.index_cast %x : index to i8
  %r = arith.index_cast %narrow : i8 to index
  return %r : index
}
