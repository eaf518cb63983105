func.func @f(%0: index, %1: index) -> index {
  %2 = affine.apply affine_map<(d0)[s0, s1] -> (((((d0 + s0) * s1) + ((d0 mod s0) * -1)) + (7 ceildiv s1)))>(%0)[%1, %0]
  func.return %2 : index
}
// -----
func.func @f(%0: index, %1: index) -> (index, index, index) {
  %2, %3, %4 = affine.delinearize_index %0 into (%1, 4) : index, index, index
  func.return %2, %3, %4 : index, index, index
}
// -----
func.func @f(%0: index, %1: f32, %2: index) -> f32 {
  %3 = affine.for %k = -2 to affine_map<(d0) -> (d0)>(%0) iter_args(%sum = %1) -> (f32) {
    %r = affine.if affine_set<(d0)[s0] : (((d0 * -1) + s0) >= 0, (d0 mod 2) == 0)>(%k)[%2] -> (f32) {
      affine.yield %sum : f32
    } else {
      affine.yield %1 : f32
    }
    affine.yield %r : f32
  }
  func.return %3 : f32
}
// -----
func.func @f(%0: index, %1: index, %2: memref<8x8xf32>, %3: f32) {
  affine.for %k = max affine_map<(d0)[s0] -> (d0, s0)>(%0)[%1] to %1 step 2 {
    affine.prefetch %2[%k, 3], read, locality<2>, data : memref<8x8xf32>
    %v = affine.vector_load %2[%k, %k] : memref<8x8xf32>, vector<4xf32>
    affine.vector_store %v, %2[0, %k * -1 + 4] : memref<8x8xf32>, vector<4xf32>
    %twice = arith.addi %1, %1 : index
    affine.store %3, %2[%k * symbol(%twice), 0] {other} : memref<8x8xf32>
  }
  func.return
}
// -----
func.func @f(%0: index, %1: index) -> index {
  %2 = affine.linearize_index [%0, %1] by (4) {other} : index
  func.return %2 : index
}
// -----
func.func @f(%0: index) -> index {
  %1 = affine.max affine_map<()[s0] -> (s0, -1)>()[%0]
  func.return %1 : index
}
// -----
func.func @f(%0: index) -> index {
  %1 = affine.min affine_map<(d0) -> (((d0 * -1) floordiv 2), 2)>(%0) {other}
  func.return %1 : index
}
// -----
func.func @f() {
  affine.parallel (%a) = (0) to (4) {
  }
  func.return
}
// -----
func.func @f(%0: index, %1: index, %2: memref<8x8xf32>) -> (f32, f32) {
  %3, %4 = affine.parallel (%a, %b) = (max(0, %0), 0) to (min(symbol(%1), 8, %0 + 1), %1) step (2, 1) reduce ("addf", "mulf") -> (f32, f32) {
    %v = affine.load %2[(%a + symbol(%1)) * 2, %b floordiv 2 + ((%a + %b) mod 3) * -1] : memref<8x8xf32>
    affine.yield %v, %v : f32, f32
  } {other}
  func.return %3, %4 : f32, f32
}
// -----
func.func @f() {
  amdgpu.lds_barrier
  func.return
}
// -----
func.func @f(%0: i64, %1: i64, %2: vector<4xi32>) -> vector<4xi32> {
  %3 = amdgpu.mfma 16x16x32 %0 * %1 + %2 blgp = none : i64, i64, vector<4xi32>
  func.return %3 : vector<4xi32>
}
// -----
func.func @f(%0: vector<16xf6E2M3FN>, %1: vector<4xf8E8M0FNU>) -> vector<16xbf16> {
  %2 = amdgpu.scaled_ext_packed_matrix {note} %0 scale(%1) blockSize(32) firstScaleLane(16) firstScaleByte(2) : vector<16xf6E2M3FN>, vector<4xf8E8M0FNU> -> vector<16xbf16>
  func.return %2 : vector<16xbf16>
}
// -----
func.func @f(%0: vector<32xf6E3M2FN>, %1: vector<32xf8E4M3FN>, %2: vector<16xf32>, %3: f8E8M0FNU, %4: vector<4xf8E8M0FNU>) -> vector<16xf32> {
  %5 = amdgpu.scaled_mfma 32x32x64 (%3[0] * %0) * (%4[1] * %1) + %2 {note} : f8E8M0FNU, vector<32xf6E3M2FN>, vector<4xf8E8M0FNU>, vector<32xf8E4M3FN>, vector<16xf32>
  func.return %5 : vector<16xf32>
}
// -----
func.func @f(%0: vector<2xf32>, %1: vector<2xf32>, %2: vector<8xf32>) -> vector<8xf32> {
  %3 = amdgpu.wmma 16x16x4 %0 * %1 + %2 : vector<2xf32>, vector<2xf32>, vector<8xf32>
  func.return %3 : vector<8xf32>
}
// -----
func.func @f(%0: bf16) -> bf16 {
  %1 = arith.addf %0, %0 : bf16
  func.return %1 : bf16
}
// -----
func.func @f(%0: i64) -> (i64, i1) {
  %1, %2 = arith.addui_extended %0, %0 : i64, i1
  func.return %1, %2 : i64, i1
}
// -----
func.func @f(%0: i8) -> i8 {
  %1 = arith.andi %0, %0 : i8
  func.return %1 : i8
}
// -----
func.func @f(%0: i32) -> f32 {
  %1 = arith.bitcast %0 : i32 to f32
  func.return %1 : f32
}
// -----
func.func @f(%0: i8) -> i8 {
  %1 = arith.ceildivsi %0, %0 {a.b} : i8
  func.return %1 : i8
}
// -----
func.func @f(%0: vector<[4]xf16>) -> vector<[4]xi1> {
  %1 = arith.cmpf olt, %0, %0 : vector<[4]xf16>
  func.return %1 : vector<[4]xi1>
}
// -----
func.func @f(%0: vector<[4]xindex>) -> vector<[4]xi1> {
  %1 = arith.cmpi ne, %0, %0 : vector<[4]xindex>
  func.return %1 : vector<[4]xi1>
}
// -----
func.func @f() -> i8 {
  %0 = arith.constant 1 : i8
  func.return %0 : i8
}
// -----
func.func @f(%0: bf16) -> bf16 {
  %1 = arith.divf %0, %0 : bf16
  func.return %1 : bf16
}
// -----
func.func @f(%0: i8) -> i8 {
  %1 = arith.divsi %0, %0 : i8
  func.return %1 : i8
}
// -----
func.func @f(%0: i8) -> i8 {
  %1 = arith.divui %0, %0 : i8
  func.return %1 : i8
}
// -----
func.func @f(%0: f16) -> f32 {
  %1 = arith.extf %0 : f16 to f32
  func.return %1 : f32
}
// -----
func.func @f(%0: i1) -> i8 {
  %1 = arith.extsi %0 : i1 to i8
  func.return %1 : i8
}
// -----
func.func @f(%0: i1) -> i8 {
  %1 = arith.extui %0 : i1 to i8
  func.return %1 : i8
}
// -----
func.func @f(%0: f16) -> i16 {
  %1 = arith.fptosi %0 : f16 to i16
  func.return %1 : i16
}
// -----
func.func @f(%0: index) -> i32 {
  %1 = arith.index_cast %0 : index to i32
  func.return %1 : i32
}
// -----
func.func @f(%0: index) -> i32 {
  %1 = arith.index_castui %0 : index to i32
  func.return %1 : i32
}
// -----
func.func @f(%0: i8) -> i8 {
  %1 = arith.muli %0, %0 : i8
  func.return %1 : i8
}
// -----
func.func @f(%0: i8) -> (i8, i8) {
  %1, %2 = arith.mulsi_extended %0, %0 {a.b} : i8
  func.return %1, %2 : i8, i8
}
// -----
func.func @f(%0: i8) -> (i8, i8) {
  %1, %2 = arith.mului_extended %0, %0 {a.b} : i8
  func.return %1, %2 : i8, i8
}
// -----
func.func @f(%0: f64) -> f64 {
  %1 = arith.negf %0 fastmath<fast> {a.b = 1 : i64} : f64
  func.return %1 : f64
}
// -----
func.func @f(%0: f8E8M0FNU) -> f32 {
  %1 = arith.scaling_extf %0, %0 fastmath<fast> : f8E8M0FNU, f8E8M0FNU to f32
  func.return %1 : f32
}
// -----
func.func @f(%0: f32) -> f4E2M1FN {
  %1 = arith.scaling_truncf %0, %0 : f32, f32 to f4E2M1FN
  func.return %1 : f4E2M1FN
}
// -----
func.func @f(%0: i1) -> i1 {
  %1 = arith.select %0, %0, %0 : i1
  func.return %1 : i1
}
// -----
func.func @f(%0: i8) -> i8 {
  %1 = arith.shli %0, %0 : i8
  func.return %1 : i8
}
// -----
func.func @f(%0: vector<[4]xf32>) -> vector<[4]xf16> {
  %1 = arith.truncf %0 upward fastmath<nsz> : vector<[4]xf32> to vector<[4]xf16>
  func.return %1 : vector<[4]xf16>
}
// -----
func.func @f(%0: i8) -> i1 {
  %1 = arith.trunci %0 : i8 to i1
  func.return %1 : i1
}
// -----
func.func @f(%0: vector<[4]x[4]xf32>) -> vector<[4]x[4]xf32> {
  %1 = arm_sme.copy_tile %0 {note} : vector<[4]x[4]xf32>
  func.return %1 : vector<[4]x[4]xf32>
}
// -----
func.func @f(%0: vector<[4]x[4]xf32>, %1: index) -> vector<[4]xf32> {
  %2 = arm_sme.extract_tile_slice %0[%1] : vector<[4]xf32> from vector<[4]x[4]xf32>
  func.return %2 : vector<[4]xf32>
}
// -----
func.func @f(%0: vector<[8]xf16>) -> vector<[4]x[4]xf32> {
  %1 = arm_sme.fmopa_2way %0, %0 : vector<[8]xf16>, vector<[8]xf16> into vector<[4]x[4]xf32>
  func.return %1 : vector<[4]x[4]xf32>
}
// -----
func.func @f(%0: vector<[8]xf16>) -> vector<[4]x[4]xf32> {
  %1 = arm_sme.fmops_2way %0, %0 : vector<[8]xf16>, vector<[8]xf16> into vector<[4]x[4]xf32>
  func.return %1 : vector<[4]x[4]xf32>
}
// -----
func.func @f() -> vector<[4]x[4]xf32> {
  %0 = arm_sme.get_tile : vector<[4]x[4]xf32>
  func.return %0 : vector<[4]x[4]xf32>
}
// -----
func.func @f(%0: vector<[4]xf32>, %1: vector<[4]x[4]xf32>, %2: index) -> vector<[4]x[4]xf32> {
  %3 = arm_sme.insert_tile_slice %0, %1[%2] : vector<[4]xf32> into vector<[4]x[4]xf32>
  func.return %3 : vector<[4]x[4]xf32>
}
// -----
func.func @f(%0: memref<?x?xf32>, %1: vector<[4]xi1>, %2: vector<[4]x[4]xf32>, %3: index) -> vector<[4]x[4]xf32> {
  %4 = arm_sme.load_tile_slice %0[%3, %3], %1, %2, %3 : memref<?x?xf32>, vector<[4]xi1>, vector<[4]x[4]xf32>
  func.return %4 : vector<[4]x[4]xf32>
}
// -----
func.func @f(%0: vector<[4]xf32>) -> vector<[4]x[4]xf32> {
  %1 = arm_sme.outerproduct %0, %0 : vector<[4]xf32>, vector<[4]xf32>
  func.return %1 : vector<[4]x[4]xf32>
}
// -----
func.func @f(%0: vector<[4]x[4]xf32>, %1: index, %2: vector<[4]xi1>, %3: memref<?x?xf32>) {
  arm_sme.store_tile_slice %0, %1, %2, %3[%1] : memref<?x?xf32>, vector<[4]xi1>, vector<[4]x[4]xf32>
  func.return
}
// -----
func.func @f() -> index {
  %0 = arm_sme.streaming_vl <byte>
  func.return %0 : index
}
// -----
func.func @f(%0: memref<?x?xf32>, %1: index) -> vector<[4]x[4]xf32> {
  %2 = arm_sme.tile_load %0[%1, %1] : memref<?x?xf32>, vector<[4]x[4]xf32>
  func.return %2 : vector<[4]x[4]xf32>
}
// -----
func.func @f(%0: vector<[4]x[4]xf32>, %1: memref<?x?xf32>, %2: index) {
  arm_sme.tile_store %0, %1[%2, %2] : memref<?x?xf32>, vector<[4]x[4]xf32>
  func.return
}
// -----
func.func @f() -> vector<[1]x[1]xi128> {
  %0 = arm_sme.zero {tile_id = 15 : i32} : vector<[1]x[1]xi128>
  func.return %0 : vector<[1]x[1]xi128>
}
// -----
func.func @f(%0: i1) {
  cf.assert %0, "a \22quoted\22 message"
  func.return
}
// -----
func.func @f() {
  func.call @f() : () -> ()
  func.return
}
// -----
func.func @f(%0: (i32, f32) -> f32, %1: i32, %2: f32) -> f32 {
  %3 = func.call_indirect %0(%1, %2) {a.b} : (i32, f32) -> f32
  func.return %3 : f32
}
// -----
func.func @f(%0: f32) -> f32 {
  %1 = gpu.all_reduce add %0 {
  } : (f32) -> f32
  func.return %1 : f32
}
// -----
func.func @f(%0: f32) -> f32 {
  %1 = gpu.all_reduce %0 {
  ^bb0(%a: f32, %b: f32):
    %s = arith.addf %a, %b : f32
    gpu.yield %s : f32
  } : (f32) -> f32
  func.return %1 : f32
}
// -----
func.func @f() -> memref<4xf16> {
  %e = gpu.alloc host_shared () : memref<4xf16>
  func.return %e : memref<4xf16>
}
// -----
func.func @f(%0: !gpu.async.token, %1: memref<?x16xf16>) {
  gpu.dealloc [%0] %1 : memref<?x16xf16>
  func.return
}
// -----
func.func @f(%0: memref<*xf16>) {
  gpu.host_register %0 : memref<*xf16>
  func.return
}
// -----
func.func @f(%0: memref<*xf16>) {
  gpu.host_unregister %0 : memref<*xf16>
  func.return
}
// -----
func.func @f(%0: index, %1: index) {
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %0, %gy = %1, %gz = %0) threads(%tx, %ty, %tz) in (%sx = %1, %sy = %0, %sz = %1) {
    gpu.terminator
  }
  func.return
}
// -----
func.func @f(%0: !gpu.async.token, %1: index, %2: index, %3: i32) -> !gpu.async.token {
  %4 = gpu.launch async [%0] clusters(%cx, %cy, %cz) in (%nx = %1, %ny = %1, %nz = %2) blocks(%bx, %by, %bz) in (%gx = %1, %gy = %2, %gz = %1) threads(%tx, %ty, %tz) in (%sx = %2, %sy = %1, %sz = %2) dynamic_shared_memory_size %3 module(@p) function(@q) workgroup(%w: memref<4xf32, 3 : i64>) private(%p: memref<1xf32, 5 : i64>) {
    "test.use"(%cx, %ny, %bz, %gx, %ty, %sz, %w, %p) : (index, index, index, index, index, index, memref<4xf32, 3 : i64>, memref<1xf32, 5 : i64>) -> ()
    gpu.terminator
  } {other}
  func.return %4 : !gpu.async.token
}
// -----
func.func @f(%0: !gpu.async.token, %1: memref<?x16xf16>, %2: memref<16x16xf16>) -> !gpu.async.token {
  %3 = gpu.memcpy async [%0] %1, %2 : memref<?x16xf16>, memref<16x16xf16>
  func.return %3 : !gpu.async.token
}
// -----
func.func @f(%0: memref<4xf16>, %1: f16) {
  gpu.memset %0, %1 : memref<4xf16>, f16
  func.return
}
// -----
func.func @f(%0: !gpu.mma_matrix<16x16xf16, "AOp">, %1: !gpu.mma_matrix<16x16xf16, "BOp">, %2: !gpu.mma_matrix<16x16xf16, "COp">) -> !gpu.mma_matrix<16x16xf16, "COp"> {
  %3 = gpu.subgroup_mma_compute %0, %1, %2 {a_transpose} : !gpu.mma_matrix<16x16xf16, "AOp">, !gpu.mma_matrix<16x16xf16, "BOp"> -> !gpu.mma_matrix<16x16xf16, "COp">
  func.return %3 : !gpu.mma_matrix<16x16xf16, "COp">
}
// -----
func.func @f(%0: f16) -> !gpu.mma_matrix<16x16xf16, "BOp"> {
  %1 = gpu.subgroup_mma_constant_matrix %0 : !gpu.mma_matrix<16x16xf16, "BOp">
  func.return %1 : !gpu.mma_matrix<16x16xf16, "BOp">
}
// -----
func.func @f(%0: !gpu.mma_matrix<16x16xf16, "COp">, %1: !gpu.mma_matrix<16x16xf16, "COp">) -> !gpu.mma_matrix<16x16xf16, "COp"> {
  %2 = gpu.subgroup_mma_elementwise maxf %0, %1 : (!gpu.mma_matrix<16x16xf16, "COp">, !gpu.mma_matrix<16x16xf16, "COp">) -> !gpu.mma_matrix<16x16xf16, "COp">
  func.return %2 : !gpu.mma_matrix<16x16xf16, "COp">
}
// -----
func.func @f(%0: !gpu.mma_matrix<16x16xf16, "COp">, %1: index) -> f16 {
  %2 = gpu.subgroup_mma_extract_thread_local %0[%1] : !gpu.mma_matrix<16x16xf16, "COp"> -> f16
  func.return %2 : f16
}
// -----
func.func @f(%0: f16, %1: !gpu.mma_matrix<16x16xf16, "COp">, %2: index) -> !gpu.mma_matrix<16x16xf16, "COp"> {
  %3 = gpu.subgroup_mma_insert_thread_local %0, %1[%2] : f16, !gpu.mma_matrix<16x16xf16, "COp"> -> !gpu.mma_matrix<16x16xf16, "COp">
  func.return %3 : !gpu.mma_matrix<16x16xf16, "COp">
}
// -----
func.func @f(%0: memref<16x16xf16>, %1: index, %2: index) -> !gpu.mma_matrix<16x16xf16, "AOp"> {
  %3 = gpu.subgroup_mma_load_matrix %0[%1, %2] {leadDimension = 16 : index, transpose} : memref<16x16xf16> -> !gpu.mma_matrix<16x16xf16, "AOp">
  func.return %3 : !gpu.mma_matrix<16x16xf16, "AOp">
}
// -----
func.func @f(%0: !gpu.mma_matrix<16x16xf16, "COp">, %1: memref<16x16xf16>, %2: index, %3: index) {
  gpu.subgroup_mma_store_matrix %0, %1[%2, %3] {leadDimension = 0 : index} : !gpu.mma_matrix<16x16xf16, "COp">, memref<16x16xf16>
  func.return
}
// -----
func.func @f(%0: i8) -> i8 {
  %1 = gpu.subgroup_reduce minui %0 cluster(size = 4) : (i8) -> i8
  func.return %1 : i8
}
// -----
func.func @f(%0: !gpu.async.token) {
  gpu.wait [%0]
  func.return
}
// -----
func.func @f(%0: index) -> index {
  %r4.0 = index.add %0, %0
  func.return %r4.0 : index
}
// -----
func.func @f(%0: index) -> index {
  %r6.0 = index.and %0, %0
  func.return %r6.0 : index
}
// -----
func.func @f() -> i1 {
  %r0.0 = index.bool.constant true
  func.return %r0.0 : i1
}
// -----
func.func @f(%0: index) -> si8 {
  %r24.0 = index.casts %0 : index to si8
  func.return %r24.0 : si8
}
// -----
func.func @f(%0: i32) -> index {
  %r25.0 = index.castu %0 : i32 to index
  func.return %r25.0 : index
}
// -----
func.func @f(%0: index) -> i1 {
  %r1.1 = index.cmp ne(%0, %0)
  func.return %r1.1 : i1
}
// -----
func.func @f() -> index {
  %r2.0 = index.constant -5
  func.return %r2.0 : index
}
// -----
func.func @f() -> index {
  %r3.0 = index.sizeof
  func.return %r3.0 : index
}
// -----
func.func @f(%0: vector<4xi8>) -> f32 {
  %1 = llvm.bitcast %0 : vector<4xi8> to f32
  func.return %1 : f32
}
// -----
func.func @f() {
  llvm.call_intrinsic "llvm.trap"() {note} : () -> ()
  func.return
}
// -----
func.func @f() -> i1 {
  %0 = llvm.mlir.constant(true) : i1
  func.return %0 : i1
}
// -----
func.func @f() -> i32 {
  %0 = llvm.mlir.poison : i32
  func.return %0 : i32
}
// -----
func.func @f() -> vector<[4]xf16> {
  %0 = llvm.mlir.undef : vector<[4]xf16>
  func.return %0 : vector<[4]xf16>
}
// -----
func.func @f(%0: i8) -> i32 {
  %1 = llvm.zext %0 : i8 to i32
  func.return %1 : i32
}
// -----
func.func @f(%0: vector<[4]xf32>) -> vector<[4]xf32> {
  %1 = math.absf %0 fastmath<afn> : vector<[4]xf32>
  func.return %1 : vector<[4]xf32>
}
// -----
func.func @f(%0: vector<[4]xi32>) -> vector<[4]xi32> {
  %1 = math.absi %0 : vector<[4]xi32>
  func.return %1 : vector<[4]xi32>
}
// -----
func.func @f(%0: vector<[4]xf32>) -> vector<[4]xf32> {
  %1 = math.acos %0 fastmath<afn> : vector<[4]xf32>
  func.return %1 : vector<[4]xf32>
}
// -----
func.func @f(%0: vector<[4]xf32>) -> vector<[4]xf32> {
  %1 = math.atan2 %0, %0 fastmath<afn> : vector<[4]xf32>
  func.return %1 : vector<[4]xf32>
}
// -----
func.func @f(%0: f16) -> f16 {
  %1 = math.clampf %0 to [%0, %0] fastmath<nnan> : f16
  func.return %1 : f16
}
// -----
func.func @f(%0: vector<[4]xf32>) -> vector<[4]xf32> {
  %1 = math.copysign %0, %0 fastmath<afn> : vector<[4]xf32>
  func.return %1 : vector<[4]xf32>
}
// -----
func.func @f(%0: vector<[4]xi32>) -> vector<[4]xi32> {
  %1 = math.ctlz %0 : vector<[4]xi32>
  func.return %1 : vector<[4]xi32>
}
// -----
func.func @f(%0: f16) -> f16 {
  %1 = math.fma %0, %0, %0 fastmath<fast> : f16
  func.return %1 : f16
}
// -----
func.func @f(%0: vector<[4]xf32>, %1: vector<[4]xi32>) -> vector<[4]xf32> {
  %2 = math.fpowi %0, %1 : vector<[4]xf32>, vector<[4]xi32>
  func.return %2 : vector<[4]xf32>
}
// -----
func.func @f(%0: index) -> index {
  %1 = math.ipowi %0, %0 : index
  func.return %1 : index
}
// -----
func.func @f(%0: vector<[4]xf32>) -> vector<[4]xi1> {
  %1 = math.isfinite %0 : vector<[4]xf32>
  func.return %1 : vector<[4]xi1>
}
// -----
func.func @f(%0: vector<[4]xf32>) -> vector<[4]xi1> {
  %1 = math.isinf %0 : vector<[4]xf32>
  func.return %1 : vector<[4]xi1>
}
// -----
func.func @f(%0: vector<[4]xf32>) -> (vector<[4]xf32>, vector<[4]xf32>) {
  %1, %2 = math.sincos %0 fastmath<afn> : vector<[4]xf32>
  func.return %1, %2 : vector<[4]xf32>, vector<[4]xf32>
}
// -----
func.func @f() -> memref<2xf32> {
  %0 = memref.alloc() : memref<2xf32>
  func.return %0 : memref<2xf32>
}
// -----
func.func @f(%0: index) -> memref<2x4xf32, affine_map<(d0, d1)[s0] -> (((d0 * s0) + d1))>> {
  %1 = memref.alloca()[%0] : memref<2x4xf32, affine_map<(d0, d1)[s0] -> (((d0 * s0) + d1))>>
  func.return %1 : memref<2x4xf32, affine_map<(d0, d1)[s0] -> (((d0 * s0) + d1))>>
}
// -----
func.func @f() {
  memref.alloca_scope {
    memref.alloca_scope.return
  }
  func.return
}
// -----
func.func @f(%0: memref<4x8xf32>) -> memref<4x8xf32> {
  %1 = memref.assume_alignment %0, 16 : memref<4x8xf32>
  func.return %1 : memref<4x8xf32>
}
// -----
func.func @f(%0: f32, %1: memref<4x8xf32>, %2: index) -> f32 {
  %3 = memref.atomic_rmw maxnumf %0, %1[%2, %2] : (f32, memref<4x8xf32>) -> f32
  func.return %3 : f32
}
// -----
func.func @f(%0: memref<2x?xf32, strided<[2, 1]>>) -> memref<2x?xf32> {
  %1 = memref.cast %0 : memref<2x?xf32, strided<[2, 1]>> to memref<2x?xf32>
  func.return %1 : memref<2x?xf32>
}
// -----
func.func @f(%0: memref<1x?xf32>) -> memref<?xf32> {
  %1 = memref.collapse_shape %0 [[0, 1]] : memref<1x?xf32> into memref<?xf32>
  func.return %1 : memref<?xf32>
}
// -----
func.func @f(%0: memref<4x8xf32>, %1: memref<*xf32>) {
  memref.copy %0, %1 : memref<4x8xf32> to memref<*xf32>
  func.return
}
// -----
func.func @f(%0: memref<?xi8>) {
  memref.dealloc %0 : memref<?xi8>
  func.return
}
// -----
func.func @f(%0: memref<*xf32>, %1: index) -> index {
  %2 = memref.dim %0, %1 : memref<*xf32>
  func.return %2 : index
}
// -----
func.func @f(%0: memref<4xf32>) -> memref<2x2xf32> {
  %1 = memref.expand_shape %0 [[0, 1]] output_shape [2, 2] : memref<4xf32> into memref<2x2xf32>
  func.return %1 : memref<2x2xf32>
}
// -----
func.func @f(%0: memref<4x8xf32>) -> index {
  %1 = memref.extract_aligned_pointer_as_index %0 : memref<4x8xf32> -> index
  func.return %1 : index
}
// -----
func.func @f(%0: memref<?x?xf32>) -> (memref<f32>, index, index, index, index, index) {
  %1, %2, %3, %4, %5, %6 = memref.extract_strided_metadata %0 : memref<?x?xf32> -> memref<f32>, index, index, index, index, index
  func.return %1, %2, %3, %4, %5, %6 : memref<f32>, index, index, index, index, index
}
// -----
func.func @f(%0: memref<4x8xf32>, %1: index) -> f32 {
  %2 = memref.generic_atomic_rmw %0[%1, %1] : memref<4x8xf32> {
  ^bb0(%old: f32):
    memref.atomic_yield %old : f32
  }
  func.return %2 : f32
}
// -----
func.func @f(%0: memref<4x8xf32>, %1: index) -> f32 {
  %2 = memref.load %0[%1, %1] {alignment = 4 : i64, nontemporal = true} : memref<4x8xf32>
  func.return %2 : f32
}
// -----
func.func @f(%0: memref<*xf32>) -> memref<*xf32, 1 : i64> {
  %1 = memref.memory_space_cast %0 : memref<*xf32> to memref<*xf32, 1 : i64>
  func.return %1 : memref<*xf32, 1 : i64>
}
// -----
func.func @f(%0: memref<4x8xf32>, %1: index) {
  memref.prefetch %0[%1, %1], write, locality<1>, instr : memref<4x8xf32>
  func.return
}
// -----
func.func @f(%0: memref<*xf32>) -> index {
  %1 = memref.rank %0 : memref<*xf32>
  func.return %1 : index
}
// -----
func.func @f(%0: memref<64xi8>, %1: index) -> memref<?xi8> {
  %2 = memref.realloc %0(%1) : memref<64xi8> to memref<?xi8>
  func.return %2 : memref<?xi8>
}
// -----
func.func @f(%0: memref<*xf32>, %1: index) -> memref<?x3xf32, strided<[?, 1], offset: 2>> {
  %2 = memref.reinterpret_cast %0 to offset: [2], sizes: [%1, 3], strides: [%1, 1] : memref<*xf32> to memref<?x3xf32, strided<[?, 1], offset: 2>>
  func.return %2 : memref<?x3xf32, strided<[?, 1], offset: 2>>
}
// -----
func.func @f(%0: memref<4x8xf32>, %1: memref<2xindex>) -> memref<?x?xf32> {
  %2 = memref.reshape %0(%1) : (memref<4x8xf32>, memref<2xindex>) -> memref<?x?xf32>
  func.return %2 : memref<?x?xf32>
}
// -----
func.func @f(%0: f32, %1: memref<4x8xf32>, %2: index) {
  memref.store %0, %1[%2, %2] {other} : memref<4x8xf32>
  func.return
}
// -----
func.func @f(%0: memref<?x2xf32>, %1: index) -> memref<?x2xf32> {
  %2 = memref.subview %0[0, 0] [%1, 2] [1, 1] : memref<?x2xf32> to memref<?x2xf32>
  func.return %2 : memref<?x2xf32>
}
// -----
func.func @f(%0: memref<4x8xf32>) -> memref<8x4xf32, strided<[1, 8]>> {
  %1 = memref.transpose %0 (d0, d1) -> (d1, d0) : memref<4x8xf32> to memref<8x4xf32, strided<[1, 8]>>
  func.return %1 : memref<8x4xf32, strided<[1, 8]>>
}
// -----
func.func @f(%0: memref<64xi8>, %1: index) -> memref<?x2xf32> {
  %2 = memref.view %0[%1][%1] : memref<64xi8> to memref<?x2xf32>
  func.return %2 : memref<?x2xf32>
}
// -----
func.func @f(%0: memref<64x64xf16, #gpu.address_space<workgroup>>, %1: index, %2: memref<64x64xf16>) -> !nvgpu.device.async.token {
  %3 = nvgpu.device_async_copy %2[%1, %1], %0[%1, %1], 2 : memref<64x64xf16> to memref<64x64xf16, #gpu.address_space<workgroup>>
  func.return %3 : !nvgpu.device.async.token
}
// -----
func.func @f() -> !nvgpu.device.async.token {
  %0 = nvgpu.device_async_create_group
  func.return %0 : !nvgpu.device.async.token
}
// -----
func.func @f(%0: !nvgpu.device.async.token) {
  nvgpu.device_async_wait %0
  func.return
}
// -----
func.func @f(%0: memref<64x64xf16, #gpu.address_space<workgroup>>, %1: index) -> vector<4x2xf16> {
  %2 = nvgpu.ldmatrix %0[%1, %1] {numTiles = 4 : i32, transpose = true} : memref<64x64xf16, #gpu.address_space<workgroup>> -> vector<4x2xf16>
  func.return %2 : vector<4x2xf16>
}
// -----
func.func @f(%0: vector<4x4xi8>, %1: vector<2x4xi8>, %2: vector<2x2xi32>) -> vector<2x2xi32> {
  %3 = nvgpu.mma.sync(%0, %1, %2) {mmaShape = [16 : i64, 8 : i64, 32 : i64]} : (vector<4x4xi8>, vector<2x4xi8>, vector<2x2xi32>) -> vector<2x2xi32>
  func.return %3 : vector<2x2xi32>
}
// -----
func.func @f(%0: vector<3xi32>, %1: i32) -> vector<16xbf16> {
  %2 = rocdl.cvt.scale.pk16.bf16.bf6 {note} %0, %1[5] : vector<16xbf16>
  func.return %2 : vector<16xbf16>
}
// -----
func.func @f(%0: vector<3xi32>, %1: i32) -> vector<16xbf16> {
  %2 = rocdl.cvt.scale.pk16.bf16.fp6 {note} %0, %1[5] : vector<16xbf16>
  func.return %2 : vector<16xbf16>
}
// -----
func.func @f() {
  scf.execute_region {
    scf.yield
  }
  func.return
}
// -----
func.func @f(%0: i8) -> i8 {
  %1 = scf.execute_region -> (i8) no_inline {
    cf.br ^bb1
  ^bb1:
    scf.yield %0 : i8
  } {a.b}
  func.return %1 : i8
}
// -----
func.func @f(%0: index) {
  scf.for %i = %0 to %0 step %0 {
  }
  func.return
}
// -----
func.func @f() {
  scf.forall (%i, %j) = (0, 0) to (4, 4) step (1, 1) {
    scf.forall.in_parallel {
    }
  } {mapping = [#gpu.block<y>, #gpu.block<x>]}
  func.return
}
// -----
func.func @f(%0: index, %1: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %2 = scf.forall (%i) = (%0) to (8) step (2) shared_outs(%o = %1) -> (tensor<?x4xf32>) {
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %1 into %o[%i, 0] [%0, 4] [1, 1] : tensor<?x4xf32> into tensor<?x4xf32>
    }
  }
  func.return %2 : tensor<?x4xf32>
}
// -----
func.func @f(%0: i1) {
  scf.if %0 {
  } else {
  } {a.b}
  func.return
}
// -----
func.func @f(%0: index) {
  scf.index_switch %0
  default {
  }
  func.return
}
// -----
func.func @f(%0: index) {
  scf.parallel (%i, %j) = (%0, %0) to (%0, %0) step (%0, %0) {
    scf.reduce
  } {a.b}
  func.return
}
// -----
func.func @f(%0: index, %1: f32) -> (f32, f32) {
  %2, %3 = scf.parallel (%i) = (%0) to (%0) step (%0) init (%1, %1) -> (f32, f32) {
    scf.reduce(%1, %1 : f32, f32) {
    ^bb0(%a: f32, %b: f32):
      %s = arith.addf %a, %b : f32
      scf.reduce.return %s : f32
    }, {
    ^bb0(%a_1: f32, %b_1: f32):
      %s_1 = arith.addf %a_1, %b_1 : f32
      scf.reduce.return %s_1 : f32
    }
  }
  func.return %2, %3 : f32, f32
}
// -----
func.func @f(%0: i1) {
  scf.while : () -> () {
    scf.condition(%0)
  } do {
    scf.yield
  } attributes {a.b}
  func.return
}
// -----
func.func @f(%0: tensor<?x4xf32>) -> tensor<3x?xf32> {
  %1 = tensor.cast %0 : tensor<?x4xf32> to tensor<3x?xf32>
  func.return %1 : tensor<3x?xf32>
}
// -----
func.func @f(%0: tensor<?x4xf32>) -> tensor<?xf32> {
  %1 = tensor.collapse_shape %0 [[0, 1]] : tensor<?x4xf32> into tensor<?xf32>
  func.return %1 : tensor<?xf32>
}
// -----
func.func @f(%0: tensor<*xf32>, %1: index) -> index {
  %2 = tensor.dim %0, %1 : tensor<*xf32>
  func.return %2 : index
}
// -----
func.func @f() -> tensor<f32> {
  %none = tensor.empty() : tensor<f32>
  func.return %none : tensor<f32>
}
// -----
func.func @f(%0: tensor<f32>) -> tensor<1x1xf32> {
  %1 = tensor.expand_shape %0 [] output_shape [1, 1] : tensor<f32> into tensor<1x1xf32>
  func.return %1 : tensor<1x1xf32>
}
// -----
func.func @f(%0: tensor<f32>) -> f32 {
  %1 = tensor.extract %0[] : tensor<f32>
  func.return %1 : f32
}
// -----
func.func @f(%0: tensor<?x4xf32>, %1: index) -> tensor<?x2xf32> {
  %2 = tensor.extract_slice %0[%1, 3] [%1, 2] [2, -1] : tensor<?x4xf32> to tensor<?x2xf32>
  func.return %2 : tensor<?x2xf32>
}
// -----
func.func @f() -> tensor<0xi8> {
  %0 = tensor.from_elements  : tensor<0xi8>
  func.return %0 : tensor<0xi8>
}
// -----
func.func @f(%0: f32) -> tensor<f32> {
  %1 = tensor.generate {
    tensor.yield %0 : f32
  } : tensor<f32>
  func.return %1 : tensor<f32>
}
// -----
func.func @f(%0: f32, %1: tensor<?x4xf32>, %2: index) -> tensor<?x4xf32> {
  %3 = tensor.insert %0 into %1[%2, %2] : tensor<?x4xf32>
  func.return %3 : tensor<?x4xf32>
}
// -----
func.func @f(%0: tensor<4xf32>, %1: tensor<?x4xf32>, %2: index) -> tensor<?x4xf32> {
  %3 = tensor.insert_slice %0 into %1[%2, 0] [1, 4] [%2, 1] : tensor<4xf32> into tensor<?x4xf32>
  func.return %3 : tensor<?x4xf32>
}
// -----
func.func @f(%0: tensor<?x4xf32>, %1: index, %2: f32) -> tensor<?x7xf32> {
  %3 = tensor.pad %0 low[%1, 1] high[0, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %2 : f32
  } : tensor<?x4xf32> to tensor<?x7xf32>
  func.return %3 : tensor<?x7xf32>
}
// -----
func.func @f(%0: tensor<?x4xf32>) -> index {
  %1 = tensor.rank %0 : tensor<?x4xf32>
  func.return %1 : index
}
// -----
func.func @f(%0: f32) -> tensor<4xf32> {
  %row = tensor.splat %0 : tensor<4xf32>
  func.return %row : tensor<4xf32>
}
// -----
func.func @f() -> index {
  %0 = ub.poison {a.b} : index
  func.return %0 : index
}
// -----
func.func @f(%0: vector<f32>) -> vector<i32> {
  %1 = vector.bitcast %0 : vector<f32> to vector<i32>
  func.return %1 : vector<i32>
}
// -----
func.func @f(%0: f32) -> vector<f32> {
  %1 = vector.broadcast %0 : f32 to vector<f32>
  func.return %1 : vector<f32>
}
// -----
func.func @f(%0: memref<?xf32>, %1: index, %2: vector<4xi1>, %3: vector<4xf32>) {
  vector.compressstore %0[%1], %2, %3 {alignment = 8 : i64} : memref<?xf32>, vector<4xi1>, vector<4xf32>
  func.return
}
// -----
func.func @f() -> vector<i1> {
  %0 = vector.constant_mask [1] : vector<i1>
  func.return %0 : vector<i1>
}
// -----
func.func @f(%0: vector<4xf32>, %1: f32) -> f32 {
  %2 = vector.contract {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>, affine_map<(d0) -> ()>], iterator_types = ["reduction"], kind = #vector.kind<maxnumf>} %0, %0, %1 : vector<4xf32>, vector<4xf32> into f32
  func.return %2 : f32
}
// -----
func.func @f(%0: index) -> vector<i1> {
  %1 = vector.create_mask %0 : vector<i1>
  func.return %1 : vector<i1>
}
// -----
func.func @f(%0: vector<2x[4]xf16>) -> (vector<2x[2]xf16>, vector<2x[2]xf16>) {
  %1, %2 = vector.deinterleave %0 : vector<2x[4]xf16> -> vector<2x[2]xf16>
  func.return %1, %2 : vector<2x[2]xf16>, vector<2x[2]xf16>
}
// -----
func.func @f(%0: memref<?xf32>, %1: index, %2: vector<4xi1>, %3: vector<4xf32>) -> vector<4xf32> {
  %4 = vector.expandload %0[%1], %2, %3 : memref<?xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  func.return %4 : vector<4xf32>
}
// -----
func.func @f(%0: vector<f32>) -> f32 {
  %1 = vector.extract %0[] : f32 from vector<f32>
  func.return %1 : f32
}
// -----
func.func @f(%0: vector<4x[4]xf32>) -> vector<2x[4]xf32> {
  %1 = vector.extract_strided_slice %0 {offsets = [1 : i64], sizes = [2 : i64], strides = [1 : i64]} : vector<4x[4]xf32> to vector<2x[4]xf32>
  func.return %1 : vector<2x[4]xf32>
}
// -----
func.func @f(%0: vector<bf16>) -> vector<bf16> {
  %1 = vector.fma %0, %0, %0 : vector<bf16>
  func.return %1 : vector<bf16>
}
// -----
func.func @f(%0: index) -> vector<index> {
  %1 = vector.from_elements %0 {note} : vector<index>
  func.return %1 : vector<index>
}
// -----
func.func @f(%0: memref<?x?xf32>, %1: index, %2: vector<2x4xindex>, %3: vector<2x4xi1>, %4: vector<2x4xf32>) -> vector<2x4xf32> {
  %5 = vector.gather %0[%1, %1] [%2], %3, %4 {alignment = 8 : i64} : memref<?x?xf32>, vector<2x4xindex>, vector<2x4xi1>, vector<2x4xf32> into vector<2x4xf32>
  func.return %5 : vector<2x4xf32>
}
// -----
func.func @f(%0: f32, %1: vector<f32>) -> vector<f32> {
  %2 = vector.insert %0, %1 [] : f32 into vector<f32>
  func.return %2 : vector<f32>
}
// -----
func.func @f(%0: vector<2xf32>, %1: vector<2x4xf32>) -> vector<2x4xf32> {
  %2 = vector.insert_strided_slice %0, %1 {offsets = [1 : i64, 2 : i64], strides = [1 : i64]} : vector<2xf32> into vector<2x4xf32>
  func.return %2 : vector<2x4xf32>
}
// -----
func.func @f(%0: vector<f32>) -> vector<2xf32> {
  %1 = vector.interleave %0, %0 : vector<f32> -> vector<2xf32>
  func.return %1 : vector<2xf32>
}
// -----
func.func @f(%0: memref<f32>) -> vector<f32> {
  %1 = vector.load %0[] : memref<f32>, vector<f32>
  func.return %1 : vector<f32>
}
// -----
func.func @f(%0: vector<4xi1>) {
  vector.mask %0 { vector.yield } : vector<4xi1>
  func.return
}
// -----
func.func @f(%0: vector<4xi1>, %1: vector<4xf32>) -> f32 {
  %2 = vector.mask %0 { vector.reduction <add>, %1 : vector<4xf32> into f32 } {note} : vector<4xi1> -> f32
  func.return %2 : f32
}
// -----
func.func @f(%0: vector<4xi1>, %1: vector<4xf32>, %2: memref<?xf32>, %3: index) {
  vector.mask %0 { vector.transfer_write %1, %2[%3] : vector<4xf32>, memref<?xf32> } : vector<4xi1>
  func.return
}
// -----
func.func @f(%0: vector<2x4xi1>, %1: vector<2x4xf32>, %2: vector<2xf32>) -> vector<2xf32> {
  %3 = vector.mask %0 { vector.multi_reduction <add>, %1, %2 [1] : vector<2x4xf32> to vector<2xf32> } : vector<2x4xi1> -> vector<2xf32>
  func.return %3 : vector<2xf32>
}
// -----
func.func @f(%0: vector<4xi1>, %1: vector<4xf32>, %2: memref<?xf32>, %3: index, %4: f32) -> vector<4xf32> {
  %5 = vector.mask %0, %1 { vector.transfer_read %2[%3], %4 : memref<?xf32>, vector<4xf32> } : vector<4xi1> -> vector<4xf32>
  func.return %5 : vector<4xf32>
}
// -----
func.func @f(%0: memref<?xf32>, %1: index, %2: vector<[4]xi1>, %3: vector<[4]xf32>) -> vector<[4]xf32> {
  %4 = vector.maskedload %0[%1], %2, %3 {alignment = 8 : i64} : memref<?xf32>, vector<[4]xi1>, vector<[4]xf32> into vector<[4]xf32>
  func.return %4 : vector<[4]xf32>
}
// -----
func.func @f(%0: memref<?x?xf32>, %1: index, %2: vector<2x4xi1>, %3: vector<2x4xf32>) {
  vector.maskedstore %0[%1, %1], %2, %3 : memref<?x?xf32>, vector<2x4xi1>, vector<2x4xf32>
  func.return
}
// -----
func.func @f(%0: vector<2xf32>, %1: vector<4xf32>) -> vector<2x4xf32> {
  %2 = vector.outerproduct %0, %1 : vector<2xf32>, vector<4xf32>
  func.return %2 : vector<2x4xf32>
}
// -----
func.func @f() {
  vector.print punctuation <open>
  func.return
}
// -----
func.func @f(%0: vector<[8]xf32>) -> vector<2xf32> {
  %1 = vector.scalable.extract %0[16] : vector<2xf32> from vector<[8]xf32>
  func.return %1 : vector<2xf32>
}
// -----
func.func @f(%0: vector<4xf32>, %1: vector<[8]xf32>) -> vector<[8]xf32> {
  %2 = vector.scalable.insert %0, %1[4] : vector<4xf32> into vector<[8]xf32>
  func.return %2 : vector<[8]xf32>
}
// -----
func.func @f(%0: vector<4xi32>, %1: vector<i32>) -> (vector<4xi32>, vector<i32>) {
  %2, %3 = vector.scan <or>, %0, %1 {inclusive = false, reduction_dim = 0 : i64} : vector<4xi32>, vector<i32>
  func.return %2, %3 : vector<4xi32>, vector<i32>
}
// -----
func.func @f(%0: memref<?xf32>, %1: index, %2: vector<4xi32>, %3: vector<4xi1>, %4: vector<4xf32>) {
  vector.scatter %0[%1] [%2], %3, %4 : memref<?xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32>
  func.return
}
// -----
func.func @f(%0: vector<f32>) -> vector<1x1xf32> {
  %1 = vector.shape_cast %0 : vector<f32> to vector<1x1xf32>
  func.return %1 : vector<1x1xf32>
}
// -----
func.func @f(%0: vector<f32>) -> vector<1xf32> {
  %1 = vector.shuffle %0, %0 [1] : vector<f32>, vector<f32>
  func.return %1 : vector<1xf32>
}
// -----
func.func @f() -> vector<[4]xindex> {
  %0 = vector.step : vector<[4]xindex>
  func.return %0 : vector<[4]xindex>
}
// -----
func.func @f(%0: vector<4xf32>, %1: memref<?x?xf32>, %2: index) {
  vector.store %0, %1[%2, %2] {alignment = 4 : i64, nontemporal = true} : memref<?x?xf32>, vector<4xf32>
  func.return
}
// -----
func.func @f(%0: vector<f32>) -> f32 {
  %1 = vector.to_elements %0 {note} : vector<f32>
  func.return %1 : f32
}
// -----
func.func @f(%0: vector<f32>) -> vector<f32> {
  %1 = vector.transpose %0, [] : vector<f32> to vector<f32>
  func.return %1 : vector<f32>
}
// -----
func.func @f(%0: memref<2x4xf32>) -> memref<vector<2x4xf32>> {
  %1 = vector.type_cast %0 : memref<2x4xf32> to memref<vector<2x4xf32>>
  func.return %1 : memref<vector<2x4xf32>>
}
// -----
func.func @f() -> index {
  %0 = vector.vscale
  func.return %0 : index
}
// -----
builtin.module {
  gpu.module @m {
  }
}
// -----
builtin.module {
  gpu.module @m {
    gpu.func @g(%x: f32) -> (f32 {a.b}) {
      gpu.return %x : f32
    }
  }
}
// -----
builtin.module {
  memref.global "private" constant @g : memref<2xf32> = dense<[1.000000e+00, 0xFF800000]> {alignment = 64 : i64}
  memref.global @h : memref<2xi8> = uninitialized
  memref.global "private" @elsewhere : memref<i32>
  func.func @f(%m: memref<4x8xf32>, %d: memref<?x?xf32>, %u: memref<*xf32>, %b: memref<64xi8>, %s: memref<2xindex>, %i: index, %x: f32) {
    %0 = memref.alloc() : memref<2xf32>
    func.return
  }
}
// -----
builtin.module {
  func.func @f(%f32: f32, %i1: i1, %i64: i64, %i8: i8) {
    cf.assert %i1, "a \22quoted\22 message"
    cf.br ^bb2
  ^bb1(%a: i8, %b: f32):
    cf.cond_br %later weights([3, 1]), ^bb1(%a, %b : i8, f32), ^bb3 {a.b}
  ^bb2:
    %later = arith.constant true
    cf.cond_br %i1, ^bb5, ^bb1(%i8, %f32 : i8, f32)
  ^bb3:
    cf.switch %a : i8, [
      default: ^bb4,
      -1: ^bb1(%a, %f32 : i8, f32),
      7: ^bb5
    ]
  ^bb4:
    cf.switch %i64 : i64, [
      default: ^bb1(%i8, %f32 : i8, f32)
    ]
  ^bb5:
    func.return
  }
}
// -----
builtin.module attributes {gpu.container_module} {
  gpu.module @many {
    gpu.func @k0() kernel {
      gpu.return
    }
  }
  gpu.module @kernels {
    gpu.func @k(%x: f16) kernel {
      gpu.return
    }
    gpu.func @helper() {
      gpu.return
    }
  }
  func.func @f(%m: memref<16x16xf16>, %i: index, %j: index, %n: i32, %x: f16, %a: !gpu.mma_matrix<16x16xf16, "AOp">, %b: !gpu.mma_matrix<16x16xf16, "BOp">, %c: !gpu.mma_matrix<16x16xf16, "COp">, %any: memref<*xf16>, %t: !gpu.async.token, %columns: memref<16x16xf16, strided<[1, 16]>>, %short: memref<8x16xf16>) {
    gpu.launch_func @many::@k0 blocks in (%i, %j, %i) threads in (%j, %i, %j)
    func.return
  }
}
// -----
builtin.module {
  func.func private @declared(i32 {a.b = 1 : i64}, f32) -> (f32 {a.c})
  func.func private @"odd name"(i1) attributes {llvm.emit_c_interface}
  func.func nested @maker() -> ((i32, f32) -> f32) attributes {no_inline} {
    %f = func.constant @declared : (i32, f32) -> f32
    func.return %f : (i32, f32) -> f32
  }
  func.func public @main(%i: i32 {a.b}, %x: f32) -> (f32, f32 {a.d = "e"}) {
    %f = func.call @maker() {no_inline} : () -> ((i32, f32) -> f32)
    %0 = func.call_indirect %f(%i, %x) {a.b} : (i32, f32) -> f32
    %1 = func.call @declared(%i, %x) {arg_attrs = [{a.b}, {}]} : (i32, f32) -> f32
    func.call @later() : () -> ()
    func.return {a.b} %0, %1 : f32, f32
  }
  func.func @later() {
    func.return
  }
  builtin.module {
    func.func @later(%a: i1) {
      func.call @later(%a) : (i1) -> ()
      func.return
    }
  }
}
// -----
builtin.module {
  gpu.module @m {
    gpu.func @k(%m: memref<4xf32, #gpu.address_space<global>> {a.b}, %x: f32, %n: i32) workgroup(%w: memref<4xf32, #gpu.address_space<workgroup>> {llvm.align = 16 : i64}, %u: memref<4xf32, 3 : i64>) private(%p: memref<1xf32, #gpu.address_space<private>>) kernel attributes {known_block_size = array<i32: 32, 1, 1>, other} {
      %v0 = gpu.thread_id x
      %v1 = gpu.thread_id z upper_bound 8
      %v2 = gpu.block_id x
      %v3 = gpu.block_id z upper_bound 8
      %v4 = gpu.block_dim x
      %v5 = gpu.block_dim z upper_bound 8
      %v6 = gpu.grid_dim x
      %v7 = gpu.grid_dim z upper_bound 8
      %v8 = gpu.global_id x
      %v9 = gpu.global_id z upper_bound 8
      %v10 = gpu.cluster_id x
      %v11 = gpu.cluster_id z upper_bound 8
      %v12 = gpu.cluster_dim x
      %v13 = gpu.cluster_dim z upper_bound 8
      %v14 = gpu.cluster_block_id x
      %v15 = gpu.cluster_block_id z upper_bound 8
      %v16 = gpu.cluster_dim_blocks x
      %v17 = gpu.cluster_dim_blocks z upper_bound 8
      %v18 = gpu.lane_id
      %v19 = gpu.lane_id upper_bound 32
      %v20 = gpu.subgroup_id : index
      %v21 = gpu.subgroup_size upper_bound 64 : index
      %v22 = gpu.num_subgroups : index
      %y, %valid = gpu.shuffle xor %x, %n, %n : f32
      %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
      gpu.barrier
      gpu.printf "plain"
      gpu.printf "%f %d\0A", %y, %n : f32, i32
      gpu.return
    }
  }
}
// -----
func.func @f(%a: vector<2xf16>, %c: f32) -> !llvm.struct<(f32, f32, f32, f32)> {
  %0 = nvvm.mma.sync A[%a, %a, %a, %a] B[%a, %a] C[%c, %c, %c, %c] {layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>, shape = #nvvm.shape<m = 16, n = 8, k = 16>} : (vector<2xf16>, vector<2xf16>, f32) -> !llvm.struct<(f32, f32, f32, f32)>
  func.return %0 : !llvm.struct<(f32, f32, f32, f32)>
}
// -----
func.func @f(%a: i32, %m: memref<i32>) {
  %0 = nvvm.mma.sync A[%a, %a] B[%a] C[%a, %a, %a, %a] {intOverflowBehavior = #nvvm.mma_int_overflow<wrapped>, layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>, multiplicandAPtxType = #nvvm.mma_type<s8>, multiplicandBPtxType = #nvvm.mma_type<u8>, shape = #nvvm.shape<m = 16, n = 8, k = 16>} : (i32, i32, i32) -> !llvm.struct<(i32, i32, i32, i32)>
  %1 = llvm.extractvalue %0[1] : !llvm.struct<(i32, i32, i32, i32)>
  memref.store %1, %m[] : memref<i32>
  func.return
}
// -----
builtin.module {
  func.func @f() {
    llvm.fence syncscope("workgroup") release {llvm.mmra = #llvm.mmra_tag<"amdgpu-synchronize-as":"local">}
    rocdl.s.barrier
    llvm.fence syncscope("workgroup") acquire {llvm.mmra = #llvm.mmra_tag<"amdgpu-synchronize-as":"local">}
    func.return
  }
}
// -----
builtin.module {
  func.func @f(%0: f32, %1: f32, %2: vector<32xf32>) -> vector<32xf32> {
    %3 = llvm.mlir.constant(1 : i32) : i32
    %4 = llvm.mlir.constant(1 : i32) : i32
    %5 = llvm.mlir.constant(0 : i32) : i32
    %6 = rocdl.mfma.f32.32x32x1f32 %0, %1, %2, %3, %4, %5 : (f32, f32, vector<32xf32>, i32, i32, i32) -> vector<32xf32>
    func.return %6 : vector<32xf32>
  }
}
// -----
builtin.module {
  func.func @f(%0: f64, %1: f64, %2: f64) -> f64 {
    %3 = llvm.mlir.constant(0 : i32) : i32
    %4 = llvm.mlir.constant(0 : i32) : i32
    %5 = llvm.mlir.constant(7 : i32) : i32
    %6 = rocdl.mfma.f64.4x4x4f64 %0, %1, %2, %3, %4, %5 : (f64, f64, f64, i32, i32, i32) -> f64
    func.return %6 : f64
  }
}
// -----
builtin.module {
  func.func @f(%0: i64, %1: i64, %2: vector<4xi32>) -> vector<4xi32> {
    %3 = llvm.mlir.constant(0 : i32) : i32
    %4 = llvm.mlir.constant(0 : i32) : i32
    %5 = llvm.mlir.constant(0 : i32) : i32
    %6 = rocdl.mfma.i32.16x16x32.i8 %0, %1, %2, %3, %4, %5 : (i64, i64, vector<4xi32>, i32, i32, i32) -> vector<4xi32>
    func.return %6 : vector<4xi32>
  }
}
// -----
builtin.module {
  func.func @f(%0: vector<32xf6E2M3FN>, %1: vector<32xf4E2M1FN>, %2: vector<16xf32>) -> vector<16xf32> {
    %3 = builtin.unrealized_conversion_cast %1 : vector<32xf4E2M1FN> to vector<32xi4>
    %4 = builtin.unrealized_conversion_cast %0 : vector<32xf6E2M3FN> to vector<32xi6>
    %5 = llvm.bitcast %4 : vector<32xi6> to vector<6xi32>
    %6 = llvm.bitcast %3 : vector<32xi4> to vector<4xi32>
    %7 = llvm.mlir.constant(0 : i32) : i32
    %8 = llvm.mlir.constant(2 : i32) : i32
    %9 = llvm.mlir.constant(4 : i32) : i32
    %10 = rocdl.mfma.scale.f32.32x32x64.f8f6f4 %5, %6, %2, %8, %9, %7, %7, %7, %7 : (vector<6xi32>, vector<4xi32>, vector<16xf32>, i32, i32, i32, i32, i32, i32) -> vector<16xf32>
    func.return %10 : vector<16xf32>
  }
}
// -----
builtin.module {
  func.func @f(%0: vector<16xf6E2M3FN>, %1: vector<4xf8E8M0FNU>) -> vector<16xbf16> {
    %2 = builtin.unrealized_conversion_cast %1 : vector<4xf8E8M0FNU> to vector<4xi8>
    %3 = builtin.unrealized_conversion_cast %0 : vector<16xf6E2M3FN> to vector<16xi6>
    %4 = llvm.bitcast %2 : vector<4xi8> to i32
    %5 = llvm.bitcast %3 : vector<16xi6> to vector<3xi32>
    %6 = rocdl.cvt.scale.pk16.bf16.fp6 %5, %4[6] : vector<16xbf16>
    func.return %6 : vector<16xbf16>
  }
}
// -----
builtin.module {
  func.func @f(%0: vector<2xf32>, %1: vector<2xf32>, %2: vector<8xf32>) -> vector<8xf32> {
    %3 = rocdl.wmma.f32.16x16x4.f32 %0, %1, %2 : (vector<2xf32>, vector<2xf32>, vector<8xf32>) -> vector<8xf32>
    func.return %3 : vector<8xf32>
  }
}
// -----
builtin.module {
  func.func @f(%0: vector<32xui8>, %1: vector<32xui8>, %2: vector<8xi32>) -> vector<8xi32> {
    %3 = builtin.unrealized_conversion_cast %1 : vector<32xui8> to vector<32xi8>
    %4 = builtin.unrealized_conversion_cast %0 : vector<32xui8> to vector<32xi8>
    %5 = llvm.bitcast %4 : vector<32xi8> to vector<8xi32>
    %6 = llvm.bitcast %3 : vector<32xi8> to vector<8xi32>
    %7 = rocdl.wmma.i32.16x16x64.iu8 %5, %6, %2 {clamp = true} : (vector<8xi32>, vector<8xi32>, vector<8xi32>) -> vector<8xi32>
    func.return %7 : vector<8xi32>
  }
}
// -----
func.func @f(%a: memref<4x2xf16>, %b: memref<2x?xf32>, %c: memref<4x3xf32>) {
  linalg.matmul ins(%a, %b : memref<4x2xf16>, memref<2x?xf32>) outs(%c : memref<4x3xf32>)
  func.return
}
// -----
func.func @f(%a: tensor<5x4xf32>, %b: tensor<3x4x2xf32>, %x: f32) -> tensor<3x4x2xf32> {
  %0 = linalg.softmax dimension(1) ins(%a : tensor<5x4xf32>) outs(%a : tensor<5x4xf32>) -> tensor<5x4xf32>
  %1 = linalg.pack %0 padding_value(%x : f32) inner_dims_pos = [0] inner_tiles = [2] into %b : tensor<5x4xf32> -> tensor<3x4x2xf32>
  %2 = linalg.reduce { arith.addf } ins(%1 : tensor<3x4x2xf32>) outs(%b : tensor<3x4x2xf32>) dimensions = []
  %3 = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i + k, j)>, affine_map<(i, j, k) -> (i, j, k)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%a : tensor<5x4xf32>) outs(%2 : tensor<3x4x2xf32>) {
  ^bb0(%in: f32, %out: f32):
    %i = linalg.index 1 : index
    %y = arith.addf %in, %out : f32
    linalg.yield %y : f32
  } -> tensor<3x4x2xf32>
  func.return %3 : tensor<3x4x2xf32>
}
// -----
func.func @f(%m: memref<4xf32>, %owned: i1) -> memref<4xf32> {
  %0 = bufferization.to_tensor %m restrict : memref<4xf32> to tensor<4xf32>
  %1 = bufferization.alloc_tensor() copy(%0) : tensor<4xf32>
  %2 = bufferization.to_buffer %1 : tensor<4xf32> to memref<4xf32>
  bufferization.materialize_in_destination %1 in writable %m : (tensor<4xf32>, memref<4xf32>) -> ()
  %3 = bufferization.dealloc (%2 : memref<4xf32>) if (%owned) retain (%m : memref<4xf32>)
  func.return %m : memref<4xf32>
}
ml_program.global private mutable @seed(dense<0> : tensor<i64>) : tensor<i64>
module attributes {transform.with_named_sequence} {
  transform.named_sequence @main(%root: !transform.any_op) {
    transform.yield
  }
}
