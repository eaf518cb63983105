"""The GPU kernel: an entry for each schedule, in which waves multiply whole tiles.

Every lane of a wave holds the same tiles here. Passes distribute them across the lanes.
"""

from collections.abc import Callable, Mapping

from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.rewriter import InsertPoint

from tilewright.builder import Value
from tilewright.builder.hopper import HopperBuilder, kernel_marks
from tilewright.ir import types
from tilewright.kernels.arguments import argument_types
from tilewright.kernels.gpu.epilogue import sums_elements, write_tile
from tilewright.kernels.gpu.factors import contract_element, factors
from tilewright.kernels.gpu.groups import GroupedBlock
from tilewright.kernels.gpu.pipeline import Block, Corner, Pipeline
from tilewright.kernels.gpu.planes import Plane, Ring
from tilewright.kernels.gpu.schedule import Copies, Plan, Schedule
from tilewright.kernels.gpu.thread_copies import CpAsyncPipeline, RegisterPipeline
from tilewright.kernels.gpu.tma import TmaPipeline, tensor_map_arguments
from tilewright.runtime.gpu_signature import expert_arguments, gpu_arguments
from tilewright.runtime.signature import Linear

_PIPELINES: dict[Copies, Callable[[Block], Pipeline]] = {
    Copies.REGISTERS: RegisterPipeline,
    Copies.CP_ASYNC: CpAsyncPipeline,
    Copies.TMA: TmaPipeline,
}


def build_linear(spec: Linear, plan: Plan) -> ModuleOp:
    module = ModuleOp([])
    b = HopperBuilder(InsertPoint.at_end(module.body.block))
    signature = argument_types(gpu_arguments(spec))
    with b.device_module("kernels"):
        for name, schedule in plan.entries(spec).items():
            maps = tensor_map_arguments(mapped_planes(spec, plan, schedule))
            marks = kernel_marks(schedule.blocks, warpgroups=bool(maps))
            with b.kernel(name, signature | maps, schedule.threads, **marks) as arguments:
                _Nest(b, spec, plan, schedule, arguments).write()
    return module


def mapped_planes(spec: Linear, plan: Plan, schedule: Schedule) -> list[Plane]:
    """Those for which the entry takes a tensor map, after its other arguments."""
    return _planes(spec, plan, schedule) if schedule.copies is Copies.TMA else []


def shared_bytes(spec: Linear, plan: Plan, schedule: Schedule) -> int:
    offsets = _offsets(spec, plan, schedule)
    sums = sums_elements(schedule) * spec.accumulator.itemsize
    return max(offsets["end"], offsets["sums"] + sums)


def _planes(spec: Linear, plan: Plan, schedule: Schedule) -> list[Plane]:
    return [plane for factor in factors(spec, plan, schedule) for plane in factor.planes]


def _offsets(spec: Linear, plan: Plan, schedule: Schedule) -> dict[str, int]:
    """In shared memory: of each plane's ring, of the rings' end, and of the sums."""
    offsets, end = {}, 0
    for plane in _planes(spec, plan, schedule):
        offsets[plane.name], end = end, end + schedule.stages * plane.stage_bytes
    return offsets | {"end": end, "sums": end if schedule.copies is Copies.TMA else 0}


class _Nest:
    def __init__(
        self,
        b: HopperBuilder,
        spec: Linear,
        plan: Plan,
        schedule: Schedule,
        arguments: Mapping[str, Value],
    ) -> None:
        self.b, self.spec, self.schedule = b, spec, schedule
        self.factors, self.offsets = factors(spec, plan, schedule), _offsets(spec, plan, schedule)
        known = tuple(map(b.operand, spec.shape or ()))
        rings = [
            [Ring(b, plane, schedule.stages, self.offsets[plane.name]) for plane in factor.planes]
            for factor in self.factors
        ]
        self.block: Block
        if spec.is_grouped:
            buffers = [each.name for each in expert_arguments(spec)]
            self.block = GroupedBlock(b, schedule, arguments, rings, buffers, plan.row_multiple)
        else:
            sizes = known or [arguments[name] for name in "mnk"]
            self.block = Block(b, schedule, arguments, sizes, rings)
        self.pipeline = _PIPELINES[schedule.copies](self.block)

    def write(self) -> None:
        self.pipeline.for_each_tile(self._tile)

    def _tile(self, corner: Corner) -> None:
        b, schedule = self.b, self.schedule
        carried, shape = self.pipeline.start(), schedule.contract[:2]
        accumulator = types.from_dtype(self.spec.accumulator)
        zeros = b.zeros(accumulator, *(shape[::-1] if schedule.weights_first else shape))
        sums, *_ = b.fold("stage", (0, self.block.stages(), 1), [zeros, *carried], self._stage)
        self.pipeline.finish()
        write_tile(self.block, self.spec.epilogue, sums, corner, self.offsets["sums"])

    def _stage(self, stage: Value, sums: Value, *carried: Value) -> list[Value]:
        b, schedule, pipeline = self.b, self.schedule, self.pipeline
        slot = pipeline.acquire(stage, carried)

        def step(index: Value, sums: Value) -> list[Value]:
            k = (self.block.part * schedule.steps + index) * schedule.contract.k
            x, _ = self._read(0, slot, k)
            w, scales = self._read(1, slot, k)
            pipeline.overlap(stage, index)
            lhs, rhs = (w, x) if schedule.weights_first else (x, w)
            if scales is None:
                return [b.matmul(lhs, rhs, sums, by_rows=True)]
            block_sums = b.matmul(lhs, rhs, b.zeros(sums.element, *sums.shape), by_rows=True)
            return [b.value("math.fma", [block_sums, scales, sums], sums.type)]

        (sums,) = b.fold("step", (0, schedule.steps, 1), [sums], step, unroll=True)
        return [sums, *pipeline.release(stage, slot)]

    def _read(self, side: int, slot: Value, k: Value) -> tuple[Value, Value | None]:
        """This wave's part of x (side 0) or w (side 1), and any scales that the sums still need."""
        b, factor, contract = self.b, self.factors[side], self.schedule.contract
        row, shape = self.block.wave_rows[side], (contract[side], contract.k)
        cells = [ring.read(slot, row, k, *shape) for ring in self.block.rings[side]]
        values = factor.values(b, cells, shape, contract_element(self.spec))
        if not factor.scales_sums or (scale := factor.format.block_factor) is None:
            return values, None
        assert self.schedule.weights_first and contract.k == factor.format.block
        scales = b.reshape(factor.by_block(b, cells, shape, scale, f32), contract.n)
        return values, b.transpose(b.broadcast(scales, contract.m, contract.n))
