memref.global "private" constant @table : memref<2x3xi32> = dense<[[1, 2, 3], [4, 5, -6]]>
memref.global @ones : memref<2x2xf32> = dense<1.0>
func.func private @printMemrefF32(memref<*xf32>)
func.func private @printMemrefI32(memref<*xi32>)

func.func @counting(%rows: index, %columns: index) -> memref<?x?xf32> {
  %m = memref.alloc(%rows, %columns) {alignment = 128} : memref<?x?xf32>
  affine.for %i = 0 to %rows {
    affine.for %j = 0 to %columns {
      %n = affine.apply affine_map<(i, j) -> (i * 10 + j)>(%i, %j)
      %bits = arith.index_cast %n : index to i32
      %x = arith.sitofp %bits : i32 to f32
      affine.store %x, %m[%i, %j] : memref<?x?xf32>
    }
  }
  return %m : memref<?x?xf32>
}

func.func @odd_columns(%m: memref<?x?xf32>, %row: index) -> memref<3xf32, strided<[2], offset: ?>> {
  %v = memref.subview %m[%row, 1] [1, 3] [1, 2]
      : memref<?x?xf32> to memref<3xf32, strided<[2], offset: ?>>
  return %v : memref<3xf32, strided<[2], offset: ?>>
}

func.func @show(%m: memref<?x?xf32, strided<[?, ?], offset: ?>>) {
  %u = memref.cast %m : memref<?x?xf32, strided<[?, ?], offset: ?>> to memref<*xf32>
  call @printMemrefF32(%u) : (memref<*xf32>) -> ()
  return
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c6 = arith.constant 6 : index
  %m = call @counting(%c4, %c6) : (index, index) -> memref<?x?xf32>
  %odd = call @odd_columns(%m, %c2) : (memref<?x?xf32>, index) -> memref<3xf32, strided<[2], offset: ?>>
  %u = memref.cast %odd : memref<3xf32, strided<[2], offset: ?>> to memref<*xf32>
  call @printMemrefF32(%u) : (memref<*xf32>) -> ()
  %rank = memref.rank %u : memref<*xf32>
  %length = memref.dim %u, %c0 : memref<*xf32>
  vector.print %rank : index
  vector.print %length : index

  %t = memref.transpose %m (i, j) -> (j, i) : memref<?x?xf32> to memref<?x?xf32, strided<[1, ?]>>
  %any = memref.cast %t : memref<?x?xf32, strided<[1, ?]>> to memref<?x?xf32, strided<[?, ?], offset: ?>>
  call @show(%any) : (memref<?x?xf32, strided<[?, ?], offset: ?>>) -> ()
  %copy = memref.alloca(%c6) : memref<?x4xf32>
  memref.copy %t, %copy : memref<?x?xf32, strided<[1, ?]>> to memref<?x4xf32>
  %flat = memref.collapse_shape %copy [[0, 1]] : memref<?x4xf32> into memref<?xf32>
  %cube = memref.expand_shape %flat [[0, 1, 2]] output_shape [2, %c4, 3] : memref<?xf32> into memref<2x?x3xf32>
  %whole = memref.cast %cube : memref<2x?x3xf32> to memref<*xf32>
  call @printMemrefF32(%whole) : (memref<*xf32>) -> ()
  %base, %offset, %size, %stride = memref.extract_strided_metadata %odd
      : memref<3xf32, strided<[2], offset: ?>> -> memref<f32>, index, index, index
  vector.print %offset : index
  memref.dealloc %m : memref<?x?xf32>

  %table = memref.get_global @table : memref<2x3xi32>
  %bytes = memref.alloc() : memref<32xi8>
  %words = memref.view %bytes[%c4][%c2] : memref<32xi8> to memref<?x3xi32>
  memref.copy %table, %words : memref<2x3xi32> to memref<?x3xi32>
  %more = memref.realloc %bytes : memref<32xi8> to memref<64xi8>
  %tail = vector.load %more[%c4] : memref<64xi8>, vector<24xi8>
  vector.print %tail : vector<24xi8>
  %shown = memref.cast %table : memref<2x3xi32> to memref<*xi32>
  call @printMemrefI32(%shown) : (memref<*xi32>) -> ()

  %ones = memref.get_global @ones : memref<2x2xf32>
  %half = arith.constant 0.5 : f32
  %old = memref.atomic_rmw addf %half, %ones[%c1, %c1] : (f32, memref<2x2xf32>) -> f32
  vector.print %old : f32
  %shape = memref.alloca() : memref<1xindex>
  memref.store %c4, %shape[%c0] : memref<1xindex>
  %four = memref.reshape %ones(%shape) : (memref<2x2xf32>, memref<1xindex>) -> memref<4xf32>
  %all = vector.load %four[%c0] : memref<4xf32>, vector<4xf32>
  vector.print %all : vector<4xf32>
  return
}
