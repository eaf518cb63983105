"""The `nvgpu.tma` ops. Data moves at once, but to reach a tile before the wait for it is a race."""

from collections.abc import Iterator

import numpy as np
from xdsl.ir import SSAValue

from tilewright.dialects import nvgpu
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts, races
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.meanings import does_nothing, means
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value, index, where
from tilewright.interpreter.gpu import async_copies, shared_window, waves
from tilewright.interpreter.gpu.tensor_maps import TensorMap, tensor_map
from tilewright.interpreter.ops.nvgpu.mbarriers import barrier_of

does_nothing("nvgpu.tma.prefetch.descriptor", "nvgpu.tma.fence.descriptor")


@means("nvgpu.tma.create.descriptor")
def create_descriptor(m: Machine, op: nvgpu.TmaCreateDescriptorOp) -> TensorMap:
    view, type = m[op.tensor], op.tensor_map.type
    box = [m.uniform(m.known(side, "a size"), "a box") for side in op.box_dimensions]
    if tuple(box) != type.box or view.kind is not kind_of(type.tensor):
        raise Undefined(f"a box {box} of {view.kind.type} is not the {type.tensor} of its type")
    m.uniform(view.base + view.offset, "a tensor map's tensor")
    return tensor_map(view, layouts.sizes_of(m, view), type)


@means("nvgpu.tma.async.load")
def load(m: Machine, op: nvgpu.TmaAsyncLoadOp) -> None:
    if op.multicast_mask is not None:
        raise Unsupported("a multicast needs a cluster, which cannot be run")
    source: TensorMap = m[op.tensor_map_descriptor]
    numbers = np.broadcast_to(m.known(op.mbar_id, "an index"), m.threads)
    for thread, corner, tile, positions in _copies(m, op, op.dst):
        barrier, wave = barrier_of(m, op, int(numbers[thread])), m.wave_of(thread)
        at, inside = source.box_at(corner)
        box = source.elements.read(at, inside)
        if source.type.oob.data is nvgpu.OutOfBounds.NAN:
            box = where(inside, box, Value(np.full_like(box.data, np.nan), box.kind))
        with races.watch(m, tile.buffer).by_unit(barrier.unit, np.array([wave])):
            tile.write(positions, box, None)
        barrier.land(op, wave, source.box_bytes)


@means("nvgpu.tma.async.store")
def store(m: Machine, op: nvgpu.TmaAsyncStoreOp) -> None:
    target: TensorMap = m[op.tensor_map_descriptor]
    for thread, corner, tile, positions in _copies(m, op, op.src):
        if min(corner) < 0:
            raise Undefined("a box that is stored cannot start at a negative coordinate")
        at, inside = target.box_at(corner)
        unit, wave = async_copies.tma_stores(m, thread), m.wave_of(thread)
        with races.watch(m, tile.buffer).by_unit(unit, np.array([wave])):
            box = tile.read(positions, None)
        target.elements.write(at, box, inside)


def _copies(
    m: Machine, op: nvgpu.TmaAsyncLoadOp | nvgpu.TmaAsyncStoreOp, memref: SSAValue
) -> Iterator[tuple[int, list[int], View, Array]]:
    """Each thread's copy: the box's corner, outermost first, and where its elements lie."""
    found: TensorMap = m[op.tensor_map_descriptor]
    if m.any(~layouts.is_dense(m[memref])):
        raise Undefined("the tile must be dense and row-major")
    operands = [index(shared_window.address_of(m, m[memref])), *m.values(op.coordinates)[::-1]]
    for thread, start, *corner in waves.each_thread(m, *operands, only_if=op.predicate):
        m.check_size(found.box_bytes // found.elements.kind.dtype.itemsize)
        m.spend(HEAVY * found.box_bytes, steps=8 * HEAVY)
        tile, positions = shared_window.elements_at(m, found.tile_at(start), found.elements.kind)
        yield thread, corner, tile, positions
