// PASS: -loop-invariant-subset-hoisting
// ARGUMENTS: 1; 0
func.func @f(%t: tensor<1xi32>, %pad: i32) -> tensor<1xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%u = %t) -> tensor<1xi32> {
    %x = vector.transfer_read %u[%c0], %pad : tensor<1xi32>, vector<2xi32>
    %y = vector.shuffle %x, %x [1, 0] : vector<2xi32>, vector<2xi32>
    %w = vector.transfer_write %y, %u[%c0] : vector<2xi32>, tensor<1xi32>
    scf.yield %w : tensor<1xi32>
  }
  return %r : tensor<1xi32>
}
