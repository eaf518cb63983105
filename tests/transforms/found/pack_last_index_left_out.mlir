// PASS: -canonicalize
// MLIR-22: wrong. The extract has no index for the last dimension, and element 4 is packed.
func.func @f(%x: vector<32xf4E2M1FN>, %acc: vector<4xf32>, %src: vector<5x1xf8E8M0FNU>, %base: vector<4xf8E8M0FNU>) -> vector<4xf32> {
  %e = vector.extract %src[0] : f8E8M0FNU from vector<5x1xf8E8M0FNU>
  %s = vector.insert %e, %base[0] : f8E8M0FNU into vector<4xf8E8M0FNU>
  %r = amdgpu.scaled_mfma 16x16x128 (%s[0] * %x) * (%s[0] * %x) + %acc : vector<4xf8E8M0FNU>, vector<32xf4E2M1FN>, vector<4xf8E8M0FNU>, vector<32xf4E2M1FN>, vector<4xf32>
  return %r : vector<4xf32>
}
