"""A block of a grouped kernel, which finds its rows and its expert in the launch's table."""

from collections.abc import Mapping, Sequence

from tilewright.builder import Index, Value
from tilewright.builder.hopper import HopperBuilder
from tilewright.ir import types
from tilewright.kernels.gpu.pipeline import Block, Corner, tile_position
from tilewright.kernels.gpu.planes import Ring
from tilewright.kernels.gpu.schedule import Schedule


class GroupedBlock(Block):
    """To the rest of the nest, x and y end with the last row of the tile that it has entered."""

    def __init__(
        self,
        b: HopperBuilder,
        schedule: Schedule,
        arguments: Mapping[str, Value],
        rings: Sequence[Sequence[Ring]],
        expert_buffers: Sequence[str],
        row_multiple: int,
    ) -> None:
        self._n, self._k = arguments["n"], arguments["k"]
        super().__init__(b, schedule, arguments, (b.constant(0), self._n, self._k), rings)
        self._expert_buffers, self._row_multiple = expert_buffers, row_multiple

    def tiles(self) -> tuple[Value, Value]:
        return self.arguments["row_tiles"], self.b.ceil_div(self._n, self.schedule.tile.n)

    def enter_tile(self, number: Value) -> Corner:
        b, table, fields = self.b, self.arguments["tile_table"], 2 + len(self._expert_buffers)
        row, column = tile_position(b, number, *self.tiles())
        start, stop, *offsets = (
            b.load(table, [row * fields + i]).cast("index_cast", types.INDEX) for i in range(fields)
        )
        self._start, self.sizes = start.named("start"), (stop.named("stop"), self._n, self._k)
        self._offsets = dict(zip(self._expert_buffers, offsets, strict=True))
        return start // self._row_multiple * self._row_multiple, column * self.schedule.tile.n

    def offset(self, buffer: str) -> Index:
        return self._offsets.get(buffer, 0)

    def writes(self, row: Value) -> list[Value]:
        """A tile of packed x may start among the rows of the group before."""
        return [row >= self._start] if self._row_multiple > 1 else []
