"""A block of a grouped kernel, which finds its rows and its expert in the launch's table."""

from collections.abc import Mapping, Sequence

from tilewright.builder import Index, Value
from tilewright.builder.hopper import HopperBuilder
from tilewright.ir import types
from tilewright.kernels.gpu.pipeline import Block, Corner, tile_position
from tilewright.kernels.gpu.planes import Ring
from tilewright.kernels.gpu.schedule import Schedule


class GroupedBlock(Block):
    """To the rest of the nest, x and y end with the last row of this block's only tile."""

    def __init__(
        self,
        b: HopperBuilder,
        schedule: Schedule,
        arguments: Mapping[str, Value],
        rings: Sequence[Sequence[Ring]],
        expert_buffers: Sequence[str],
        row_multiple: int,
    ) -> None:
        n, k = arguments["n"], arguments["k"]
        across = b.ceil_div(n, schedule.tile.n)
        row, column = tile_position(b, b.block_id(), arguments["row_tiles"], across)
        fields = "start", "stop", *expert_buffers
        start, stop, *offsets = (
            b.load(arguments["tile_table"], [row * len(fields) + i]).cast("index_cast", types.INDEX)
            for i in range(len(fields))
        )
        super().__init__(b, schedule, arguments, (stop.named("stop"), n, k), rings)
        self._start, self._row_multiple = start.named("start"), row_multiple
        self._offsets = dict(zip(expert_buffers, offsets, strict=True))
        self._corner = start // row_multiple * row_multiple, column * schedule.tile.n

    def only_corner(self) -> Corner:
        return self._corner

    def offset(self, buffer: str) -> Index:
        return self._offsets.get(buffer, 0)

    def writes(self, row: Value) -> list[Value]:
        """A tile of packed x may start among the rows of the group before."""
        return [row >= self._start] if self._row_multiple > 1 else []
