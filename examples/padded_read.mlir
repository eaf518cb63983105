// The read starts two elements before the end of a row, so its last two lanes are padding.
func.func @read(%flat: memref<8xf32>) -> vector<4xf32> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %padding = arith.constant -1.0 : f32
  %rows = memref.expand_shape %flat [[0, 1]] output_shape [2, 4] : memref<8xf32> into memref<2x4xf32>
  %v = vector.transfer_read %rows[%c0, %c2], %padding : memref<2x4xf32>, vector<4xf32>
  return %v : vector<4xf32>
}
