func.func @main() {
  %n = arith.constant 7 : index
  %c0 = arith.constant 0 : index
  %m = memref.alloca() : memref<16xindex>
  %total = affine.for %i = max affine_map<()[n] -> (-5, n - 20)>()[%n]
      to min affine_map<()[n] -> (n, 9)>()[%n] step 2 iter_args(%sum = %c0) -> index {
    %x = affine.apply affine_map<(i)[n] -> (i floordiv 3 * 100 + i ceildiv 2 * 10 + i mod 4 + n)>(%i)[%n]
    %y = affine.if affine_set<(i) : (i + 1 >= 0, i mod 3 == 0)>(%i) -> index {
      affine.yield %n : index
    } else {
      affine.yield %x : index
    }
    affine.store %y, %m[(%i + 5) floordiv 2] : memref<16xindex>
    %next = arith.addi %sum, %y : index
    affine.yield %next : index
  }
  vector.print %total : index
  %first = affine.vector_load %m[1] : memref<16xindex>, vector<5xindex>
  vector.print %first : vector<5xindex>

  %r:2 = affine.parallel (%i, %j) = (0, 1) to (3, min(symbol(%n), 6)) step (1, 2)
      reduce ("addi", "ori") -> (i32, i32) {
    %at = affine.linearize_index [%i, %j] by (3, %n) : index
    %parts:3 = affine.delinearize_index %at into (2, 3) : index, index, index
    %least = affine.min affine_map<(a, b) -> (a + 1, b)>(%parts#0, %parts#2)
    %x = arith.index_cast %least : index to i32
    %y = arith.index_cast %parts#0 : index to i32
    affine.yield %x, %y : i32, i32
  }
  vector.print %r#0 : i32
  vector.print %r#1 : i32
  return
}
