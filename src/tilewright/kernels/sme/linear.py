"""The SME kernel: NEON code packs blocks, and a streaming function multiplies them."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.formats.panels import PANEL
from tilewright.isa.arm.sme import outer_product
from tilewright.kernels.arguments import argument_types
from tilewright.kernels.cpu.epilogue import for_each_block
from tilewright.kernels.cpu.operands import Operands, Partition
from tilewright.kernels.cpu.weights import READERS
from tilewright.kernels.sme.packing import BLOCK_COLUMNS, BLOCK_ROWS, BLOCK_WORDS, packed_blocks
from tilewright.kernels.sme.tiles import Tiles
from tilewright.runtime.signature import Linear, Storage

_GRAIN = 2 * PANEL  # threads divide y by these, which are two tiles at 512 bits


def build_linear(spec: Linear) -> ModuleOp:
    assert spec.storage is Storage.PANELS
    module = ModuleOp([])
    b = Builder(InsertPoint.at_end(module.body.block))
    with b.function(spec.name, argument_types(spec.arguments())) as arguments:
        o = Operands(b, spec, arguments)
        for_each_block(o, o.partition(_GRAIN, _GRAIN), _write_blocks, rows=(BLOCK_ROWS, 1))
    return module


def _write_blocks(o: Operands, partition: Partition) -> None:
    b, ways = o.b, outer_product(o.spec.activations, o.spec.weights).k
    block_depth = BLOCK_WORDS * ways
    packed_x, packed_w = packed_blocks(b, o.arguments["workspace"])
    # x is [m, k] as the weights are [n, k], so it is read and packed as they are.
    x = READERS[Storage.ROW_MAJOR](b, o.spec.activations, {"w": o.arguments["x"]}, o.m, o.k)
    top, bottom, left, right = partition
    with (
        b.loop("row", top, bottom, BLOCK_ROWS) as row,
        b.loop("k", 0, o.k_stop, block_depth) as k,
    ):
        rows, depth = b.min(bottom - row, BLOCK_ROWS), o.depth(k, block_depth)
        words = b.ceil_div(b.min(o.k - k, block_depth), ways)
        packed_x.fill(x, row, k, rows, depth)
        with b.loop("column", left, right, BLOCK_COLUMNS) as column:
            columns = b.min(right - column, BLOCK_COLUMNS)
            packed_w.fill(o.weights, column, k, columns, depth)
            block = {"row": row, "column": column, "start": k, "rows": rows}
            _multiply(o, block | {"columns": columns, "words": words})


def _multiply(o: Operands, block: dict[str, Value]) -> None:
    """Apple's chips have scalable vectors only in streaming mode, and NEON only outside it."""
    b = o.b
    with b.outlined(f"{o.spec.name}.multiply_block", {**o.arguments, **block}) as given:
        Tiles(Operands(b, o.spec, given)).multiply_block(*(given[name] for name in block))
