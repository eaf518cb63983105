// PASS: -convert-vector-to-gpu
// MLIR-22: fails. The loop gains a matrix argument, but the read that it yields is not converted.
func.func @f(%m: memref<32x16xf16>, %pad: f16, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant dense<1.0> : vector<16x16xf16>
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%last = %one, %sum = %one) -> (vector<16x16xf16>, vector<16x16xf16>) {
    %x = vector.transfer_read %m[%i, %c0], %pad {in_bounds = [true, true]} : memref<32x16xf16>, vector<16x16xf16>
    %next = arith.addf %sum, %sum : vector<16x16xf16>
    scf.yield %x, %next : vector<16x16xf16>, vector<16x16xf16>
  }
  vector.transfer_write %r#0, %m[%c0, %c0] {in_bounds = [true, true]} : vector<16x16xf16>, memref<32x16xf16>
  return
}
