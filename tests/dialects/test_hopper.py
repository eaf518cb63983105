"""The syntax and checks of the `nvgpu` and `nvvm` ops for TMA, mbarriers and warpgroups."""

import pytest
from xdsl.dialects.builtin import f16

from tilewright.dialects import nvgpu
from tilewright.ir.printing import to_text

from support.ir import assert_round_trips, expect_rejected, read, run_passes, upstream

TILE = "memref<64x64xf16, 3>"
MAP = f"<tensor = {TILE}, swizzle = swizzle_128b, l2promo = none, oob = zero, interleave = none>"
SUMS = "<fragmented = vector<64x64xf32>>"
GROUP = "<memorySpace = #gpu.address_space<workgroup>, num_barriers = 2>"

MBARRIERS = f"""
%b = nvgpu.mbarrier.create -> {GROUP}
%one = nvgpu.mbarrier.create -> !nvgpu.mbarrier.group<num_barriers = 1, memorySpace = 3>
%at = nvgpu.mbarrier.get %b[%i] : {GROUP} -> i32
nvgpu.mbarrier.init %b[%i], %j : {GROUP}
nvgpu.mbarrier.init %b[%i], %j, predicate = %p : {GROUP}
%0 = nvgpu.mbarrier.arrive %b[%i] : {GROUP} -> !nvgpu.mbarrier.token
%1 = nvgpu.mbarrier.arrive.nocomplete %b[%i], %j : {GROUP} -> !nvgpu.mbarrier.token
nvgpu.mbarrier.arrive.expect_tx %b[%i], %j, predicate = %p : {GROUP}
%2 = nvgpu.mbarrier.test.wait %b[%i], %0 : {GROUP}, !nvgpu.mbarrier.token
nvgpu.mbarrier.try_wait.parity %b[%i], %p, %j : {GROUP}
"""
CREATE = f"%t = nvgpu.tma.create.descriptor %g box[%i, %j] : memref<*xf16> -> {MAP}\n"
TMA = f"""{CREATE}
%b = nvgpu.mbarrier.create -> {GROUP}
nvgpu.tma.prefetch.descriptor %t, predicate = %p : {MAP}
nvgpu.tma.fence.descriptor %t : {MAP}
nvgpu.tma.async.load %t[%i, %j], %b[%i] to %s : {MAP}, {GROUP} -> {TILE}
nvgpu.tma.async.load %t[%i, %j], %b[%i] to %s multicast_mask = %h, predicate = %p
  : {MAP}, {GROUP} -> {TILE}
nvgpu.tma.async.store %s to %t[%j, %i], predicate = %p : {TILE} -> {MAP}
"""
WARPGROUPS = f"""{CREATE}
%d = nvgpu.warpgroup.generate.descriptor %s, %t : {TILE}, {MAP} -> <tensor = {TILE}>
%0 = nvgpu.warpgroup.mma.init.accumulator -> {SUMS}
%1 = nvgpu.warpgroup.mma %d, %d, %0 : <tensor = {TILE}>, <tensor = {TILE}>, {SUMS} -> {SUMS}
%2 = nvgpu.warpgroup.mma %d, %d, %1 {{transposeA, transposeB, waitGroup = 0}}
  : <tensor = {TILE}>, <tensor = {TILE}>, {SUMS} -> {SUMS}
nvgpu.warpgroup.mma.store %2, %y : {SUMS} to memref<64x64xf32>
"""
NVVM = """
nvvm.wgmma.fence.aligned
nvvm.wgmma.commit.group.sync.aligned
nvvm.wgmma.wait.group.sync.aligned 1
nvvm.setmaxregister increase 232
nvvm.setmaxregister decrease 40
nvvm.bar.warp.sync %x : i32
nvvm.fence.proxy {kind = #nvvm.proxy_kind<async>}
nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
nvvm.fence.mbarrier.init
nvvm.cp.async.bulk.commit.group
nvvm.cp.async.bulk.wait_group 1
nvvm.cp.async.bulk.wait_group 0 {read}
"""
BARRIERS = """
nvvm.barrier
nvvm.barrier id = %x
nvvm.barrier id = %x number_of_threads = %x
"""
ASSEMBLY = """
%0 = llvm.inline_asm has_side_effects "a;\\0Ab;", "=r,=r,r" %x : (i32) -> !llvm.struct<(i32, i32)>
%1 = llvm.inline_asm is_align_stack asm_dialect = intel operand_attrs = [{}] {note} "pure", "=r,r"
  %x : (i32) -> i32
llvm.inline_asm has_side_effects tail_call_kind = <tail> "c", "" : () -> ()
"""


def function(body):
    arguments = f"%g: memref<*xf16>, %s: {TILE}, %y: memref<64x64xf32>"
    scalars = "%i: index, %j: index, %p: i1, %h: i16, %x: i32"
    return f"func.func @f({arguments}, {scalars}) {{\n{body}\nreturn\n}}"


ALL = [function(body) for body in (MBARRIERS, TMA, WARPGROUPS, NVVM, ASSEMBLY)]


def test_round_trips():
    assert_round_trips(*ALL)


def test_barriers_round_trip():
    """Without locations: mlir-opt takes one after this op for its reduction."""
    text = function(BARRIERS)
    forms = text, *upstream([text], "-mlir-print-op-generic")
    ours = [to_text(read(form), generic=generic) for form in forms for generic in (False, True)]
    assert upstream(ours) == 4 * upstream([text])


def test_cse_removes_what_mlir_removes():
    ours = upstream([run_passes(text, "cse") for text in ALL])
    assert ours == upstream(ALL, "-cse")
    assert '"pure"' not in ours[-1]


def test_types_from_numbers():
    body = read(function(TMA).replace(", 3>", ", #gpu.address_space<workgroup>>"))
    tensor_map, group = (op.results[0].type for op in body.walk() if op.results)
    assert tensor_map == nvgpu.TensorMapType.of((64, 64), f16, 128)
    assert (tensor_map.box, tensor_map.swizzle_bytes) == ((64, 64), 128)
    assert group == nvgpu.MBarrierGroupType.of(2)


@pytest.mark.parametrize(
    ("body", "old", "new", "message"),
    [
        (MBARRIERS, "num_barriers = 2", "count = 2", "each of memorySpace, num_barriers once"),
        (MBARRIERS, "num_barriers = 2", "num_barriers = -2", "32 unsigned bits"),
        (MBARRIERS, "-> i32", "-> i16", "an i32 or an i64"),
        (TMA, ", oob = zero", "", "needs oob"),
        (TMA, "swizzle_128b", "swizzle_64b", "of 64 bytes, not 128"),
        (TMA, "interleave = none", "interleave = interleave_16b", "interleaved"),
        (TMA, "64x64xf16", "512x64xf16", "from 1 to 256"),
        (TMA, "f16, 3>", "f16>", "box must be in workgroup memory"),
        (TMA, "tensor = memref<64", "tensor = memref<32", "the shape and the elements"),
        (TMA, "%t[%j, %i]", "%t[%j]", "a coordinate for each"),
        (TMA, "box[%i, %j]", "box[%i, %i, %i, %i, %i, %i]", "at most 5"),
        (WARPGROUPS, "swizzle_128b", "none", "only a tensor map with swizzle_128b"),
        (WARPGROUPS, "transposeB, ", "", "only with transposeB"),
        (WARPGROUPS, "vector<64x64", "vector<128x64", "M x K, K x N and M x N"),
        (WARPGROUPS, "vector<64x64", "vector<32x64", "a multiple of 64"),
        (WARPGROUPS, "64xf32>>", "64xbf16>>", "bf16 += f16 * f16"),
        (WARPGROUPS, "64xf32>>", "64xf16>>", "only f32"),
        (WARPGROUPS, "memref<64x64xf32>", "memref<64x32xf32>", "one shape"),
        (NVVM, "232", "230", "a multiple of 8"),
        (BARRIERS, "id = %x number", "number", "needs an id"),
        (BARRIERS, "id = %x number_of_threads =", "#nvvm.reduction<popc>", "with a reduction"),
        (NVVM, "<async>", "<generic>", "no such fence"),
        (NVVM, "<async>", "<async.shared>", "needs a space"),
        (NVVM, "wait_group 1", "wait_group -1", "cannot be negative"),
        (ASSEMBLY, "<tail>", "<musttail>", "musttail"),
        (ASSEMBLY, "intel", "ptx", "att or intel"),
        (ASSEMBLY, "-> ()", "-> (i32, i32)", "at most one result"),
        (ASSEMBLY, "-> i32", "-> index", "not a type that LLVM has"),
    ],
    ids=lambda text: text if len(text) < 40 else "",
)
def test_refusals(body, old, new, message):
    expect_rejected(function(body).replace(old, new), message)
