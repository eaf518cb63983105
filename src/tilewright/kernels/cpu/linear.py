"""The CPU kernel: one function that picks a schedule by the formats and by M."""

from functools import partial

from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder
from tilewright.formats.panels import PANEL
from tilewright.kernels.arguments import argument_types
from tilewright.kernels.cpu.block_products import BlockProducts
from tilewright.kernels.cpu.epilogue import for_each_block
from tilewright.kernels.cpu.gemm import Gemm
from tilewright.kernels.cpu.gemv import Gemv
from tilewright.kernels.cpu.integer_gemm import GEMM_ROWS
from tilewright.kernels.cpu.integers import write_integers
from tilewright.kernels.cpu.operands import Operands, Partition
from tilewright.kernels.cpu.overflow import recomputing_overflows
from tilewright.kernels.cpu.plain_gemv import PlainGemv
from tilewright.kernels.cpu.products import ExactProducts
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.runtime.signature import GEMV_ROWS, Linear, Storage

_FLOAT_ROWS = 1024  # that share one widening of the weights, where there is an epilogue


def build_linear(spec: Linear, schedule: Schedule) -> ModuleOp:
    module = ModuleOp([])
    b = Builder(InsertPoint.at_end(module.body.block))
    with b.function(spec.name, argument_types(spec.arguments())) as arguments:
        if not spec.weights.is_integer:
            arguments["checksum"] = b.stack_buffer(f32, PANEL).named("checksum")
        o, multiply = Operands(b, spec, arguments), partial(_multiply, schedule)
        if spec.sums_integers:
            for_each_block(o, o.partition(1, PANEL), multiply, rows=(GEMM_ROWS, 1))
        else:
            rows = _FLOAT_ROWS, schedule.tile_rows
            for_each_block(o, _float_partition(o, schedule), multiply, rows=rows)
    return module


def _float_partition(o: Operands, schedule: Schedule) -> Partition:
    columns = Partition(o.b.constant(0), o.m, *o.split(o.n, PANEL))
    tiles = o.partition(schedule.tile_rows, schedule.tile_columns)
    return Partition(*map(partial(o.b.select, o.m <= GEMV_ROWS), columns, tiles))


def _multiply(schedule: Schedule, o: Operands, partition: Partition) -> None:
    if o.spec.weights.is_integer:
        return write_integers(o, ExactProducts(o, schedule), partition)
    with recomputing_overflows(o, partition):
        if o.spec.quantizes_x:
            return write_integers(o, BlockProducts(o, schedule), partition)
        return o.by_rows(
            GEMV_ROWS,
            lambda: _write_gemv(o, schedule, partition),
            lambda: Gemm(o, schedule).write(partition),
        )


def _write_gemv(o: Operands, schedule: Schedule, partition: Partition) -> None:
    one_row = Gemv if o.spec.storage is Storage.PANELS else PlainGemv
    o.by_rows(
        1,
        lambda: one_row(o, schedule, partition).write_one_row(),
        lambda: Gemv(o, schedule, partition).write(),
    )
