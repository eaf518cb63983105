// A transformer's steps other than its matmuls, spelt as front ends do: kept dimensions of size 1,
// an unused position beside the maximum, powers for squares, and one private function.
#all = affine_map<(b, s, d) -> (b, s, d)>
#row = affine_map<(b, s, d) -> (b, s, 0)>
#flat = affine_map<(b, s, d) -> (b, s)>
#column = affine_map<(b, s, d) -> (d)>
!X = tensor<1x?x40xf32>
!Half = tensor<1x?x20xf32>
!Rows = tensor<1x?x1xf32>

func.func private @negated(%x: !Half) -> !Half {
  %y = arith.negf %x : !Half
  return %y : !Half
}

func.func @f(%ids: tensor<1x?xi64>, %table: tensor<9x40xbf16>, %gain: tensor<40xf32>) -> !X {
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant 0xFF800000 : f32
  %forty = arith.constant 40.0 : f32
  %two = arith.constant 2 : i64
  %n = tensor.dim %ids, %c1 : tensor<1x?xi64>
  %like = tensor.empty(%n) : !X
  %rows = tensor.empty(%n) : !Rows
  %zeros = linalg.fill ins(%zero : f32) outs(%rows : !Rows) -> !Rows

  %x = linalg.generic {indexing_maps = [#flat, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%ids : tensor<1x?xi64>) outs(%like : !X) {
  ^bb0(%id: i64, %out: f32):
    %i = arith.index_cast %id : i64 to index
    %d = linalg.index 2 : index
    %is_inside = arith.cmpi ult, %i, %c9 : index
    cf.assert %is_inside, "no such token"
    %narrow = tensor.extract %table[%i, %d] : tensor<9x40xbf16>
    %y = arith.extf %narrow : bf16 to f32
    linalg.yield %y : f32
  } -> !X

  // RMS norm
  %squares = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%x : !X) outs(%like : !X) {
  ^bb0(%in: f32, %out: f32):
    %exponent = arith.sitofp %two : i64 to f32
    %y = math.powf %in, %exponent : f32
    linalg.yield %y : f32
  } -> !X
  %sums = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%squares : !X) outs(%zeros : !Rows) {
  ^bb0(%in: f32, %out: f32):
    %y = arith.addf %in, %out : f32
    linalg.yield %y : f32
  } -> !Rows
  %factors = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%sums : !Rows) outs(%rows : !Rows) {
  ^bb0(%in: f32, %out: f32):
    %mean = arith.divf %in, %forty : f32
    %y = math.rsqrt %mean : f32
    linalg.yield %y : f32
  } -> !Rows
  %normed = linalg.generic {indexing_maps = [#all, #row, #column, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%x, %factors, %gain : !X, !Rows, tensor<40xf32>) outs(%like : !X) {
  ^bb0(%in: f32, %factor: f32, %g: f32, %out: f32):
    %unit = arith.mulf %in, %factor : f32
    %y = arith.mulf %unit, %g : f32
    linalg.yield %y : f32
  } -> !X

  // The halves change places, as in a rotary embedding.
  %first = tensor.extract_slice %normed[0, 0, 0] [1, %n, 20] [1, 1, 1] : !X to !Half
  %second = tensor.extract_slice %normed[0, 0, 20] [1, %n, 20] [1, 1, 1] : !X to !Half
  %minus = call @negated(%second) : (!Half) -> !Half
  %turned = tensor.concat dim(2) %minus, %first : (!Half, !Half) -> !X
  %z = arith.addf %turned, %normed : !X

  // Log-softmax
  %flat = tensor.empty(%n) : tensor<1x?xf32>
  %start = linalg.fill ins(%lowest : f32) outs(%flat : tensor<1x?xf32>) -> tensor<1x?xf32>
  %largest, %where = linalg.generic {indexing_maps = [#all, #flat, #flat], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%z : !X) outs(%start, %ids : tensor<1x?xf32>, tensor<1x?xi64>) {
  ^bb0(%in: f32, %best: f32, %at: i64):
    %d = linalg.index 2 : index
    %here = arith.index_cast %d : index to i64
    %y = arith.maximumf %in, %best : f32
    %is_better = arith.cmpf ogt, %in, %best : f32
    %new = arith.select %is_better, %here, %at : i64
    linalg.yield %y, %new : f32, i64
  } -> (tensor<1x?xf32>, tensor<1x?xi64>)
  %kept = tensor.expand_shape %largest [[0], [1, 2]] output_shape [1, %n, 1] : tensor<1x?xf32> into !Rows
  %shifted = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%z, %kept : !X, !Rows) outs(%like : !X) {
  ^bb0(%in: f32, %max: f32, %out: f32):
    %y = arith.subf %in, %max : f32
    linalg.yield %y : f32
  } -> !X
  %powers = linalg.exp ins(%shifted : !X) outs(%like : !X) -> !X
  %totals = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%powers : !X) outs(%zeros : !Rows) {
  ^bb0(%in: f32, %out: f32):
    %y = arith.addf %in, %out : f32
    linalg.yield %y : f32
  } -> !Rows
  %logs = linalg.log ins(%totals : !Rows) outs(%rows : !Rows) -> !Rows
  %r = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%shifted, %logs : !X, !Rows) outs(%like : !X) {
  ^bb0(%in: f32, %log: f32, %out: f32):
    %y = arith.subf %in, %log : f32
    linalg.yield %y : f32
  } -> !X
  return %r : !X
}
