// y = relu(x @ w.T) for one 16 x 16 tile of y: a GEMM microkernel with a fused epilogue.
func.func @gemm_relu(%x: memref<16x64xf16>, %w: memref<16x64xf16>, %y: memref<16x16xf32>) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %pad = arith.constant 0.0 : f16
  %zero = arith.constant dense<0.0> : vector<16x16xf32>
  %sum = scf.for %k = %c0 to %c64 step %c16 iter_args(%acc = %zero) -> vector<16x16xf32> {
    %a = vector.transfer_read %x[%c0, %k], %pad {in_bounds = [true, true]}
        : memref<16x64xf16>, vector<16x16xf16>
    %b = vector.transfer_read %w[%c0, %k], %pad {in_bounds = [true, true]}
        : memref<16x64xf16>, vector<16x16xf16>
    %next = vector.contract {
        indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                         affine_map<(m, n, k) -> (m, n)>],
        iterator_types = ["parallel", "parallel", "reduction"]}
        %a, %b, %acc : vector<16x16xf16>, vector<16x16xf16> into vector<16x16xf32>
    scf.yield %next : vector<16x16xf32>
  }
  %relu = arith.maximumf %sum, %zero : vector<16x16xf32>
  vector.transfer_write %relu, %y[%c0, %c0] {in_bounds = [true, true]}
      : vector<16x16xf32>, memref<16x16xf32>
  return
}
