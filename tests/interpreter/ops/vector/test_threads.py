"""Threads that run together each get what they would get alone."""

import numpy as np
import pytest

from support.vector_runs import function, random, run_lanes

THREADS, VSCALE = 4, 2
ROW, TILE, MASK = "vector<[4]xf32>", "vector<[4]x[4]xf32>", "vector<[4]xi1>"
TENSOR, MEMREF, MASKS = "tensor<9x9xf32>", "memref<9x9xf32>", "vector<[4]x[4]xi1>"
PARAMETERS = f"%v: {ROW}, %w: {ROW}, %t: {TILE}, %k: {MASK}, %s: f32, %i: index, %u: {TENSOR}"
PRELUDE = f"""
    %c0 = arith.constant 0 : index
    %ks = vector.create_mask %i, %i : {MASKS}
    %steps = vector.step : vector<[4]xindex>
    %m = memref.get_global @g : {MEMREF}
"""
GLOBAL = f"memref.global @g : {MEMREF} = dense<{np.arange(81.0).reshape(9, 9).tolist()}>\n"
SWAPPED = "{permutation_map = affine_map<(a, b) -> (b, a)>}"
MATMUL = """{indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>,
    affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}"""
HALVES = "vector<[8]xbf16>"
BODIES = {
    f"%r = vector.extract %t[%i] : {ROW} from {TILE}": ROW,
    f"%r = vector.insert %s, %t[1, %i] : f32 into {TILE}": TILE,
    f"%r = vector.insert %v, %t[2] : {ROW} into {TILE}": TILE,
    f"%r = vector.interleave %v, %w : {ROW} -> vector<[8]xf32>": "vector<[8]xf32>",
    f"%r = vector.bitcast %t : {TILE} to vector<[4]x[32]xi4>": "vector<[4]x[32]xi4>",
    f"%r = vector.transfer_read %m[%i, %i], %s, %ks {SWAPPED} : {MEMREF}, {TILE}": TILE,
    f"%r = vector.transfer_read %u[%i, %i], %s : {TENSOR}, {TILE}": TILE,
    f"%r = vector.transfer_write %t, %u[%i, %c0], %ks {SWAPPED} : {TILE}, {TENSOR}": TENSOR,
    f"%r = vector.load %m[%c0, %i] : {MEMREF}, {TILE}": TILE,
    f"%r = vector.maskedload %m[%i, %i], %k, %v : {MEMREF}, {MASK}, {ROW} into {ROW}": ROW,
    f"%r = vector.gather %u[%i, %c0] [%steps], %k, %v"
    f" : {TENSOR}, vector<[4]xindex>, {MASK}, {ROW} into {ROW}": ROW,
    f"%r = vector.mask %k {{ vector.reduction <add>, %v, %s : {ROW} into f32 }} : {MASK} -> f32": (
        "f32"
    ),
    f"%r = vector.mask %ks {{ vector.multi_reduction <mul>, %t, %v [1] : {TILE} to {ROW} }}"
    f" : {MASKS} -> {ROW}": ROW,
    f"%r, %last = vector.scan <maxnumf>, %t, %v {{inclusive = false, reduction_dim = 1}}"
    f" : {TILE}, {ROW}": TILE,
    f"%r = vector.mask %ks {{ vector.outerproduct %v, %w, %t : {ROW}, {ROW} }}"
    f" : {MASKS} -> {TILE}": TILE,
    f"%b = vector.broadcast %v : {ROW} to {TILE}\n"
    f"%r = vector.contract {MATMUL} %t, %b, %t : {TILE}, {TILE} into {TILE}": TILE,
    f"%r = arm_sme.tile_load %m[%c0, %i], %s, %ks layout<vertical> : {MEMREF}, {TILE}": TILE,
    f"%r = arm_sme.load_tile_slice %m[%i, %c0], %k, %t, %i : {MEMREF}, {MASK}, {TILE}": TILE,
    f"%r = arm_sme.outerproduct %v, %w kind<sub> acc(%t) masks(%k, %k) : {ROW}, {ROW}": TILE,
    f"%h = vector.bitcast %v : {ROW} to {HALVES}\n%p = vector.create_mask %i : vector<[8]xi1>\n"
    f"%r = arm_sme.fmopa_2way %h, %h acc(%t) masks(%p, %p) : {HALVES}, {HALVES} into {TILE}": TILE,
}


@pytest.mark.parametrize("body", BODIES)
def test_each_thread_gets_its_own_result(body):
    rng, text = (
        np.random.default_rng(16),
        GLOBAL + function(PARAMETERS, BODIES[body], PRELUDE + body),
    )
    v, w, t, s, u = (random(rng, (THREADS, *n), "f32") for n in ([8], [8], [8, 8], [], [9, 9]))
    # The last thread sits out, and its index is far out of bounds.
    arrays = v, w, t, random(rng, (THREADS, 8), "i1"), s, np.array([7, 2, 5, 999]), u
    options = {"vscale": VSCALE, "bound_rounding": True}
    for varies in np.ones(7, bool), np.arange(7) == 5, np.arange(7) % 2 == 0:
        given = [array if each else array[:1] for array, each in zip(arrays, varies, strict=True)]
        together = run_lanes(text, given, np.arange(THREADS) < 3, **options)
        for thread in 0, 2:
            alone = run_lanes(text, [array[[thread % len(array)]] for array in given], **options)
            lane = thread % together.lanes
            assert together.data[lane].tobytes() == alone.data[0].tobytes()
            np.testing.assert_array_equal(together.doubts()[lane], alone.doubts()[0])


@pytest.mark.parametrize(
    "store",
    [
        f"vector.store %v, %m[%i, %c0] : {MEMREF}, {ROW}",
        f"vector.transfer_write %v, %m[%i, %c0] : {ROW}, {MEMREF}",
        f"vector.maskedstore %m[%i, %c0], %k, %v : {MEMREF}, {MASK}, {ROW}",
        f"vector.scatter %m[%i, %c0] [%steps], %k, %v : {MEMREF}, vector<[4]xindex>, {MASK}, {ROW}",
        f"%t = vector.broadcast %v : {ROW} to {TILE}\n"
        f"arm_sme.store_tile_slice %t, %i, %k, %m[%i, %c0] : {MEMREF}, {MASK}, {TILE}",
    ],
)
def test_only_active_threads_store(store):
    body = f"{PRELUDE}{store}\n%r = vector.load %m[%c0, %c0] : {MEMREF}, vector<9x9xf32>"
    text = GLOBAL + function(f"%v: {ROW}, %k: {MASK}, %i: index", "vector<9x9xf32>", body)
    rows, expected = random(np.random.default_rng(17), (3, 8), "f32"), np.arange(81.0).reshape(9, 9)
    expected[[6, 1], :8] = rows[::2]
    arguments = rows, np.ones((1, 8), bool), np.array([6, 3, 1])
    result = run_lanes(text, arguments, np.array([True, False, True]), vscale=VSCALE)
    np.testing.assert_array_equal(result.data[0], expected)
