"""The CPU kernel: one function that picks a schedule by the formats and by M."""

from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder
from tilewright.formats.panels import PANEL
from tilewright.kernels.arguments import argument_types
from tilewright.kernels.cpu.block_products import BlockProducts
from tilewright.kernels.cpu.gemm import Gemm
from tilewright.kernels.cpu.gemv import Gemv
from tilewright.kernels.cpu.integers import write_integers
from tilewright.kernels.cpu.operands import Operands, Partition
from tilewright.kernels.cpu.overflow import new_checksum, recompute_overflows
from tilewright.kernels.cpu.products import ExactProducts
from tilewright.kernels.cpu.schedule import Schedule
from tilewright.runtime.signature import GEMV_ROWS, Linear


def build_linear(spec: Linear, schedule: Schedule) -> ModuleOp:
    module = ModuleOp([])
    b = Builder(InsertPoint.at_end(module.body.block))
    with b.function(spec.name, argument_types(spec.arguments())) as arguments:
        if spec.weights.is_integer:
            o = Operands(b, spec, arguments)
            write_integers(o, ExactProducts(o, schedule), o.partition(1, PANEL))
        else:
            o = Operands(b, spec, {**arguments, "checksum": new_checksum(b)})
            recompute_overflows(o, _write_floats(o, schedule))
    return module


def _write_floats(o: Operands, schedule: Schedule) -> Partition:
    """Gives the part of y that this thread has filled."""
    if o.spec.quantizes_x:
        partition = o.partition(1, PANEL)
        write_integers(o, BlockProducts(o, schedule), partition)
        return partition
    columns = Partition(o.b.constant(0), o.m, *o.split(o.n, PANEL))
    tiles = o.partition(schedule.tile_rows, schedule.tile_columns)
    o.by_rows(
        GEMV_ROWS,
        lambda: Gemv(o, schedule, columns).write(),
        lambda: Gemm(o, schedule).write(tiles),
    )
    return Partition(*map(partial(o.b.select, o.m <= GEMV_ROWS), columns, tiles))
